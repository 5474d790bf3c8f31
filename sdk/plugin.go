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

// Backend makes and ends sandboxes. It may also implement [Reviewer],
// [Stopper], [FileKeeper], [Updater], [Waiter], [Collector], [OwnerLister],
// [CacheKeeper] and [Snapshotter].
//
// The process can be killed at any moment and a new one must carry on, so a
// backend finds everything by [Ref.ID] and keeps nothing only in memory. An
// outage is [CodeUnavailable]: never [CodeNotFound], never an empty list.
type Backend interface {
	// Probe finds out, by trying, what the backend can do here and now.
	Probe(ctx context.Context) (Host, error)

	// Create returns once a command can run in the new sandbox, and marks all
	// that it makes with the id and the owner. Repeating it returns the same
	// sandbox; an id that another owner holds is [CodeDenied]. When it fails
	// it leaves nothing behind.
	Create(ctx context.Context, req CreateRequest) (Sandbox, error)

	// Inspect reports on one sandbox without waking or changing it. One that
	// is missing or has another owner is [CodeNotFound].
	Inspect(ctx context.Context, ref Ref) (Sandbox, error)

	// List reports on every sandbox of one owner, stopped ones too.
	List(ctx context.Context, req ListRequest) ([]Sandbox, error)

	// Destroy returns once the sandbox's processes and all that was made for
	// it are gone, half-made parts included. Finding nothing is success. It
	// leaves another owner's sandbox alone and answers [CodeDenied].
	Destroy(ctx context.Context, req DestroyRequest) error

	// Connect opens a running sandbox for commands and files. For one that is
	// stopped, missing or another owner's, it or the first call is [CodeDied].
	Connect(ctx context.Context, ref Ref) (Runtime, error)
}

// Reviewer is a backend with something to say at plan time.
type Reviewer interface {
	// Review judges a spec and changes nothing. It refuses one with
	// [CodeInvalid] or [CodeUnsupported].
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
	// ConnectFiles opens a sandbox in any status for Stat, ReadDir, Survey,
	// ReadFile and Download, with the view and the rights that it runs with.
	// The SDK refuses every other call with [CodeDenied]. Nothing of the
	// sandbox's own starts, its status, cause and expiry stay, and nothing is
	// left once the Runtime is closed or the plugin is killed. An open Runtime
	// holds up neither another one nor a change of the sandbox.
	//
	// [CodeDied] means that the files are gone, or are another owner's, and
	// never anything else: sbx takes it as leave to destroy the sandbox. A
	// backend's Runtime may still give it for a lost connection, since the SDK
	// then calls ConnectFiles again. A backend's ctx lasts as long as its Runtime.
	ConnectFiles(ctx context.Context, ref Ref) (Runtime, error)
}

// Updater is a backend that can change a sandbox and keep its files.
type Updater interface {
	// Update leaves the sandbox running under the new spec, whether it was
	// running, stopped, or halfway through an earlier Update. It answers
	// [CodeNotFound] as Inspect does.
	Update(ctx context.Context, req UpdateRequest) (Sandbox, error)
}

// Waiter is a backend that is told when a sandbox ends. Others are polled.
type Waiter interface {
	// Wait returns once the sandbox is not running, or [CodeNotFound] if it
	// has been removed.
	Wait(ctx context.Context, ref Ref) (Sandbox, error)
}

// CreateRequest asks for a new sandbox.
type CreateRequest struct {
	Ref  Ref
	Spec Spec

	// Name is for people, such as "shop-web". It is neither unique nor safe
	// as a file name.
	Name string

	// Snapshot, if set, is the id of a whole snapshot of this owner's, whose
	// files the sandbox starts with. The spec's settings that replace are those
	// of the snapshot's sandbox, and the rest may differ. The new sandbox has
	// that one's fingerprints. A snapshot that is missing is [CodeNotFound].
	Snapshot string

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

	// Unsettled says that a Create or Update of this id was cut off. The
	// service behind the backend may still be carrying it out, so "not found"
	// proves nothing until the backend has settled that request.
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
}

// Review is a backend's part of a plan.
type Review struct {
	// Settings, if not nil, respells the spec's settings so that two ways of
	// writing one value compare equal. sbx records and applies this spelling.
	Settings Settings

	// Fingerprints identify, by setting, the content that it names today, such
	// as the id behind an image's tag. One that differs from the sandbox's
	// own forces a replacement. Leave out what cannot be known yet.
	Fingerprints map[string]string

	// Warnings are shown in the plan, such as a setting that weakens isolation.
	Warnings []string

	// Environment is what sbx tells an agent of the sandbox.
	Environment Environment

	// OwnPaths says that the workspace or the home would be at a path that no
	// other sandbox has, so that a file which names it would not work in a copy.
	OwnPaths bool

	// Impact is what moving from Current to Spec takes, and Reason says why.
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
