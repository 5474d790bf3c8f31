package enginetest

import (
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// What a test does to the backend behind the engine's back. None of it counts as a
// [Call], and a method that takes an id panics if there is no such sandbox.

// Disable turns capabilities off.
func (b *Backend) Disable(capabilities ...sdk.Capability) { b.setDisabled(capabilities, true) }

// Enable turns capabilities on. Terminals and users are then accepted and ignored, and
// the interpreter gives a snippet's source as its result.
func (b *Backend) Enable(capabilities ...sdk.Capability) { b.setDisabled(capabilities, false) }

func (b *Backend) setDisabled(capabilities []sdk.Capability, disabled bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, capability := range capabilities {
		b.disabled[capability] = disabled
	}
}

// SandboxIDs lists the sandboxes of all owners, sorted.
func (b *Backend) SandboxIDs() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.sandboxes))
}

// SnapshotIDs lists the snapshots of all owners, sorted.
func (b *Backend) SnapshotIDs() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.snapshots))
}

// Leased reports whether a lease on a sandbox is held now.
func (b *Backend) Leased(id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.leases, func(l *lease) bool { return l.id == id && l.held.Err() == nil })
}

// State is a sandbox as the backend has it. A test can read and edit the files under HostPath.
type State struct {
	sdk.Sandbox
	Spec        sdk.Spec
	Secrets     map[string]string
	Credentials []sdk.Credential
}

// State describes a sandbox.
func (b *Backend) State(id string) (state State) {
	b.with(id, func(s *sandbox) {
		state = State{s.describe(), s.spec, maps.Clone(s.session.secrets), s.session.credentials}
	})
	return state
}

// Expire ends a sandbox as its lifetime would. It keeps its files and cannot start again.
func (b *Backend) Expire(id string) { b.end(id, sdk.StatusStopped, sdk.CauseExpired) }

// Crash stops a sandbox. It can start again.
func (b *Backend) Crash(id string) { b.end(id, sdk.StatusStopped, sdk.CauseCrashed) }

// Fail ends a sandbox so that it can only be read and destroyed.
func (b *Backend) Fail(id string) { b.end(id, sdk.StatusFailed, sdk.CauseCrashed) }

// Lose removes a sandbox with its files.
func (b *Backend) Lose(id string) {
	b.with(id, func(s *sandbox) { _ = b.remove(s) }) // the temporary folder's removal reports what is left
}

func (b *Backend) end(id string, status sdk.Status, cause sdk.Cause) {
	b.with(id, func(s *sandbox) {
		s.stop(cause)
		s.status, s.cause = status, cause
	})
}

func (b *Backend) with(id string, use func(*sandbox)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, ok := b.sandboxes[id]
	if !ok {
		panic("enginetest: there is no sandbox " + id)
	}
	use(s)
}
