package relocate

import (
	"bytes"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// move is a folder's change of path, and works out what that makes of others.
type move struct{ from, to string }

// rebase returns the path that relates to the new folder as path does to the old one.
func (m move) rebase(path string) string {
	relative, err := filepath.Rel(m.from, path)
	if err != nil {
		return path
	}
	return filepath.Join(m.to, relative)
}

// path is where something is now. One outside the folder, such as "..", may have gone with it.
func (m move) path(old string) string {
	if !filepath.IsAbs(old) {
		return old
	}
	now := m.rebase(old)
	if hostpath.NothingAt(old) && (hostpath.AtOrIn(m.from, old) || !hostpath.NothingAt(now)) || hostpath.Real(old) == now {
		return now
	}
	return old
}

// place reports whether any of a configuration was in the folder, and where that puts it.
func (m move) place(old config.Place) (now config.Place, affected bool) {
	follow := func(path string) string {
		if !hostpath.AtOrIn(m.from, path) {
			return m.path(path)
		}
		affected = true
		return m.rebase(path)
	}
	now.Root = follow(old.Root)
	for _, file := range old.Others {
		now.Others = append(now.Others, follow(file))
	}
	return now, affected
}

// settings moves the paths of the settings that pick chooses. It keeps the plugin's
// spelling, which keys of cached setups are made from.
func (m move) settings(settings sdk.Settings, schema sdk.Schema, pick func(sdk.Attribute) bool) sdk.Settings {
	moved := maps.Clone(settings)
	for _, attribute := range schema {
		var value any
		if !pick(attribute) || json.Unmarshal(settings[attribute.Name], &value) != nil {
			continue
		}
		var pairs []string
		for _, path := range pathsIn(value, attribute) {
			pairs = append(pairs, model.JSONText(path), model.JSONText(m.path(path)))
		}
		moved[attribute.Name] = json.RawMessage(strings.NewReplacer(pairs...).Replace(model.JSONText(settings[attribute.Name])))
	}
	return moved
}

func pathsIn(value any, attribute sdk.Attribute) (paths []string) {
	switch value := value.(type) {
	case string:
		if attribute.Type == sdk.TypePath || attribute.Type == sdk.TypePathList {
			return []string{value}
		}
	case []any:
		for _, element := range value {
			paths = append(paths, pathsIn(element, attribute)...)
		}
	case map[string]any:
		for _, member := range attribute.Attributes {
			paths = append(paths, pathsIn(value[member.Name], member)...)
		}
	}
	return paths
}

// spec returns a spec with all its paths moved, and with only those that say
// where the sandbox came from. The sandbox can reach the others, so its backend
// has to be told. declared is from the configuration, if that loads.
func (m move) spec(spec model.Spec, declared *model.Spec, plugin sdk.Description) (all, origins model.Spec) {
	every := func(sdk.Attribute) bool { return true }
	source := m.path(spec.Workspace.Source)
	if declared != nil {
		if now := m.rebase(spec.Workspace.Source); now == declared.Workspace.Source {
			source = now // even if there is still something at the old path
		}
		m.texts(&spec, *declared)
	}
	spec.Workspace.Git.URL = m.path(spec.Workspace.Git.URL)
	spec.Backend.Settings = m.settings(spec.Backend.Settings, plugin.BackendSchema, every)
	spec.Settings = m.settings(spec.Settings, plugin.SandboxSchema, func(a sdk.Attribute) bool { return a.Replaces })
	if !spec.Workspace.Mount {
		spec.Workspace.Source = source
	}
	all = spec
	all.Workspace.Source = source
	all.Settings = m.settings(spec.Settings, plugin.SandboxSchema, func(a sdk.Attribute) bool { return !a.Replaces })
	spec.Services = slices.Clone(spec.Services)
	for i, service := range spec.Services {
		spec.Services[i].Settings = m.settings(service.Settings, plugin.ServiceSchema, every)
	}
	all.Services = spec.Services
	return all, spec
}

// texts updates uses of path.root in commands and variables. There the old path could
// also be one inside the sandbox, so it changes only if the configuration's has.
func (m move) texts(spec *model.Spec, declared model.Spec) {
	adoptIfMoved(m, &spec.Env, declared.Env)
	adoptIfMoved(m, &spec.Path, declared.Path)
	adoptIfMoved(m, &spec.Labels, declared.Labels)
	adoptIfMoved(m, &spec.Command, declared.Command)
	adoptIfMoved(m, &spec.Hooks, declared.Hooks)
	spec.Setup = slices.Clone(spec.Setup)
	for i := range min(len(spec.Setup), len(declared.Setup)) {
		step := declared.Setup[i]
		step.InputsDigest = spec.Setup[i].InputsDigest
		adoptIfMoved(m, &spec.Setup[i], step)
	}
}

func adoptIfMoved[Value any](m move, recorded *Value, declared Value) {
	unquoted := func(path string) []byte { return bytes.Trim([]byte(model.JSONText(path)), `"`) }
	if string(bytes.ReplaceAll([]byte(model.JSONText(*recorded)), unquoted(m.from), unquoted(m.to))) == model.JSONText(declared) {
		*recorded = declared
	}
}
