package pluginhost

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestVersionConstraints(t *testing.T) {
	manager := New(Options{Home: t.TempDir(), Builtins: map[string]func() *exec.Cmd{"scripted": func() *exec.Cmd { return exec.Command(os.Args[0], "plugin") }}})
	defer manager.Close()
	for constraint, want := range map[string]sdk.Code{
		"": "", "1.4.2": "", "~> 1.2": "", ">= 1.0, < 2.0": "",
		"~> 1.2.0": sdk.CodeUnsupported, "!= 1.4.2": sdk.CodeUnsupported, "latest": sdk.CodeInvalid,
	} {
		if err := manager.CheckVersion(t.Context(), "scripted", constraint); sdk.CodeOf(err) != want {
			t.Errorf("%q: got %v, want %q", constraint, err, want)
		}
	}
}
