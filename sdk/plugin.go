package sdk

import "context"

// Plugin is a kind of backend.
type Plugin interface {
	// Describe returns the plugin's name and schemas. It contacts nothing.
	Describe(ctx context.Context) (Description, error)

	// Configure binds settings to a backend. It runs before every command,
	// exec included, so it leaves contacting the backend to Probe.
	Configure(ctx context.Context, req ConfigureRequest) (Backend, error)
}

// Description is what a plugin says about itself.
type Description struct {
	Name    string
	Version string
	Summary string

	BackendSchema Schema // settings of a backend block
	SandboxSchema Schema // settings of a sandbox's config block
	ServiceSchema Schema // settings of a service's config block
}

// ConfigureRequest holds a backend's settings.
type ConfigureRequest struct {
	Settings Settings

	// Home is sbx's own folder. It holds state, so no sandbox may see it. A
	// plugin keeps its files in a subfolder named after itself.
	Home string
}

// Backend creates and destroys sandboxes. It may also implement [Reviewer], [Stopper],
// [FileKeeper], [Updater], [Waiter], [Collector], [OwnerLister], [CacheKeeper],
// [Snapshotter] and [LeaseExtender].
//
// The process can be killed at any moment and a new one must carry on, so a
// backend finds everything by [Ref.ID] and keeps nothing only in memory. An
// outage is [CodeUnavailable]: never [CodeNotFound], never an empty list.
type Backend interface {
	// Probe tests what the backend can do on this host, at this moment.
	Probe(ctx context.Context) (Host, error)

	// Create returns once a command can run in the new sandbox. It labels every resource
	// with the id and the owner. Repeating it returns the same sandbox; an id that
	// belongs to another owner is [CodeDenied]. When it fails it leaves nothing behind.
	Create(ctx context.Context, req CreateRequest) (Sandbox, error)

	// Inspect reports on one sandbox without waking or changing it. One that
	// is missing or has another owner is [CodeNotFound].
	Inspect(ctx context.Context, ref Ref) (Sandbox, error)

	// List reports on every sandbox of one owner, stopped ones too.
	List(ctx context.Context, req ListRequest) ([]Sandbox, error)

	// Destroy returns once the sandbox's processes and resources are gone, including
	// half-created ones. Finding nothing is success. For another owner's sandbox it does
	// nothing and returns [CodeDenied].
	Destroy(ctx context.Context, req DestroyRequest) error

	// Connect opens a running sandbox for commands and files. For one that is
	// stopped, missing or another owner's, it or the first call is [CodeDied].
	Connect(ctx context.Context, ref Ref) (Runtime, error)
}

// Reviewer is a backend that takes part in planning.
type Reviewer interface {
	// Review validates a spec and changes nothing. It rejects a spec with [CodeInvalid]
	// or [CodeUnsupported].
	Review(ctx context.Context, req ReviewRequest) (Review, error)
}

// Stopper is a backend whose sandboxes can end their processes and keep their
// files. Both calls succeed when there is nothing to do, and answer
// [CodeNotFound] as Inspect does.
type Stopper interface {
	Stop(ctx context.Context, ref Ref) (Sandbox, error)
	Start(ctx context.Context, ref Ref) (Sandbox, error)
}

// FileKeeper is a backend that can read a sandbox that is not running.
type FileKeeper interface {
	// ConnectFiles opens a sandbox in any status for Stat, ReadDir, Survey, ReadFile and
	// Download, with the same paths and permissions as when it runs. The SDK refuses
	// every other call with [CodeDenied]. It starts none of the sandbox's processes, and
	// leaves its status, cause and expiry unchanged. Nothing is left once the Runtime is
	// closed or the plugin is killed. An open Runtime blocks neither other readers nor
	// changes to the sandbox.
	//
	// Return [CodeDied] only if the files are gone or belong to another owner: sbx then
	// destroys the sandbox without saving them. The Runtime's own calls may return it for
	// a lost connection, since the SDK then calls ConnectFiles again. In a backend, ctx
	// lasts as long as the Runtime.
	ConnectFiles(ctx context.Context, ref Ref) (Runtime, error)
}

// Updater is a backend that can change a sandbox and keep its files.
type Updater interface {
	// Update leaves the sandbox running under the new spec, whether it was
	// running, stopped, or halfway through an earlier Update. It answers
	// [CodeNotFound] as Inspect does.
	Update(ctx context.Context, req UpdateRequest) (Sandbox, error)
}

