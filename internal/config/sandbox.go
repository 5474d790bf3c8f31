package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) decodeSandbox(address model.Address) Sandbox {
	s.unknowns = new(int)
	b, sandbox := s.node.block, Sandbox{Address: address}
	spec := &sandbox.Spec

	var inUse *plugin
	if backend := s.chooseBackend(); backend != nil {
		inUse = backend.plugin
		spec.Backend, sandbox.BackendSecrets = backend.Backend, backend.secrets
		spec.Settings = s.decodeConfig(backend.plugin)
	}
	var ok bool
	if spec.Policy, ok = decode(s, b.attributes["policy"], field.policy); !ok {
		spec.Policy = defaultPolicy()
	}
	if policy, ok := decode(s, b.attributes["setup_policy"], field.policy); ok {
		spec.SetupPolicy = &policy
	}
	sandbox.Description, _ = decode(s, b.attributes["description"], field.text)
	spec.Command, _ = decode(s, b.attributes["command"], field.command)
	spec.Path, _ = decode(s, b.attributes["path"], field.searchPath)
	spec.Labels, _ = decode(s, b.attributes["labels"], field.stringMap)

	taken := loopback{}
	spec.Services, spec.Links = s.decodeServices(b, inUse, taken), s.decodeLinks(b, taken)
	spec.Ports, spec.Caches = s.decodePorts(b), s.decodeCaches(b)

	withSelf := s
	if env := b.attributes["env"]; env != nil && slices.Contains(env.bound, "self") {
		withSelf, sandbox.UsesSelf = s.with("self", s.memberValue(&sandbox)), env.facts
	}
	spec.Env, sandbox.Secrets = withSelf.decodeEnvironment(b)

	spec.Workspace = s.decodeWorkspace(b.child("workspace"))
	sandbox.Files = s.decodeFiles(b)
	if spec.Workspace.Mount && len(sandbox.Files) > 0 {
		s.errorf(b.child("workspace").attributes["mount"].Range(), "File blocks in a mounted workspace",
			"They would be written into your own folder. Put the files there yourself, or copy the workspace instead.")
	}
	spec.Setup, sandbox.Steps = s.decodeSetup(b)
	spec.Hooks = s.decodeHooks(b)
	spec.Lifecycle, sandbox.Ignore = s.decodeLifecycle(b.child("lifecycle"))
	sandbox.Pending = *s.unknowns > 0
	return sandbox
}

func (f field) command(value cty.Value) model.Command {
	ty := value.Type()
	if ty == cty.String || ty == cty.DynamicPseudoType {
		return model.Command{Line: f.word(value)}
	}
	if !isSequence(ty) {
		f.failf("Expected a line for the shell or a list of arguments, but found %s.", describe(value))
	}
	argv := f.list(value)
	if len(argv) == 0 || argv[0] == "" {
		f.failf("The list must start with a program.")
	}
	return model.Command{Argv: argv}
}

func (f field) searchPath(value cty.Value) []string {
	folders := f.words(value)
	for _, folder := range folders {
		if strings.Contains(folder, ":") {
			f.failf("%q holds a colon. Give each folder as an element of its own.", folder)
		}
	}
	return folders
}

// environment is the value of env or of secrets.
type environment struct{ plain, secret map[string]string }

// decodeEnvironment reads the env and secrets of a sandbox or of a step.
func (s scope) decodeEnvironment(b *block) (plain, secrets map[string]string) {
	env, _ := decode(s, b.attributes["env"], field.environment)
	declared, _ := decode(s, b.attributes["secrets"], field.environment)
	var both []string
	for name := range declared.secret {
		_, isPlain := env.plain[name]
		if _, isSecret := env.secret[name]; (isPlain || isSecret) && name != model.Unknown {
			both = append(both, name)
		}
	}
	if len(both) > 0 {
		s.errorf(b.attributes["secrets"].Range(), "Variable set twice", "%q is in both env and secrets. Keep one of them.", slices.Min(both))
	}
	if len(env.secret) == 0 {
		return env.plain, declared.secret
	}
	secrets = maps.Clone(env.secret)
	maps.Copy(secrets, declared.secret)
	return env.plain, secrets
}

