package sdk

import (
	"context"
	"time"
)

// Snapshotter is a backend with [CapSnapshot].
//
// A snapshot has the files that a sandbox's commands can write: its workspace,
// its home, its temporary folder and, where that is writable, its root. It has
// no cache, no service's data and no job's journal. It outlives its sandbox. A
// sandbox that is made from one runs none of the original's processes, and
// nothing that either does reaches the other or the snapshot.
type Snapshotter interface {
	// Snapshot saves a running sandbox, which then runs on. It marks all that it
	// makes with the snapshot's id and the sandbox's owner. Repeating it returns
	// the same snapshot, and when it fails it leaves nothing behind. A sandbox
	// that is not running is [CodeDied], and one with a [Mount] never gets here.
	Snapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error)

	// Snapshots lists those of one owner, half-made ones included.
	Snapshots(ctx context.Context, req ListRequest) ([]Snapshot, error)

	// RemoveSnapshot returns once all of it is gone, half-made parts included.
	// Finding none of this owner's is success. A backend that cannot remove one
	// while a sandbox that was made from it exists answers [CodeDenied].
	RemoveSnapshot(ctx context.Context, req RemoveSnapshotRequest) error
}

// SnapshotRequest asks for a sandbox to be saved.
type SnapshotRequest struct {
	Ref Ref

	// ID is the snapshot's. sbx chooses it, and it is spelled as a [Ref.ID] is.
	ID string

	// Durable is for one that cannot be made again, as a cached setup can. It has
	// the files of one moment, so the sandbox's processes are held meanwhile, and it
	// is on disk when Snapshot returns. They go on even if the plugin is killed, but
	// for those that were stopped before. A [Freezer] holds them in that way.
	Durable bool
}

// Freezer is the guest that [DialGuest] returns.
type Freezer interface {
	// Freeze returns once the sandbox's processes are stopped. Until ctx ends or the
	// connection closes they stay so, and new commands and writes wait. A guest that
	// predates the call answers [CodeUnsupported].
	Freeze(ctx context.Context) error
}

// Snapshot is what a backend sees of one.
type Snapshot struct {
	ID        string
	BackendID string // the backend's own name for it, as its tools show it

	// Partial is set for one that is still being made, or was cut off.
	Partial bool

	Size      int64     // in bytes, or zero if the backend cannot tell cheaply
	CreatedAt time.Time // zero if the backend cannot tell
}

// RemoveSnapshotRequest names a snapshot.
type RemoveSnapshotRequest struct {
	ID, Owner string

	// Unsettled is as in [DestroyRequest], for a Snapshot call that was cut off.
	Unsettled bool
}

// OwnFolder is in a sandbox's temporary folder, and holds services' data and
// jobs' journals. A snapshot leaves it out.
const OwnFolder = ".sbx"
