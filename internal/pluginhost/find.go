package pluginhost

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
	"github.com/sbx-provisioner/sbx/sdk"
)

const programPrefix = pluginsource.ProgramPrefix

// folders lists where plugins are looked for. Relative entries are left out:
// they would let a cloned project supply a program that sbx runs.
func (m *Manager) folders() []string {
	folders := slices.Concat(
		filepath.SplitList(os.Getenv("SBX_PLUGIN_PATH")),
		[]string{filepath.Join(m.options.Home, "plugins")},
		filepath.SplitList(os.Getenv("PATH")),
	)
	return slices.DeleteFunc(folders, func(folder string) bool { return !filepath.IsAbs(folder) })
}

// Path returns a plugin's program, or "" for one that is built in or missing.
func (m *Manager) Path(name string) string {
	// The name becomes part of a path, so it must not be able to leave a folder.
	if m.options.Builtins[name] != nil || name == "" || strings.ContainsAny(name, "/.") {
		return ""
	}
	if name == m.release.Plugin {
		return m.program
	}
	for _, folder := range m.folders() {
		if path, err := exec.LookPath(filepath.Join(folder, programPrefix+name)); err == nil {
			return path
		}
	}
	return ""
}

// installed is Path for a plugin that is not built in. Its error lists the folders that were searched.
func (m *Manager) installed(name string) (string, error) {
	if path := m.Path(name); path != "" {
		return path, nil
	}
	return "", sdk.Errorf(sdk.CodeNotFound, "plugin %q is not installed.%s\nsbx looks for a program named %s%s in SBX_PLUGIN_PATH, %s and PATH",
		name, diag.DidYouMean(name, m.Names()), programPrefix, name, filepath.Join(m.options.Home, "plugins"))
}

// Program returns a function that makes the command for starting a plugin.
func (m *Manager) Program(name string) (func() *exec.Cmd, error) {
	if builtin := m.options.Builtins[name]; builtin != nil {
		return builtin, nil
	}
	path, err := m.installed(name)
	if err != nil {
		return nil, err
	}
	return func() *exec.Cmd { return exec.Command(path) }, nil
}

// Names lists the installed plugins, sorted, without starting any.
func (m *Manager) Names() []string {
	names := slices.Collect(maps.Keys(m.options.Builtins))
	for _, folder := range m.folders() {
		entries, _ := os.ReadDir(folder) // PATH often names folders that are not there
		for _, entry := range entries {
			if name, ok := strings.CutPrefix(entry.Name(), programPrefix); ok && m.Path(name) != "" {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