func (f field) environment(value cty.Value) (env environment) {
	set := func(name, text string, sensitive bool) {
		if sensitive || f.expr.has(hidden) {
			put(&env.secret, name, text)
		} else {
			put(&env.plain, name, text)
		}
	}
	entries, ok := f.entries(value)
	if !ok {
		set(model.Unknown, model.Unknown, value.IsMarked())
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		shown := strconv.Quote(name)
		if value.IsMarked() {
			shown = "A key of this sensitive map"
		}
		switch {
		case !validVariableName(name):
			f.errorf(f.keyRange(name), "Invalid variable name", "%s must be letters, digits and _, and not start with a digit.", shown)
		case slices.Contains(reservedVariables, name):
			f.errorf(f.keyRange(name), "Reserved variable name", "sbx sets %s itself. Choose another name.", name)
		}
		set(name, f.text(entries[name]), entries[name].IsMarked())
	}
	return env
}

// keyRange is where a key is written, or else where its map is.
func (f field) keyRange(name string) hcl.Range {
	pairs, _ := hcl.ExprMap(f.expr.Expression)
	for _, pair := range pairs {
		if key, _ := pair.Key.Value(nil); key.RawEquals(cty.StringVal(name)) {
			return pair.Key.Range()
		}
	}
	return f.expr.Range()
}

func validVariableName(name string) bool {
	for i := range len(name) {
		if !isLetter(name[i]) && (i == 0 || !isDigit(name[i])) {
			return false
		}
	}
	return name != ""
}

func (s scope) decodeLifecycle(b *block) (lifecycle model.Lifecycle, ignored []model.Ignored) {
	if b == nil {
		return lifecycle, nil
	}
	lifecycle.PreventDestroy, _ = decode(s, b.attributes["prevent_destroy"], field.boolean)
	lifecycle.TTL, _ = decode(s, b.attributes["ttl"], positive(field.duration))
	lifecycle.KeepAlive, _ = decode(s, b.attributes["keep_alive"], positive(field.duration))
	if reuse, _ := decode(s, b.attributes["reuse"], choice("none", model.ReuseInstance)); reuse == model.ReuseInstance {
		lifecycle.Reuse = reuse
	}
	if destroy, given := decode(s, b.attributes["destroy_on_complete"], field.boolean); given {
		lifecycle.DestroyOnComplete = &destroy
	}
	if when, _ := decode(s, b.attributes["snapshot"], choice("none", model.AfterSetup)); when == model.AfterSetup {
		lifecycle.Snapshot = when
	}
	if e := b.attributes["ignore_changes"]; e != nil {
		ignored = s.ignoredFields(e)
	}
	return lifecycle, ignored
}

var (
	keyedFields = []string{
		string(model.FieldConfig), string(model.FieldEnv),
		string(model.FieldLabels), string(model.FieldFile), string(model.FieldSetup),
	}
	wholeFields = []string{
		string(model.FieldPolicy), string(model.FieldCommand), string(model.FieldPath),
		string(model.FieldWorkspace), string(model.FieldAll),
	}
)

func (s scope) ignoredFields(e *expr) (ignored []model.Ignored) {
	const summary = "Invalid ignore_changes"
	if hcl.ExprAsKeyword(e.Expression) == string(model.FieldAll) {
		return []model.Ignored{{Field: model.FieldAll}}
	}
	items, problems := hcl.ExprList(e.Expression)
	if problems.HasErrors() {
		s.errorf(e.Range(), summary, "Write all, or a list such as [env.DEBUG, workspace].")
	}
	for _, item := range items {
		reference, problems := hcl.AbsTraversalForExpr(item)
		if problems.HasErrors() {
			s.errorf(item.Range(), summary, `Name a setting without quotes, as in env, env.DEBUG or file["a.txt"].`)
			continue
		}
		name, key := reference.RootName(), stepName(reference, 1)
		switch all := slices.Concat(keyedFields, wholeFields); {
		case name == "secrets":
			s.errorf(item.Range(), summary, "sbx does not store secrets, so it cannot keep an old one. Changing one restarts nothing.")
		case !slices.Contains(all, name):
			s.errorf(item.Range(), summary, "It can name %s.%s", oneOf(all), diag.DidYouMean(name, all))
		case len(reference) > 1 && slices.Contains(wholeFields, name):
			s.errorf(item.Range(), summary, "%s can be ignored only as a whole.", name)
		case len(reference) > 2 || len(reference) == 2 && key == "":
			s.errorf(item.Range(), summary, `Name at most one key, as in %s["KEY"].`, name)
		default:
			if model.Field(name) == model.FieldFile && key != "" {
				key, _ = workspacePath(key)
			}
			ignored = append(ignored, model.Ignored{Field: model.Field(name), Key: key})
		}
	}
	return ignored
}
