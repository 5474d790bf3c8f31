package plan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

var (
	sensitiveText = json.RawMessage(`"(sensitive)"`)
	unknownText   = json.RawMessage(`"(known after apply)"`)
)

// A leaf is one attribute of a spec.
type leaf struct {
	value     json.RawMessage
	shown     json.RawMessage // if it differs from value
	replaces  bool
	sensitive bool
	ofFiles   bool

	looseness
}

type leaves map[string]leaf

// compare lists how want differs from have, which is nil for a new sandbox.
func compare(have *model.Spec, want Desired) []Attribute {
	if have != nil && reflect.DeepEqual(*have, want.Spec) {
		return nil
	}
	before, after := leaves{}, flatten(want.Spec, want.Plugin)
	if have != nil {
		before = flatten(*have, want.Plugin)
	}
	all := model.Merge(before, after)

	var differences []Attribute
	for _, path := range slices.Sorted(maps.Keys(all)) {
		old, now := before[path], after[path]
		if model.SameJSON(old.value, now.value) {
			continue
		}
		a := Attribute{Path: path, Before: old.display(), After: now.display(), Sensitive: all[path].sensitive, OfFiles: all[path].ofFiles}
		if model.IsUnknown(now.value) {
			a.After, a.Unknown = unknownText, true
		}
		if have != nil {
			a.ForcesReplacement = old.replaces || now.replaces
			a.Widens = all[path].widens(old, now) && (now.value != nil || !after.droppedAllowlist(path))
		}
		differences = append(differences, a)
	}
	return differences
}

func (l leaf) display() json.RawMessage {
	switch {
	case l.sensitive:
		return sensitiveText
	case l.shown != nil:
		return l.shown
	default:
		return l.value
	}
}

func flatten(spec model.Spec, plugin sdk.Description) leaves {
	all := leaves{}
	all["backend"] = leaf{value: encode(spec.Backend.Name), replaces: true}
	if spec.Backend.Plugin != spec.Backend.Name {
		all["backend.plugin"] = leaf{value: encode(spec.Backend.Plugin), replaces: true}
	}
	addValue(all, "backend.version", spec.Backend.Pin.Version, false)
	all.addList("backend.sha256", spec.Backend.Pin.SHA256, false)
	if release := spec.Backend.Pin.Release; !release.IsZero() {
		addValue(all, "backend.source", release.Source, false)
		addValue(all, "backend.release", fmt.Sprintf("%s (%.4x)", release, sha256.Sum256([]byte(model.JSONText(release.Digests)))), false)
	}
	all.addSettings("backend", spec.Backend.Settings, plugin.BackendSchema)
	for _, name := range spec.Backend.Sensitive {
		all["backend."+name] = leaf{value: sensitiveText, sensitive: true}
	}
	all.addSettings("config", spec.Settings, plugin.SandboxSchema)
	all.addPolicy("policy", spec.Policy, false)
	if spec.SetupPolicy != nil {
		all.addPolicy("setup_policy", *spec.SetupPolicy, true)
	}

	all.addCommand("command", spec.Command, false)
	addValue(all, "workdir", spec.Workdir, false)
	all.addList("path", spec.Path, false)
	all.addList("depends_on", spec.DependsOn, false)
	all.addMap("env", spec.Env, leaf{})
	all.addMap("labels", spec.Labels, leaf{})
	all.addMap("secrets", spec.Secrets, leaf{sensitive: true})
	all.addCredentials("", spec.Credentials)

	all.addWorkspace(spec.Workspace)
	for path, file := range spec.Files {
		if strings.HasPrefix(path, model.HomePrefix) {
			path = "./" + path // a folder of the workspace that is named ~
		}
		all.addFile(path, file)
	}
	for path, file := range spec.HomeFiles {
		all.addFile(path, file)
	}
	all.addSetup(spec.Setup)
	for hook, command := range spec.Hooks {
		all.addCommand("hook."+string(hook)+".run", command, false)
	}
	all.addAttachments(spec)
	all.addLifecycle(spec.Lifecycle)
	return all
}

func (all leaves) addLifecycle(l model.Lifecycle) {
	add := func(name string, given bool, value json.RawMessage) {
		if given {
			all["lifecycle."+name] = leaf{value: value}
		}
	}
	add("prevent_destroy", l.PreventDestroy, encode(true))
	add("ttl", l.TTL > 0, encode(l.TTL.String()))
	add("keep_alive", l.KeepAlive > 0, encode(l.KeepAlive.String()))
	add("reuse", l.Reuse != "", encode(l.Reuse))
	add("snapshot", l.Snapshot != "", encode(l.Snapshot))
	add("destroy_on_complete", l.DestroyOnComplete != nil, encode(l.EndsWithRun()))
}

