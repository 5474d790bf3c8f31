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

// journal makes up, on this machine, for E2B's create having no idempotency
// key. It lets one process at a time create or destroy an id, and remembers the
// requests that were never answered and may yet make a sandbox, or a snapshot.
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

// lockCheckpoint is for the sandbox of a snapshot that is locked. It has folders
// of its own, since the two ids could share one.
func (j journal) lockCheckpoint(ctx context.Context, id string) (unlock func(), err error) {
	return lockIn(ctx, filepath.Join(j.dir, "locks", "checkpoints"), id)
}

func lockIn(ctx context.Context, locks, id string) (unlock func(), err error) {
	held, err := hostfs.MakeAndHold(ctx, filepath.Join(locks, fmt.Sprintf("%02x", byte(crc32.ChecksumIEEE([]byte(id))))))
	return held.Release, err
}

// send makes a request, which is on record under the name that it is given
// until its outcome is known. The caller holds the id's lock.
func (j journal) send(ctx context.Context, id string, request func(ctx context.Context, attempt string) error) error {
	attempt := rand.Text()
	note := func() error { return os.WriteFile(filepath.Join(j.dir, id+"."+attempt), nil, 0o600) }
	if err := note(); err != nil {
		return err
	}
	// A cancelled request would carry on unseen, so it gets time to finish.
	ctx, cancel := outlast(ctx, createPatience)
	defer cancel()
	// After a rate limit it is sent again, and its age counts from then.
	err := request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { _ = note() }}), attempt)
	if !control.Unanswered(err) {
		j.settle(id, attempt)
	}
	return err
}

// settle forgets an attempt whose outcome is known.
func (j journal) settle(id, attempt string) {
	if !strings.Contains(attempt, "/") { // it may come from E2B's metadata
		_ = os.Remove(filepath.Join(j.dir, id+"."+attempt)) // if it stays, it only costs a wait
	}
}

func (j journal) settleAll(id string) {
	entries, _ := os.ReadDir(j.dir) // lock has made it
	for _, entry := range entries {
		if attempt, ok := strings.CutPrefix(entry.Name(), id+"."); ok {
			j.settle(id, attempt)
		}
	}
}

// unsettled returns the ids with a prefix whose attempts may yet take effect.
func (j journal) unsettled(prefix string) (ids []string) {
	entries, _ := os.ReadDir(j.dir) // missing before the first lock
	for _, entry := range entries {
		if id, _, _ := strings.Cut(entry.Name(), "."); strings.HasPrefix(id, prefix) && j.pending(id, j.requestLife) {
			ids = append(ids, id)
		}
	}
	return ids
}

// pending reports whether an attempt younger than age is unsettled. It forgets
// those that are too old to take effect.
func (j journal) pending(id string, age time.Duration) (found bool) {
	entries, _ := os.ReadDir(j.dir) // lock has made it
	for _, entry := range entries {
		attempt, ok := strings.CutPrefix(entry.Name(), id+".")
		if !ok {
			continue
		}
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()).Abs() > j.requestLife {
			j.settle(id, attempt)
		} else if time.Since(info.ModTime()) < age {
			found = true
		}
	}
	return found
}
