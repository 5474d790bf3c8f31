package model

import (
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
	Folder  string  `json:"folder"` // the project as the machine that made it knows it
	Name    string  `json:"name"`   // what the backend was asked to call it

	Phase Phase `json:"phase"`

	// Unsettled is set while the backend is creating or updating the sandbox.
	// Found set later, it means that the call was cut off.
	Unsettled bool `json:"unsettled,omitempty"`

	// Private says that a run made the sandbox for itself alone.
	Private bool `json:"private,omitempty"`

	// DestroyAfterRun says that a run will destroy the sandbox when it ends. If it
	// is set and no run is using the sandbox, that run died.
	DestroyAfterRun bool `json:"transient,omitempty"`

	// Throwaway says that its run has no use for its files, so they are never saved.
	Throwaway bool `json:"throwaway,omitempty"`

	// SetupSecrets are the digests of the secrets that its setup steps had.
	SetupSecrets []string `json:"setup_secrets,omitempty"`

	Spec  Spec   `json:"spec"`
	Scope string `json:"scope"`

	BackendID     string            `json:"backend_id,omitempty"`
	Notes         string            `json:"notes,omitempty"`
	WorkspacePath string            `json:"workspace_path,omitempty"`
	HostPath      string            `json:"host_path,omitempty"`
	Fingerprints  map[string]string `json:"fingerprints,omitempty"`

	Ports map[string]sdk.Endpoint `json:"ports,omitempty"`

	// Seed is what the passwords of its presets are made from, and Services names
	// those that have been started and not stopped since.
	Seed     string   `json:"seed,omitempty"`
	Services []string `json:"services,omitempty"`

	// NestedData says that a PostgreSQL image has its cluster in a subfolder of
	// its volume. The first release's sandboxes have it at the top.
	NestedData bool `json:"nested_data,omitempty"`

	// Revisions are those of the services that were started before the digests of
	// secrets were hardened: from a digest of each old revision to its new spelling.
	Revisions map[string]string `json:"revisions,omitempty"`

	// Manifest is the key, in state, of the list of what sbx has copied in.
	Manifest string `json:"manifest,omitempty"`

	CreatedAt time.Time `json:"created_at"`

	// ExpiresAt is when it ends if nobody uses it, as last seen; zero is never.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Leased reports whether a run holds a lease on the sandbox, so that it expires soon after that run ends.
func (r Record) Leased() bool {
	return r.Private && r.DestroyAfterRun && r.Spec.Lifecycle.KeepAlive > 0
}

// Adopt takes in what a backend says of a sandbox that it has made or started.
func (r *Record) Adopt(sandbox sdk.Sandbox) {
	r.BackendID, r.Notes, r.ExpiresAt = sandbox.BackendID, sandbox.Notes, sandbox.ExpiresAt.UTC()
	r.WorkspacePath, r.HostPath, r.Ports = sandbox.WorkspacePath, sandbox.HostPath, sandbox.Ports
	if r.Fingerprints == nil {
		r.Fingerprints = sandbox.Fingerprints
	}
}

// Phase is what sbx was last doing to a sandbox. It is written before the
// work, so any phase but PhaseReady in a record that nobody is working on
// tells what was cut off.
type Phase string

// The phases of a record.
const (
	PhaseCreating   Phase = "creating"
	PhaseReady      Phase = "ready"
	PhaseUpdating   Phase = "updating"
	PhaseDestroying Phase = "destroying"
)

// Provisioned reports whether the sandbox's creation finished and no destroy has begun.
func (p Phase) Provisioned() bool { return p == PhaseReady || p == PhaseUpdating }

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

	// Impaired is what a running sandbox has lost that starting it brings back.
	Impaired string

	// These are looked up only for showing one sandbox.
	Refusals []sdk.Refusal
	Caches   map[string]string // where each is kept, by name
}

// Ended reports whether nothing of use is left of the sandbox.
func (o Observed) Ended() bool { return o.Status == StatusGone || o.Status == StatusExpired }

// Intended reports whether a sandbox that has ended was meant to.
func (o Observed) Intended() bool {
	return o.Ended() || o.Cause == sdk.CauseRequested
}
