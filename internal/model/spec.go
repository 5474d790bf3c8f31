package model

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// DefaultBackend serves a sandbox that names none.
const DefaultBackend = "localproc"

// Unknown stands for a string that is known only after apply. A list that is
// unknown as a whole is {Unknown}, a map is {Unknown: Unknown}, and a plugin's
// setting is Unknown as a JSON string. No real value can equal it, because
// configurations may not hold NUL.
const Unknown = "\x00unknown"

// IsUnknown reports whether Unknown is anywhere in a JSON value.
func IsUnknown(value json.RawMessage) bool {
	// Escaped backslashes go first, or a literal backslash followed by that text would match.
	return bytes.Contains(bytes.ReplaceAll(value, []byte(`\\`), nil), []byte(`\u0000unknown`))
}

// SameJSON reports whether two JSON values are equal, ignoring spacing, escapes and the order of keys.
func SameJSON(a, b json.RawMessage) bool {
	return sdk.Settings{"": a}.Equal(sdk.Settings{"": b})
}

// HasUnknown reports whether any setting is known only after apply.
func HasUnknown(settings sdk.Settings) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(settings)), IsUnknown)
}

// Spec is a sandbox's declaration as state keeps it, so it holds no secret.
type Spec struct {
	Backend  Backend      `json:"backend"`
	Settings sdk.Settings `json:"settings,omitempty"` // the config block of the plugin in use
	Policy   Policy       `json:"policy"`

	// SetupPolicy is set only if it was declared.
	SetupPolicy *Policy `json:"setup_policy,omitempty"`

	Command Command           `json:"command,omitzero"`
	Workdir string            `json:"workdir,omitempty"` // absolute, or relative to the workspace
	Path    []string          `json:"path,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Secrets map[string]string `json:"secrets,omitempty"` // name to keyed digest
	Labels  map[string]string `json:"labels,omitempty"`

	Credentials []Credential `json:"credentials,omitempty"` // sorted by name

	Workspace Workspace       `json:"workspace,omitzero"`
	Files     map[string]File `json:"files,omitempty"`      // by clean, slashed path in the workspace
	HomeFiles map[string]File `json:"home_files,omitempty"` // by clean path, from [HomePrefix] on
	Setup     []Step          `json:"setup,omitempty"`

	Services []Service  `json:"services,omitempty"` // in the order declared
	Ports    []sdk.Port `json:"ports,omitempty"`
	Links    []Link     `json:"links,omitempty"`
	Caches   []Cache    `json:"caches,omitempty"`

	Hooks     map[Hook]Command `json:"hooks,omitempty"`
	Lifecycle Lifecycle        `json:"lifecycle,omitzero"`

	// DependsOn names the blocks that this one refers to, directly or through
	// other declarations, sorted.
	DependsOn []string `json:"depends_on,omitempty"`
}

// Backend is a plugin with its settings.
type Backend struct {
	Name     string       `json:"name"`
	Plugin   string       `json:"plugin"`
	Settings sdk.Settings `json:"settings,omitempty"`

	// Sensitive names the settings that were given but are not stored, sorted.
	Sensitive []string `json:"sensitive,omitempty"`

	Pin Pin `json:"pin,omitzero"`
}

// Pin says which programs may serve as a backend's plugin. Its zero value allows any.
type Pin struct {
	Version string   `json:"version,omitempty"` // a constraint
	SHA256  []string `json:"sha256,omitempty"`

	// Release is the lock file's, for a plugin that has a source. No other program may serve then.
	Release Release `json:"release,omitzero"`
}

// Policy is all the rules of a sandbox. Its level is empty from the time it is
// declared until the backend's default is known.
type Policy struct {
	sdk.Policy
	Exec ExecRules `json:"exec,omitzero"`

	CAFiles []CAFile `json:"ca_files,omitempty"`
}

// CAFile is the certificates of one of network.ca_files. It has no path, so it is the same
// in every checkout.
type CAFile struct {
	Summary string `json:"summary"` // for users; it changes with the certificates
	PEM     string `json:"pem"`
}

// Authorities is all of the policy's certificates, in PEM.
func (p Policy) Authorities() (text string) {
	for _, file := range p.CAFiles {
		text += file.PEM
	}
	return text
}

// CASummaries describes each of the policy's files.
func (p Policy) CASummaries() (summaries []string) {
	for _, file := range p.CAFiles {
		summaries = append(summaries, file.Summary)
	}
	return summaries
}

// ForBackend is the part of the policy that a plugin carries out.
func (p Policy) ForBackend() sdk.Policy {
	if p.Network.Mode == sdk.NetworkAllowlist {
		p.Network.Authorities = p.Authorities()
	}
	return p.Policy
}

// ExecRules are the part of a policy that sbx enforces itself, not the backend.
type ExecRules struct {
	// Restricted says that Allow was given, so an empty one allows nothing.
	Restricted bool     `json:"restricted,omitempty"`
	Allow      []string `json:"allow,omitempty"`
	Deny       []string `json:"deny,omitempty"`

	Timeout     time.Duration `json:"timeout,omitempty"`
	OutputLimit int64         `json:"output_limit,omitempty"`
	Serialize   bool          `json:"serialize,omitempty"`
}

// Command is either an argv or a line for the sandbox's shell.
type Command struct {
	Argv []string `json:"argv,omitempty"`
	Line string   `json:"line,omitempty"`
}

// IsZero reports whether there is no command.
func (c Command) IsZero() bool { return len(c.Argv) == 0 && c.Line == "" }

// Workspace is where a sandbox's files come from.
type Workspace struct {
	Source  string   `json:"source,omitempty"` // an absolute folder, or "" for none
	Exclude []string `json:"exclude,omitempty"`
	Include []string `json:"include,omitempty"` // files that git ignores, to be copied all the same

	// Path is where the sandbox has the workspace, or "" for the backend's choice.
	Path string `json:"path,omitempty"`

	// Git, if it has a URL, takes the place of Source.
	Git GitSource `json:"git,omitzero"`

	// History adds a .git, with the history of Head.
	History  bool     `json:"history,omitempty"`
	Head     Head     `json:"head,omitzero"`
	Checkout Checkout `json:"checkout,omitzero"`

	// Mount shares Source instead of copying it, under Guards.
	Mount  bool        `json:"mount,omitempty"`
	Guards []sdk.Guard `json:"guards,omitempty"`
}

// HasOrigin reports whether the files come from a folder or a repository.
func (w Workspace) HasOrigin() bool { return w.Source != "" || w.Git.URL != "" }

// GitSource is a repository to clone. With no Ref it is its HEAD, and with no
// Depth its whole history.
type GitSource struct {
	URL   string `json:"url"`
	Ref   string `json:"ref,omitempty"`
	Depth int64  `json:"depth,omitempty"`
}

// Head is where a repository is. A detached one has no Branch, and a new one no Commit.
type Head struct {
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// Checkout has digests of the git settings that decide whether a work tree counts as clean.
type Checkout struct {
	Marks string `json:"marks,omitempty"` // the files that git takes as unchanged, as in a sparse checkout
	Rules string `json:"rules,omitempty"` // line endings, attributes and filters
}

// Guarded lists the paths that have one kind of guard.
func (w Workspace) Guarded(kind sdk.GuardKind) []string {
	var paths []string
	for _, guard := range w.Guards {
		if guard.Kind == kind {
			paths = append(paths, guard.Path)
		}
	}
	return paths
}

// File is a file block, without its content.
type File struct {
	Digest string      `json:"digest"`
	Mode   fs.FileMode `json:"mode"`
}

// Step is a setup block.
type Step struct {
	Name    string            `json:"name"`
	Run     Command           `json:"run"`
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout time.Duration     `json:"timeout"`

	Credentials []Credential `json:"credentials,omitempty"`

	// Inputs are globs of host files, and InputsDigest covers what they match.
	Inputs       []string `json:"inputs,omitempty"`
	InputsDigest string   `json:"inputs_digest,omitempty"`
}

// Lifecycle is the part of a lifecycle block that is kept in state.
type Lifecycle struct {
	sdk.Lifetime
	PreventDestroy bool `json:"prevent_destroy,omitempty"`

	Reuse             Reuse `json:"reuse,omitempty"`
	DestroyOnComplete *bool `json:"destroy_on_complete,omitempty"` // nil if not given

	Snapshot Moment `json:"snapshot,omitempty"`
}

// Moment is when sbx snapshots a sandbox, for others to start from. The zero value is never.
type Moment string

// AfterSetup caches the result of setup.
const AfterSetup Moment = "after_setup"

// Reuse is which sandbox a run uses. The zero value is a private one.
type Reuse string

// ReuseInstance is the instance's one sandbox.
const ReuseInstance Reuse = "instance"

// EndsWithRun reports whether the last run that uses the sandbox destroys it.
func (l Lifecycle) EndsWithRun() bool {
	if l.DestroyOnComplete != nil {
		return *l.DestroyOnComplete
	}
	return l.Reuse != ReuseInstance
}

// Hook is a moment at which a command runs in a sandbox.
type Hook string

// The hooks.
const (
	OnReady   Hook = "on_ready"
	OnUpdate  Hook = "on_update"
	OnError   Hook = "on_error"
	OnDestroy Hook = "on_destroy"
)

// Field is a part of a Spec, by the name that users write.
type Field string

// The fields that ignore_changes can name.
const (
	FieldAll       Field = "all"
	FieldConfig    Field = "config"
	FieldPolicy    Field = "policy"
	FieldCommand   Field = "command"
	FieldPath      Field = "path"
	FieldEnv       Field = "env"
	FieldLabels    Field = "labels"
	FieldWorkspace Field = "workspace"
	FieldFile      Field = "file"
	FieldSetup     Field = "setup"
)

// Ignored is one entry of ignore_changes. Key, if set, narrows it to one
// setting, variable, label, file or step.
type Ignored struct {
	Field Field
	Key   string
}

// Output is an output block's value, as cty's JSON for a value and a type.
type Output struct {
	// Value is nil if it is unknown, and in state if it is sensitive.
	Value     json.RawMessage `json:"value,omitempty"`
	Type      json.RawMessage `json:"type,omitempty"`
	Sensitive bool            `json:"sensitive,omitempty"`
}

// ForBackend is the part of the spec that a plugin carries out.
func (s Spec) ForBackend() sdk.Spec {
	spec := sdk.Spec{Settings: s.Settings, Policy: s.Policy.ForBackend(), Lifetime: s.Lifecycle.Lifetime, Ports: s.Ports, Names: s.Names(), WorkspacePath: s.Workspace.Path}
	for _, link := range s.Links {
		if link.Sandbox == Unknown {
			link.Sandbox = ""
		}
		spec.Links = append(spec.Links, link.Link)
	}
	for _, cache := range s.Caches {
		spec.Caches = append(spec.Caches, cache.Cache)
	}
	if s.Workspace.Mount {
		spec.Mount = &sdk.Mount{Source: s.Workspace.Source, Guards: s.Workspace.Guards}
	}
	return spec
}

// Merge joins sets of variables or settings. A later one wins.
func Merge[Set ~map[string]Value, Value any](sets ...Set) Set {
	all := Set{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// JSONText encodes a part of a spec, which cannot fail.
func JSONText(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}