// Waiter is a backend that can block until a sandbox ends. Other backends are polled.
type Waiter interface {
	// Wait returns once the sandbox is not running, or [CodeNotFound] if it
	// has been removed.
	Wait(ctx context.Context, ref Ref) (Sandbox, error)
}

// CreateRequest asks for a new sandbox.
type CreateRequest struct {
	Ref  Ref
	Spec Spec

	// Name is for display, such as "shop-web". It is neither unique nor safe as a file name.
	Name string

	// Snapshot, if set, is the id of a complete snapshot of this owner's, whose files the
	// sandbox starts with. Settings marked [Attribute.Replaces] equal those of the
	// snapshot's source, and the rest of the spec may differ. The new sandbox has the
	// source's fingerprints. A missing snapshot is [CodeNotFound].
	Snapshot string

	// ImportFile, if set, takes the place of Snapshot. It is an intact [SnapshotRequest.ExportFile] of
	// any owner's, from a host with the same [Exports.Platform].
	ImportFile string

	// ShortLived says that the sandbox is to be destroyed after one run. A backend may then let it
	// depend on its snapshot, to make it faster. It must still work as any other, since a run can keep it.
	ShortLived bool

	// HostPorts has, by a port's name, the number that it had in the sandbox which this one
	// replaces. A port with no HostPort should get that one again, if it is free.
	HostPorts map[string]uint16

	// Throwaway says that sbx will not read the sandbox's files once it has ended, so a
	// [FileKeeper] need not keep them.
	Throwaway bool

	// Progress shows one line about slow work. A backend never gets nil.
	Progress func(message string)
}

// ListRequest selects sandboxes.
type ListRequest struct {
	Owner string
}

// DestroyRequest asks for a sandbox's removal.
type DestroyRequest struct {
	Ref Ref

	// Unsettled means that a Create or Update of this id was interrupted. The service
	// behind the backend may still be carrying it out, so the backend must wait for that
	// request to finish before it trusts "not found".
	Unsettled bool

	// Name is the one that Create was given, for repeating that request.
	Name string
}

// UpdateRequest asks for a change that keeps the sandbox's files.
type UpdateRequest struct {
	Ref  Ref
	Spec Spec
}

// ReviewRequest holds a spec that sbx is planning to apply.
type ReviewRequest struct {
	Spec Spec

	// Current is what the sandbox has now, or nil for a new one.
	Current *Spec

	// NeedsOwnLoopback marks a sandbox that has a service or a link, and has not shared a loopback
	// so far. A [LoopbackOwner] should give it its own, unless its settings say otherwise.
	NeedsOwnLoopback bool

	// Credentials are those that it will be given under this spec. A [CredentialKeeper] refuses
	// here what it cannot enforce.
	Credentials []Binding

	// Services are those that are to be containers. A backend with [CapServiceControl] refuses
	// what it cannot give one, and what Spec's policy does not allow.
	Services []ServiceSpec
}

// Review is a backend's part of a plan.
type Review struct {
	// Settings, if not nil, are the spec's settings in normal form, so that two ways of
	// writing one value compare equal. sbx records and applies this form.
	Settings Settings

	// Fingerprints identify the content that a setting currently refers to, such as the
	// id behind an image's tag. The key is the setting's name. A fingerprint that differs
	// from the sandbox's forces a replacement. Omit any that is not known yet.
	Fingerprints map[string]string

	// ServiceFingerprints identify, by a service's name, the content that its settings refer to,
	// such as a build's context. A change restarts that service.
	ServiceFingerprints map[string]string

	// Warnings are shown in the plan, such as a setting that weakens isolation.
	Warnings []string

	// Environment is how sbx describes the sandbox to an agent.
	Environment Environment

	// OwnPaths means that each sandbox has its workspace or home at a different path, so
	// a file that contains the path would not work in a copy.
	OwnPaths bool

	// Mounted lists the paths in the workspace, relative to it, at which its settings mount
	// something. A snapshot lacks what is copied there.
	Mounted []string

	// Impact is the effect of changing from Current to Spec, and Reason explains it.
	Impact Impact
	Reason string
}

// Environment describes a sandbox, in a few words each. Any may be empty.
type Environment struct {
	System    string // such as "Linux, from the image python:3.13"
	Shell     string // what runs a line, such as "/bin/sh -c"
	Workspace string // its path, unless each sandbox has its own
}

// Impact is how much an update disturbs a sandbox.
type Impact int

// Impacts, from the mildest.
const (
	ImpactNone    Impact = iota // processes keep running
	ImpactRestart               // processes end, files stay
	ImpactReplace               // it cannot be done in place
)
