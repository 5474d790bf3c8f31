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

// readingLease is how long a sandbox that was resumed to be read outlives a
// plugin that is killed. It then falls back to the image that it came from.
const readingLease = 5 * time.Minute

// A reading is a file which says that a sandbox runs only to be read, since E2B
// shows no files of a paused one. Each reader shares a lock on it, and renews its
// time along with the sandbox's timeout.
type reading struct {
	journal journal
	id      string
}

func (j journal) reading(id string) reading { return reading{j, id} }

func (r reading) path() string { return filepath.Join(r.journal.dir, "readings", r.id) }

// lock is for whoever begins or ends one.
func (r reading) lock(ctx context.Context) (unlock func(), err error) {
	return lockIn(ctx, filepath.Join(r.journal.dir, "locks", "readings"), r.id)
}

func (r reading) isOn() bool {
	info, err := os.Stat(r.path())
	return err == nil && time.Since(info.ModTime()) < readingLease
}

func (r reading) join() (share *os.File, first bool, err error) {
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

// renew fails once the reading that share is part of has ended.
func (r reading) renew(share *os.File) error {
	joined, joinedErr := share.Stat()
	current, err := os.Stat(r.path())
	if err != nil || joinedErr != nil || !os.SameFile(joined, current) {
		return errors.New("the reading has ended")
	}
	return os.Chtimes(r.path(), time.Time{}, time.Now())
}

func (r reading) end() { _ = os.Remove(r.path()) } // one that stays runs out

// reader is a runtime that does not reset keep_alive.
type reader struct {
	*runtime
	leave func() error
}

func (r reader) Close() error { return r.leave() }

func (b *backend) newReader(ref sdk.Ref, m machine, leave func() error) reader {
	return reader{&runtime{link: b.link(m), ref: ref}, leave}
}

func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	reading := b.journal.reading(ref.ID)
	unlock, err := reading.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	files, err := settled(ctx, func() (sdk.Runtime, error) {
		switch m, err := b.findAsItIs(ctx, ref); {
		case sdk.CodeOf(err) == sdk.CodeNotFound:
			return nil, sdk.Errorf(sdk.CodeDied, "%w", err)
		case err != nil:
			return nil, err
		case m.Paused() && m.outdated():
			// Those would pass for edits that undo every later sync.
			return nil, sdk.Errorf(sdk.CodeExpired, "the sandbox has expired: %s", onlyEarlierFiles)
		case m.Paused() || reading.isOn():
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

// resumeToRead is called with the reading's lock.
func (b *backend) resumeToRead(ctx context.Context, ref sdk.Ref, m machine) (sdk.Runtime, error) {
	reading := b.journal.reading(ref.ID)
	share, first, err := reading.join()
	if err != nil {
		return nil, fmt.Errorf("noting that the sandbox is being read: %w", err)
	}
	id := m.ID
	if first || m.Paused() {
		m, err = b.boot(ctx, m, readingLease)
	} else {
		err = b.api.Extend(ctx, id, readingLease)
	}
	if err != nil {
		// Its lease is left to run out, since a pause would hide that it came from a snapshot.
		if sdk.CodeOf(err) == sdk.CodeDied { // this run has, which says nothing of the image
			err = sdk.Errorf(sdk.CodeUnavailable, "%w", err)
		}
		return nil, errors.Join(err, share.Close())
	}

	renewing, stop := context.WithCancel(ctx)
	go func() {
		for sdk.Sleep(renewing, readingLease/5) == nil && reading.renew(share) == nil {
			_ = b.api.Extend(renewing, id, readingLease) // the next try is still in time
		}
	}()
	return b.newReader(ref, m, func() error {
		stop()
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		unlock, err := reading.lock(ctx)
		if err != nil {
			return errors.Join(err, share.Close())
		}
		defer unlock()
		return b.leaveReading(ctx, reading, share, id)
	}), nil
}

// leaveReading pauses the sandbox again, unless it has other readers or has been
// started meanwhile. It is called with the reading's lock.
func (b *backend) leaveReading(ctx context.Context, reading reading, share *os.File, id string) error {
	defer share.Close()
	if reading.renew(share) != nil || !isAlone(share) {
		return nil
	}
	err := b.api.Pause(ctx, id)
	if status := control.StatusOf(err); err != nil && status != http.StatusConflict && status != http.StatusNotFound {
		return fmt.Errorf("pausing the sandbox after reading it: %w", err)
	}
	reading.end()
	return nil
}
