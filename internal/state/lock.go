package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	maxLockPoll = 50 * time.Millisecond
	// minLockWait is longer than Sweep holds a free lock, so that it causes no false conflict.
	minLockWait = 5 * time.Millisecond
)

// Forever is a timeout that only a context ends.
const Forever = time.Duration(math.MaxInt64)

// LockName is what a lock guards. Every sbx that shares a state must spell
// these the same, whatever its version.
type LockName string

// MountsLock guards the [MountedFolder] files.
const MountsLock LockName = "mounts"

// InstanceLock is held to change an instance's sandboxes and records.
func InstanceLock(in model.Instance) LockName {
	return LockName("instance\x00" + in.Project + "\x00" + in.Key)
}

// UseLock is shared by the runs that are using a sandbox.
func UseLock(id string) LockName { return LockName("use\x00" + id) }

// ExecLock is held by the one command that a serialized sandbox is running.
// Its name in state stays "turn", which other versions of sbx also lock.
func ExecLock(id string) LockName { return LockName("turn\x00" + id) }

// EditLock is held to read a file, change it and write it back.
func EditLock(files string) LockName { return LockName("edit\x00" + files) }

// SnapshotLock guards a snapshot, or a name for one.
func SnapshotLock(id string) LockName { return LockName("snapshot\x00" + id) }

// SetupLock is held by whoever is running a setup that others could start from.
func SetupLock(key string) LockName { return LockName("setup\x00" + key) }

// LockFolder takes an exclusive lock on a folder in sbx's home. The lock is local
// even with shared state.
func LockFolder(ctx context.Context, home, folder string) (unlock func(), err error) {
	local := &Store{locks: locksIn(home)}
	return local.Lock(ctx, LockRequest{Name: LockName("folder\x00" + folder), Timeout: Forever})
}

// LockRequest asks for a lock.
type LockRequest struct {
	Name      LockName
	Shared    bool          // others may share it, but nobody may hold it exclusively
	Operation string        // what others are told this process is doing
	Timeout   time.Duration // zero does not wait for a holder

	// Waiting, if set, is told once who has the lock, if anybody does.
	Waiting func(holder string)
}

// LockedError is a lock that somebody else kept for longer than the timeout.
type LockedError struct {
	Holder string
}

func (e *LockedError) Error() string { return "the lock is held by " + e.Holder }

// A locker has locks that are released when their process dies.
type locker interface {
	// try returns a nil release, and perhaps a description of the holder, if
	// the lock is not free.
	try(ctx context.Context, key [sha256.Size]byte, shared bool, note string) (release func(), holder string, err error)
}

// Lock takes a lock. Calling unlock again does nothing.
func (s *Store) Lock(ctx context.Context, req LockRequest) (unlock func(), err error) {
	key := sha256.Sum256([]byte(s.owner + "\x00" + string(req.Name)))
	began := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, maxLockPoll) {
		note := fmt.Sprintf("sbx %s (pid %d, since %s)", req.Operation, os.Getpid(), time.Now().Format(time.TimeOnly))
		release, holder, err := s.locks.try(ctx, key, req.Shared, note)
		switch {
		case err != nil:
			return nil, fmt.Errorf("taking a lock: %w", err)
		case release != nil:
			return sync.OnceFunc(release), nil
		case time.Since(began) >= max(req.Timeout, minLockWait):
			return nil, &LockedError{Holder: cmp.Or(holder, "another sbx")}
		case holder != "" && req.Waiting != nil && req.Timeout > 0:
			req.Waiting(holder)
			req.Waiting = nil
		}
		if err := sdk.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}
