package sdk

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Ref names a sandbox. A backend only ever gets an ID and an Owner of 1 to 63
// lower-case letters, digits and inner hyphens, so both are safe in file
// names, labels and host names.
type Ref struct {
	// ID is chosen by sbx before the sandbox exists, and never changes.
	ID string

	// Owner identifies the state that records the sandbox.
	Owner string

	// BackendID and Notes are as sbx last recorded them from a [Sandbox]. They
	// are hints: after a crash they are empty or stale.
	BackendID string
	Notes     string
}

func checkName(what, name string) error {
	if name == "" || len(name) > 63 || strings.Trim(name, "-") != name || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return Errorf(CodeInvalid, "%s %q is not 1 to 63 lower-case letters, digits and inner hyphens", what, name)
	}
	return nil
}

func (r Ref) check() error {
	return cmp.Or(checkName("sandbox id", r.ID), checkName("owner", r.Owner))
}

// Spec is the part of a sandbox's declaration that its backend carries out.
// Environment, files and setup steps arrive through the [Runtime] instead.
type Spec struct {
	Settings Settings `json:"settings,omitempty"`
	Policy   Policy   `json:"policy"`

	Lifetime Lifetime `json:"lifetime,omitzero"`

	// These are sorted, by name or key.
	Ports  []Port  `json:"ports,omitempty"`
	Links  []Link  `json:"links,omitempty"`
	Caches []Cache `json:"caches,omitempty"`

	// Names are sorted too. They resolve for commands and services, in a backend that has
	// [CapNames], and any other ignores them. A change restarts nothing; a backend that
	// cannot make it warns in its [Review].
	Names []Name `json:"names,omitempty"`

	// Mount, if set, is the workspace. An update changes its guards, and its
	// source only if the backend's own [Review] has said that it can.
	Mount *Mount `json:"mount,omitempty"`

	// WorkspacePath, if set, is where commands see the workspace, which starts with the files that
	// the sandbox's image has there. It is absolute and clean, and an update does not change it.
	WorkspacePath string `json:"workspace_path,omitempty"`
}

// Requires lists the capabilities that s needs.
func (s Spec) Requires() []Capability {
	needs := append(s.Policy.Requires(), s.Lifetime.Requires()...)
	for capability, used := range map[Capability]bool{CapMount: s.Mount != nil, CapPorts: len(s.Ports) > 0, CapLinks: len(s.Links) > 0, CapCaches: len(s.Caches) > 0} {
		if used {
			needs = append(needs, capability)
		}
	}
	if slices.ContainsFunc(s.Links, func(l Link) bool { return l.Address != "" }) {
		needs = append(needs, CapLinkSharedPort)
	}
	if slices.ContainsFunc(s.Ports, Port.hasHostIP) {
		needs = append(needs, CapPortHostIP)
	}
	if s.WorkspacePath != "" {
		needs = append(needs, CapWorkspacePath)
	}
	if slices.ContainsFunc(s.Ports, func(p Port) bool { return p.LinksOnly }) {
		needs = append(needs, CapPortLinksOnly)
	}
	order := Capabilities()
	slices.SortFunc(needs, func(a, b Capability) int { return slices.Index(order, a) - slices.Index(order, b) })
	return needs
}

// Mount is a folder of sbx's machine that a sandbox shares. Files that the sandbox
// writes there belong to the folder's owner, and Destroy does not remove them.
type Mount struct {
	Source string `json:"source"` // absolute, with no links in it

	// Guards are sorted, so a folder comes before what is in it. The sandbox
	// can change the folder, so at each start a backend skips a guard whose
	// path is missing, and refuses to start if the path leads through a link.
	Guards []Guard `json:"guards,omitempty"`
}

// Guard protects one path of a [Mount], which can then be neither removed nor
// renamed.
type Guard struct {
	Path string    `json:"path"` // relative, with slashes
	Kind GuardKind `json:"kind"`

	// Identity changes when the host puts another file at the path, as editors
	// do. That undoes the guard, so a backend must then set it up again.
	Identity string `json:"identity,omitempty"`
}

// GuardKind is the restriction that a guard adds.
type GuardKind string

// The kinds of guard.
const (
	GuardPinned   GuardKind = "pinned"    // none; it is for the parent of another guard
	GuardReadOnly GuardKind = "read_only" // it and all below it cannot be changed
	GuardHidden   GuardKind = "hidden"    // it looks empty, and cannot be changed
)

// Equal reports whether two specs ask a backend for the same thing.
func (s Spec) Equal(other Spec) bool {
	return s.Settings.Equal(other.Settings) && s.Lifetime == other.Lifetime && s.WorkspacePath == other.WorkspacePath &&
		slices.Equal(s.Ports, other.Ports) && slices.Equal(s.Links, other.Links) && slices.Equal(s.Caches, other.Caches) && slices.Equal(s.Names, other.Names) &&
		reflect.DeepEqual(s.Policy, other.Policy) && reflect.DeepEqual(s.Mount, other.Mount)
}

// Sandbox is a backend's report on one sandbox.
type Sandbox struct {
	ID        string
	BackendID string // the backend's own name for it, as its tools show it
	Status    Status

	// Cause and Detail say why a sandbox is not running, as far as is known.
	Cause  Cause
	Detail string

	// Impaired describes a fault of a running sandbox that [Stopper.Start] repairs, such
	// as a dead gateway. It never means that the policy is weaker.
	Impaired string

	WorkspacePath string // absolute, as the sandbox's commands see it
	HostPath      string // the workspace on this machine, if it is here

	// CreatedAt is by the backend's clock. ExpiresAt is when the sandbox will end if it
	// stays idle, or zero for never. For one that has expired, it is when it did, if known.
	CreatedAt, ExpiresAt time.Time

	// Ports has the endpoint of each port in the spec, by name.
	Ports map[string]Endpoint

	// Notes are private to the backend. sbx stores those from Create, Start, Update and
	// Stop, and passes them back in each [Ref]. They must hold no secret.
	Notes string

	// Fingerprints identify what the sandbox was made from. See [Review].
	Fingerprints map[string]string

	// Name is [CreateRequest.Name], if the backend stores it.
	Name string
}

// Status is whether a sandbox can run commands.
type Status string

// The statuses that a backend reports.
const (
	StatusRunning Status = "running"
	StatusStopped Status = "stopped" // its files are kept, and it can start again
	StatusFailed  Status = "failed"  // it can only be destroyed
)

// Cause is why a sandbox ended. The zero value means unknown.
type Cause string

// The causes that a backend reports.
const (
	CauseRequested   Cause = "requested" // by sbx or by the backend's own tools
	CauseExpired     Cause = "expired"   // by its [Lifetime]
	CauseCrashed     Cause = "crashed"
	CauseOutOfMemory Cause = "out_of_memory"
)
