package model

import (
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// DefaultInstance is the instance of a command that names none.
const DefaultInstance = "default"

// Instance is one independent copy of a project.
type Instance struct {
	Project string `json:"project"`
	Key     string `json:"instance"`
}

// Record is all that sbx remembers of one sandbox: enough to use it and to
// destroy it without its configuration.
type Record struct {
	ID string `json:"id"`
	Instance
	Address Address `json:"address"`
	Folder  string  `json:"folder"` // the project's path on the machine that created it
	Name    string  `json:"name"`   // the name that was passed to the backend

	Phase Phase `json:"phase"`

	// Failure is why its creation, or its last on_update, failed.
	Failure string `json:"failure,omitempty"`

	// Unsealed says that a sandbox in PhaseFailed has the policy of its setup, as Spec then does.
	Unsealed bool `json:"unsealed,omitempty"`

	// Unsettled is set while the backend is creating or updating the sandbox.
	// If it is still set later, that call was interrupted and may yet take effect.
	Unsettled bool `json:"unsettled,omitempty"`

	// Private says that a run made the sandbox for itself alone.
	Private bool `json:"private,omitempty"`

	// DestroyAfterRun says that a run will destroy the sandbox when it ends. If it
	// is set and no run is using the sandbox, that run died.
	DestroyAfterRun bool `json:"transient,omitempty"`

	// Throwaway says that its run does not need its files, so its work is never saved.
	Throwaway bool `json:"throwaway,omitempty"`

	// SetupSecrets are the digests of the secrets that its setup steps had.
	SetupSecrets []string `json:"setup_secrets,omitempty"`

	// Placeholders are what commands get for each credential, by name. One outlasts a change of
	// the value, and a copy of the sandbox has the same, since programs and files may hold it.
	Placeholders map[string]string `json:"placeholders,omitempty"`

	Spec  Spec   `json:"spec"`
	Scope string `json:"scope"`

	BackendID     string            `json:"backend_id,omitempty"`
	Notes         string            `json:"notes,omitempty"`
	WorkspacePath string            `json:"workspace_path,omitempty"`
	HostPath      string            `json:"host_path,omitempty"`
	Fingerprints  map[string]string `json:"fingerprints,omitempty"`

	Ports map[string]sdk.Endpoint `json:"ports,omitempty"`

	// The passwords of its presets are derived from Seed. Services names the
	// services that have been started and not stopped since.
	Seed     string   `json:"seed,omitempty"`
	Services []string `json:"services,omitempty"`

	// DataSeed is [Seeds.Data]. It is set only once a preset's data is in a cache.
	DataSeed string `json:"data_seed,omitempty"`

	// NestedData says that a PostgreSQL image has its cluster in a subfolder of
	// its volume. The first release's sandboxes have it at the top.
	NestedData bool `json:"nested_data,omitempty"`

	// Revisions is for services that were started when secrets had a weaker digest.
	// It maps a digest of each old revision to the equivalent new revision.
	Revisions map[string]string `json:"revisions,omitempty"`

	Authorities Authorities `json:"authorities,omitzero"`
	Home        Home        `json:"home,omitzero"`

	// Manifest is the key, in state, of the list of what sbx has copied in.
	Manifest string `json:"manifest,omitempty"`

	CreatedAt time.Time `json:"created_at"`

	// ExpiresAt is when it ends if nobody uses it, as last seen; zero is never.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Authorities is where a sandbox has the certificates of its policy. It is zero if there are none.
type Authorities struct {
	Folder      string `json:"folder"`
	JavaOptions string `json:"java_options,omitempty"` // the JAVA_TOOL_OPTIONS of its image or backend
}

// Leased reports whether a run holds a lease on the sandbox, so that it expires soon after that run ends.
func (r Record) Leased() bool {
	return r.Private && r.DestroyAfterRun && r.Spec.Lifecycle.KeepAlive > 0
}

// Ref is how the sandbox's backend knows it.
func (r Record) Ref(owner string) sdk.Ref {
	return sdk.Ref{ID: r.ID, Owner: owner, BackendID: r.BackendID, Notes: r.Notes}
}

// Seeds are what the passwords of its presets are derived from.
func (r Record) Seeds() Seeds { return Seeds{Own: r.Seed, Data: r.DataSeed} }

// WantedServices lists the services that should be running, in the order declared.
func (r Record) WantedServices() []Service {
	return slices.DeleteFunc(slices.Clone(r.Spec.Services), func(s Service) bool {
		return (s.OnDemand || r.Phase == PhaseFailed) && !slices.Contains(r.Services, s.Name)
	})
}

// Adopt copies into the record what a backend reports of a sandbox that it has created or started.
func (r *Record) Adopt(sandbox sdk.Sandbox) {
	r.BackendID, r.Notes, r.ExpiresAt = sandbox.BackendID, sandbox.Notes, sandbox.ExpiresAt.UTC()
	r.WorkspacePath, r.HostPath, r.Ports = sandbox.WorkspacePath, sandbox.HostPath, sandbox.Ports
	if r.Fingerprints == nil {
		r.Fingerprints = sandbox.Fingerprints
	}
}

// Phase is what sbx was last doing to a sandbox. It is recorded before the operation
// begins. So if no sbx holds the lock, any phase but PhaseReady and PhaseFailed names
// the operation that was interrupted.
type Phase string

// The phases of a record.
const (
	PhaseCreating   Phase = "creating"
	PhaseReady      Phase = "ready"
	PhaseUpdating   Phase = "updating"
	PhaseDestroying Phase = "destroying"
	PhaseFailed     Phase = "failed" // its creation failed, and it was kept to be inspected
)

// Provisioned reports whether the sandbox's creation finished and no destroy has begun.
func (p Phase) Provisioned() bool { return p == PhaseReady || p == PhaseUpdating }

// Usable reports whether commands may have run in the sandbox, so that it can hold work.
func (p Phase) Usable() bool { return p.Provisioned() || p == PhaseFailed }

// Status is what users are told about a sandbox.
type Status string

// The statuses.
const (
	StatusCreating    Status = "creating"
	StatusRunning     Status = "running"
	StatusStopped     Status = "stopped"
	StatusFailed      Status = "failed"
	StatusExpired     Status = "expired"
	StatusGone        Status = "gone"
	StatusUnreachable Status = "unreachable"
)

// Observed is a record with what its backend says about it now.
type Observed struct {
	Record
	Status Status
	Cause  sdk.Cause
	Detail string // why it is not running

	// Impaired names a part of a running sandbox that is down, and that a start restores.
	Impaired string

	// These are looked up only for showing one sandbox.
	Refusals []sdk.Refusal
	Caches   map[string]string // where each is kept, by name

	// LacksPorts says that another machine opened its ports, and that an update opens them here.
	LacksPorts bool
}

// Ended reports whether the sandbox is gone or expired, and so can never run again.
func (o Observed) Ended() bool { return o.Status == StatusGone || o.Status == StatusExpired }

// Intended reports whether a sandbox that is not running was removed, expired or was
// stopped on request, as opposed to having crashed.
func (o Observed) Intended() bool {
	return o.Ended() || o.Cause == sdk.CauseRequested
}

// Kept reports whether the sandbox is still there after its creation failed.
func (o Observed) Kept() bool { return o.Phase == PhaseFailed && o.Status == StatusFailed }

// Exists reports whether the sandbox was provisioned, and is running or stopped.
func (o Observed) Exists() bool { return o.Status == StatusRunning || o.Status == StatusStopped }
