package sdk

import (
	"context"
	"time"
)

// Snapshotter is a backend with [CapSnapshot].
//
// A snapshot has the files that a sandbox's commands can write: its workspace, its home,
// its temporary folder and, where that is writable, its root. It omits caches, services'
// data and jobs' journals. It outlives its sandbox. A sandbox created from it has none
// of the original's processes, and the two sandboxes and the snapshot are independent.
type Snapshotter interface {
	// Snapshot saves a running sandbox, which keeps running. It labels every resource
	// with the snapshot's id and the sandbox's owner. Repeating it returns the same
	// snapshot, and when it fails it leaves nothing behind. A sandbox that is not running
	// is [CodeDied]. It is never called for a sandbox with a [Mount].
	Snapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error)

	// Snapshots lists one owner's snapshots, including partial ones.
	Snapshots(ctx context.Context, req ListRequest) ([]Snapshot, error)

	// RemoveSnapshot returns once the snapshot is gone, even a partial one. It succeeds
	// if this owner has no such snapshot. A backend that cannot remove a snapshot while a
	// sandbox created from it exists returns [CodeDenied].
	RemoveSnapshot(ctx context.Context, req RemoveSnapshotRequest) error
}

// SnapshotRequest asks for a sandbox to be saved.
type SnapshotRequest struct {
	Ref Ref

	// ID is the snapshot's id. sbx chooses it, in the format of a [Ref.ID].
	ID string

	// Durable asks for a point-in-time snapshot that is on disk when Snapshot returns.
	// sbx sets it unless the snapshot can be rebuilt, as a cached setup can. The backend
	// freezes the sandbox's processes meanwhile. They must resume even if the plugin is
	// killed, except those that were already stopped. A [Freezer] does that.
	//
	// A power cut may lose any other snapshot, but should not leave it usable with damaged files.
	Durable bool

	// Base says that no command has run in the sandbox, and that sbx destroys it next. So the backend may move
	// its files instead of copying them, and leave it unusable even on failure. The backend may remove a
	// base that no sandbox needs at any time. sbx sets this only with [CapSnapshotBase].
	Base bool

	// ExportFile, if set, is a file to create with all that the snapshot holds, in a format of the
	// backend's own. sbx sets it only for a host with [Exports], when it repeats a request that has
	// succeeded. If the export fails the snapshot stays, and sbx removes the file.
	ExportFile string
}

// Exports says that a backend can write a snapshot to a file, and create a sandbox from one.
type Exports struct {
	// Dir is where sbx keeps those files: an absolute path on its machine, which no confined sandbox can reach.
	Dir string

	// Platform is equal on the hosts where one such file works, so it covers the file's format too.
	Platform string
}

// MaxExportSize bounds, in bytes, an exported snapshot, and all those of one [Exports.Dir] together.
const MaxExportSize = 10 << 30

// Freezer pauses a sandbox's processes. A [GuestClient] is one.
type Freezer interface {
	// Freeze returns once the sandbox's processes are stopped. They resume when ctx ends
	// or the connection closes, and until then new commands and writes wait. A guest that
	// is too old for this call returns [CodeUnsupported].
	Freeze(ctx context.Context) error
}

// Snapshot is a backend's report on one snapshot.
type Snapshot struct {
	ID        string
	BackendID string // the backend's own name for it, as its tools show it

	// Partial is set if the snapshot is still being taken, or was interrupted.
	Partial bool

	Size      int64     // in bytes, or zero if the backend cannot tell cheaply
	CreatedAt time.Time // zero if the backend cannot tell
}

// RemoveSnapshotRequest names a snapshot.
type RemoveSnapshotRequest struct {
	ID, Owner string

	// Unsettled is as in [DestroyRequest], for a Snapshot call that was interrupted.
	Unsettled bool
}

// OwnFolder is in a sandbox's temporary folder, and holds services' data and
// jobs' journals. A snapshot leaves it out.
const OwnFolder = ".sbx"
