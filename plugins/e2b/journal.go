package e2b

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// journal compensates, on this machine, for E2B's create having no idempotency key. It lets one
// process at a time create or destroy an id, and records unanswered requests, which may still
// create a sandbox or a snapshot.
type journal struct {
	dir string

	// requestLife is how long an unanswered request may still take effect.
	requestLife time.Duration
}

// lock is released by the kernel if the process dies. Ids share a fixed set of
// folders, so that none has to be removed.
func (j journal) lock(ctx context.Context, id string) (unlock func(), err error) {
	return lockIn(ctx, filepath.Join(j.dir, "locks"), id)
}

// lockCheckpoint locks a sandbox, perhaps while the caller has the lock of its snapshot. It uses separate
// folders, since the two ids could hash to the same one.
func (j journal) lockCheckpoint(ctx context.Context, id string) (unlock func(), err error) {
	return lockIn(ctx, filepath.Join(j.dir, "locks", "checkpoints"), id)
}

func lockIn(ctx context.Context, locks, id string) (unlock func(), err error) {
	held, err := hostfs.MakeAndHold(ctx, filepath.Join(locks, fmt.Sprintf("%02x", byte(crc32.ChecksumIEEE([]byte(id))))))
	return held.Release, err
}

// send makes a request, and records it under a new attempt name until its outcome is known. The
// caller has the id's lock.
func (j journal) send(ctx context.Context, id string, request func(ctx context.Context, attempt string) error) error {
	attempt := rand.Text()
	note := func() error { return os.WriteFile(filepath.Join(j.dir, id+"."+attempt), nil, 0o600) }
	if err := note(); err != nil {
		return err
	}
	// E2B would carry out a cancelled request anyway, so give it time to answer.
	ctx, cancel := withGrace(ctx, createTimeout)
	defer cancel()
	// After a rate limit it is sent again, and its age counts from then.
	err := request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { _ = note() }}), attempt)
	if !control.Unanswered(err) {
		j.forget(id, attempt)
	}
	return err
}

// forget removes an attempt whose outcome is known.
func (j journal) forget(id, attempt string) {
	if !strings.Contains(attempt, "/") { // it may come from E2B's metadata
		_ = os.Remove(filepath.Join(j.dir, id+"."+attempt)) // if it stays, it only costs a wait
	}
}

func (j journal) forgetAll(id string) {
	entries, _ := os.ReadDir(j.dir) // lock has made it
	for _, entry := range entries {
		if attempt, ok := strings.CutPrefix(entry.Name(), id+"."); ok {
			j.forget(id, attempt)
		}
	}
}

// pendingIDs returns the ids with a prefix whose attempts may still take effect.
func (j journal) pendingIDs(prefix string) (ids []string) {
	entries, _ := os.ReadDir(j.dir) // missing before the first lock
	for _, entry := range entries {
		if id, _, _ := strings.Cut(entry.Name(), "."); strings.HasPrefix(id, prefix) && j.pending(id, j.requestLife) {
			ids = append(ids, id)
		}
	}
	return ids
}

// pending reports whether an attempt younger than age is unanswered. It forgets attempts that are
// too old to take effect.
func (j journal) pending(id string, age time.Duration) (found bool) {
	entries, _ := os.ReadDir(j.dir) // lock has made it
	for _, entry := range entries {
		attempt, ok := strings.CutPrefix(entry.Name(), id+".")
		if !ok {
			continue
		}
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()).Abs() > j.requestLife {
			j.forget(id, attempt)
		} else if time.Since(info.ModTime()) < age {
			found = true
		}
	}
	return found
}
