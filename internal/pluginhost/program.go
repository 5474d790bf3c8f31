package pluginhost

import (
	"context"
	"os/exec"
)

// Program returns the way to start a plugin, for one who runs it without this host.
func (h *Host) Program(ctx context.Context, name string) (func() *exec.Cmd, error) {
	if builtin := h.options.Builtins[name]; builtin != nil {
		return builtin, nil
	}
	path := h.Path(name)
	if path == "" {
		_, err := h.Describe(ctx, name) // it says where sbx has looked
		return nil, err
	}
	return func() *exec.Cmd { return exec.Command(path) }, nil
}