func (all leaves) addSettings(prefix string, settings sdk.Settings, schema sdk.Schema) {
	for name, value := range settings {
		setting := leaf{value: value}
		if i := slices.IndexFunc(schema, func(a sdk.Attribute) bool { return a.Name == name }); i >= 0 {
			setting.replaces = schema[i].Replaces
			switch number, err := strconv.ParseInt(string(value), 10, 64); {
			case err == nil && schema[i].Type == sdk.TypeSize:
				setting.shown = encode(units.BytesSize(float64(number)))
			case err == nil && schema[i].Type == sdk.TypeDuration:
				setting.shown = encode(time.Duration(number).String())
			}
		}
		all[prefix+"."+name] = setting
	}
}

func (all leaves) addWorkspace(w model.Workspace) {
	addValue(all, "workspace.source", w.Source, w.Mount)
	addValue(all, "workspace.path", w.Path, true)
	addValue(all, "workspace.git.url", w.Git.URL, true)
	addValue(all, "workspace.git.ref", w.Git.Ref, false)
	for path, value := range map[string]string{"workspace.branch": w.Head.Branch, "workspace.commit": w.Head.Commit} {
		if value != "" {
			all[path] = leaf{value: encode(value), ofFiles: true}
		}
	}
	addValue(all, "workspace.git.depth", float64(w.Git.Depth), true)
	addValue(all, "workspace.history", w.History, true)
	all.addList("workspace.exclude", w.Exclude, false)
	all.addList("workspace.include", w.Include, false)
	addValue(all, "workspace.mount", w.Mount, true)
	for name, kind := range map[string]sdk.GuardKind{"hidden": sdk.GuardHidden, "read_only": sdk.GuardReadOnly} {
		if paths := w.Guarded(kind); len(paths) > 0 {
			all["workspace."+name] = leaf{value: encode(paths), looseness: looseness{order: fewerEntries, entries: paths}}
		}
	}
}

func (all leaves) addSetup(steps []model.Step) {
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.Name
		prefix := "setup" + member(step.Name)
		all.addCommand(prefix+".run", step.Run, true)
		addValue(all, prefix+".user", step.User, true)
		all.addMap(prefix+".env", step.Env, leaf{replaces: true})
		all.addCredentials(prefix+".", step.Credentials)
		// A timeout and the input patterns do not change what a step made.
		all.addList(prefix+".inputs", step.Inputs, false)
		all[prefix+".timeout"] = leaf{value: encode(step.Timeout.String())}
		if step.InputsDigest != "" {
			all[prefix+".inputs_content"] = digestLeaf(step.InputsDigest, true)
		}
	}
	if len(steps) > 1 {
		all.addList("setup", names, true) // their order
	}
}

func (all leaves) addCommand(path string, command model.Command, replaces bool) {
	addValue(all, path, command.Line, replaces)
	all.addList(path, command.Argv, replaces)
}

// addValue adds a value unless it is zero.
func addValue[Value ~string | ~bool | ~float64](all leaves, path string, value Value, replaces bool) {
	var zero Value
	if value != zero {
		all[path] = leaf{value: encode(value), replaces: replaces}
	}
}

func (all leaves) addList(path string, items []string, replaces bool) {
	if len(items) > 0 {
		all[path] = leaf{value: encode(items), replaces: replaces}
	}
}

func (all leaves) addMap(prefix string, values map[string]string, like leaf) {
	for key, value := range values {
		like.value = encode(value)
		if key == model.Unknown {
			all[prefix] = like
		} else {
			all[prefix+member(key)] = like
		}
	}
}

func digestLeaf(digest string, replaces bool) leaf {
	const shownDigits = 12
	_, digits, _ := strings.Cut(digest, ":")
	digits = cmp.Or(digits, digest)
	return leaf{value: encode(digest), shown: encode("sha256:" + digits[:min(len(digits), shownDigits)]), replaces: replaces, ofFiles: true}
}

func (all leaves) addFile(path string, file model.File) {
	prefix := "file[" + strconv.Quote(path) + "]"
	all[prefix+".content"] = digestLeaf(file.Digest, false)
	all[prefix+".mode"] = modeLeaf(file.Mode)
}

func modeLeaf(mode fs.FileMode) leaf {
	return leaf{value: encode(fmt.Sprintf("%04o", uint32(mode))), ofFiles: true}
}

// member formats a map's key for an attribute path: .key or ["key"].
func member(key string) string {
	plain := key != "" && !strings.ContainsFunc(key, func(r rune) bool {
		return r != '_' && r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
	if plain {
		return "." + key
	}
	return "[" + strconv.Quote(key) + "]"
}

func encode[Value ~string | ~bool | ~float64 | ~[]string](value Value) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // these types always encode
	return bytes.TrimSpace(text.Bytes())
}
