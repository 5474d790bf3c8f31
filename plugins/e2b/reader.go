package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// readLease is how long a sandbox that was resumed for reading keeps running if the plugin is
// killed. E2B then reverts it to its paused image.
const readLease = 5 * time.Minute

// A readSession is a file which says that a sandbox was resumed only to be read, since E2B cannot
// read a paused one. Each reader has a shared lock on the file, and updates its modification time
// when it renews the sandbox's timeout.
type readSession struct {
	journal journal
	id      string
}

func (j journal) readSession(id string) readSession { return readSession{j, id} }

func (r readSession) path() string { return filepath.Join(r.journal.dir, "readings", r.id) }

// lock must be held to begin or end a session.
func (r readSession) lock(ctx context.Context) (unlock func(), err error) {
	return lockIn(ctx, filepath.Join(r.journal.dir, "locks", "readings"), r.id)
}

func (r readSession) isActive() bool {
	info, err := os.Stat(r.path())
	return err == nil && time.Since(info.ModTime()) < readLease
}

func (r readSession) join() (share *os.File, first bool, err error) {
	if err := os.MkdirAll(filepath.Dir(r.path()), 0o700); err != nil {
		return nil, false, err
	}
	if share, err = os.OpenFile(r.path(), os.O_RDONLY|os.O_CREATE, 0o600); err != nil {
		return nil, false, err
	}
	first = isAlone(share)
	if err := errors.Join(unix.Flock(int(share.Fd()), unix.LOCK_SH), r.renew(share)); err != nil {
		return nil, false, errors.Join(err, share.Close())
	}
	return share, first, nil
}

func isAlone(share *os.File) bool {
	return unix.Flock(int(share.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

// renew fails once the session that share joined has ended.
func (r readSession) renew(share *os.File) error {
	joined, joinedErr := share.Stat()
	current, err := os.Stat(r.path())
	if err != nil || joinedErr != nil || !os.SameFile(joined, current) {
		return errors.New("the read session has ended")
	}
	return os.Chtimes(r.path(), time.Time{}, time.Now())
}

func (r readSession) end() { _ = os.Remove(r.path()) } // if this fails, the session times out

// reader is a runtime that does not reset keep_alive.
type reader struct {
	*runtime
	leave func() error
}

func (r reader) Close() error { return r.leave() }

func (b *backend) newReader(ref sdk.Ref, m machine, leave func() error) reader {
	return reader{b.newRuntime(ref, m), leave}
}

func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	session := b.journal.readSession(ref.ID)
	unlock, err := session.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	files, err := retryConflicts(ctx, func() (sdk.Runtime, error) {
		switch m, err := b.findActual(ctx, ref); {
		case sdk.CodeOf(err) == sdk.CodeNotFound:
			return nil, sdk.Errorf(sdk.CodeDied, "%w", err)
		case err != nil:
			return nil, err
		case m.Paused() && m.outdated():
			// The old files would look like edits that undo every later sync.
			return nil, sdk.Errorf(sdk.CodeExpired, "the sandbox has expired: %s", onlyEarlierFiles)
		case m.Paused() || session.isActive():
			return b.resumeToRead(ctx, ref, m)
		default:
			return b.newReader(ref, m, func() error { return nil }), nil
		}
	})
	if sdk.CodeOf(err) == sdk.CodeExpired {
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	return files, err
}

// resumeToRead is called with the session's lock.
func (b *backend) resumeToRead(ctx context.Context, ref sdk.Ref, m machine) (sdk.Runtime, error) {
	session := b.journal.readSession(ref.ID)
	share, first, err := session.join()
	if err != nil {
		return nil, fmt.Errorf("recording that the sandbox is being read: %w", err)
	}
	id := m.ID
	if first || m.Paused() {
		m, err = b.boot(ctx, m, readLease)
	} else {
		err = b.api.Extend(ctx, id, readLease)
	}
	if err != nil {
		// Let the lease expire. Pausing would hide that the sandbox was resumed from a snapshot's image.
		if sdk.CodeOf(err) == sdk.CodeDied { // only this run has died, and the image may be fine
			err = sdk.Errorf(sdk.CodeUnavailable, "%w", err)
		}
		return nil, errors.Join(err, share.Close())
	}

	renewing, stop := context.WithCancel(ctx)
	go func() {
		for sdk.Sleep(renewing, readLease/5) == nil && session.renew(share) == nil {
			_ = b.api.Extend(renewing, id, readLease) // the next try is still in time
		}
	}()
	return b.newReader(ref, m, func() error {
		stop()
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		unlock, err := session.lock(ctx)
		if err != nil {
			return errors.Join(err, share.Close())
		}
		defer unlock()
		return b.leaveSession(ctx, session, share, id)
	}), nil
}

// leaveSession pauses the sandbox again, unless it has other readers or has been started
// meanwhile. It is called with the session's lock.
func (b *backend) leaveSession(ctx context.Context, session readSession, share *os.File, id string) error {
	defer share.Close()
	if session.renew(share) != nil || !isAlone(share) {
		return nil
	}
	err := b.api.Pause(ctx, id)
	if status := control.StatusOf(err); err != nil && status != http.StatusConflict && status != http.StatusNotFound {
		return fmt.Errorf("pausing the sandbox after reading it: %w", err)
	}
	session.end()
	return nil
}
