package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

// A create can arrive after the destroy that was meant to undo it, if its sender was killed.
// So it needs a ticket from an earlier call, and a destroy withdraws the sandbox's tickets.
// A ticket is an empty folder, which is locked while it is used.

func (req Request) ticketPrefix() string { return Prefix + req.ID + "." + req.Owner + "." }

func (r root) reserve(req Request) (ticket string, err error) {
	ticket = req.ticketPrefix() + rand.Text()
	return ticket, errors.Join(os.MkdirAll(r.path(SandboxesDir), 0o700), os.MkdirAll(r.path(ticketsDir, ticket), 0o700))
}

func (r root) create(ctx context.Context, req Request) (folder, error) {
	ticket, err := hostfs.HoldFolder(ctx, r.path(ticketsDir, req.Ticket))
	if errors.Is(err, fs.ErrNotExist) {
		err = sdk.Errorf(sdk.CodeUnavailable, "sandbox %s was destroyed while it was being created", req.ID)
	}
	if err != nil {
		return folder{}, err
	}
	defer ticket.ReleaseAndTidy()
	claimed, err := r.sandboxes().Claim(ctx, req.ref())
	if err != nil {
		return folder{}, err
	}
	f := r.folder(claimed, req.Owner)
	err = record{time.Now(), req.Lifetime}.write(f.path(recordLink))
	if errors.Is(err, fs.ErrExist) { // by an earlier create, so the sandbox may hold work
		return f, f.start(ctx)
	}
	if err == nil {
		err = f.start(ctx)
	}
	if err != nil {
		err = errors.Join(err, r.sandboxes().Remove(ctx, req.ref()))
	}
	return f, err
}

func (r root) destroy(ctx context.Context, req Request) error {
	tickets, err := os.ReadDir(r.path(ticketsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, ticket := range tickets {
		if !strings.HasPrefix(ticket.Name(), req.ticketPrefix()) {
			continue
		}
		switch held, err := hostfs.HoldFolder(ctx, r.path(ticketsDir, ticket.Name())); {
		case err == nil:
			held.ReleaseAndTidy()
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return r.sandboxes().Remove(ctx, req.ref())
}

// act carries out an operation whose result is the sandbox's state.
func (r root) act(ctx context.Context, req Request) (Sandbox, error) {
	f, err := r.find(req.ref())
	switch {
	case req.Op == OpCreate:
		f, err = r.create(ctx, req)
	case err != nil:
	case req.Op == OpStop:
		err = f.stop(ctx)
	case req.Op == OpStart:
		err = f.start(ctx)
	case req.Op == OpUpdate:
		err = f.update(ctx, req.Lifetime)
	}
	if err != nil {
		return Sandbox{}, err
	}
	return f.describe(ctx)
}

func (r root) list(ctx context.Context, owner string) (all []Sandbox, _ error) {
	entries, err := os.ReadDir(r.path(SandboxesDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing sandboxes: %w", err)
	}
	for _, entry := range entries {
		its, _ := os.Readlink(r.path(SandboxesDir, entry.Name(), owned.Link)) // find reports why not
		f, err := r.find(sdk.Ref{ID: entry.Name(), Owner: cmp.Or(owner, its)})
		if sdk.CodeOf(err) == sdk.CodeNotFound {
			continue
		}
		var sandbox Sandbox
		if err == nil {
			sandbox, err = f.describe(ctx)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, sandbox)
	}
	return all, nil
}

// folder is one sandbox.
type folder struct {
	local.Folder
	dir, owner string
}

func (r root) folder(f local.Folder, owner string) folder {
	return folder{f, r.path(SandboxesDir, f.ID), owner}
}

func (r root) find(ref sdk.Ref) (folder, error) {
	f, err := r.sandboxes().Find(ref)
	return r.folder(f, ref.Owner), err
}

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

// record is stored as the target of a symbolic link, which is made whole or not at all.
type record struct {
	CreatedAt time.Time    `json:"created_at"`
	Lifetime  sdk.Lifetime `json:"lifetime"`
}

const recordLink = "record"

func (r record) write(link string) error {
	encoded, _ := json.Marshal(r) // times and durations always encode
	return os.Symlink(string(encoded), link)
}

func (r record) expiry() sdk.Expiry { return r.Lifetime.From(r.CreatedAt) }

// record is empty for a sandbox that is half created or half destroyed.
func (f folder) record() (r record, err error) {
	encoded, err := os.Readlink(f.path(recordLink))
	if err == nil {
		err = json.Unmarshal([]byte(encoded), &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, sdk.Errorf(sdk.CodeUnavailable, "reading the record of sandbox %s: %w", f.ID, err)
	}
	return r, nil
}

// stoppedMark is in a sandbox that was asked to stop, whose guest leaves the same note as one that expires.
const stoppedMark = "stopped"

// expiredAt is zero unless the sandbox has expired.
func (f folder) expiredAt(expiry sdk.Expiry) time.Time {
	if _, err := os.Lstat(f.path(stoppedMark)); err != nil {
		if note, err := os.Stat(f.path(owned.GuestLock)); err == nil && note.Size() == int64(len(guest.ExpiredNote)) {
			return note.ModTime()
		}
	}
	if time.Now().After(expiry.At) {
		return expiry.At
	}
	return time.Time{}
}

func (f folder) stop(ctx context.Context) error {
	running, err := f.Running()
	if running {
		// A link takes no block of a disk that is full.
		err = os.Symlink(stoppedMark, f.path(stoppedMark))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return f.Stop(ctx)
}

func (f folder) describe(ctx context.Context) (Sandbox, error) {
	r, err := f.record()
	if err != nil {
		return Sandbox{}, err
	}
	s := Sandbox{ID: f.ID, Owner: f.owner, Workspace: f.Workspace, CreatedAt: r.CreatedAt, ExpiresAt: r.expiry().At}
	if s.GuestPID, s.Running, err = hostfs.LockHolder(f.path(owned.GuestLock)); err != nil {
		return s, sdk.Errorf(sdk.CodeUnavailable, "%w", err)
	}
	if s.Running {
		s.ExpiresAt = r.expiry().Deadline(ctx, f.Dial)
	} else if at := f.expiredAt(r.expiry()); !at.IsZero() {
		s.Expired, s.ExpiresAt = true, at
	}
	return s, nil
}

// checkNotExpired returns the sandbox's record.
func (f folder) checkNotExpired() (record, error) {
	r, err := f.record()
	if err == nil && !f.expiredAt(r.expiry()).IsZero() {
		err = sdk.Errorf(sdk.CodeExpired, "sandbox %s has expired", f.ID)
	}
	return r, err
}

func (f folder) start(ctx context.Context) error {
	r, err := f.checkNotExpired()
	if err != nil {
		return err
	}
	env := map[string]string{"HOME": f.Home, "TMPDIR": f.Temp}
	for _, name := range []string{"PATH", "LANG", "TZ"} {
		if value := os.Getenv(name); value != "" {
			env[name] = value
		}
	}
	if err := f.Start(ctx, guest.Config{Env: env, Expiry: r.expiry()}); err != nil {
		return err
	}
	return os.RemoveAll(f.path(stoppedMark))
}

func (f folder) update(ctx context.Context, lifetime sdk.Lifetime) error {
	r, err := f.checkNotExpired()
	if err != nil {
		return err
	}
	r.Lifetime = lifetime
	draft := f.path(recordLink + "." + rand.Text())
	if err = r.write(draft); err == nil {
		err = os.Rename(draft, f.path(recordLink))
	}
	if err != nil {
		return fmt.Errorf("recording the lifetime of sandbox %s: %w", f.ID, err)
	}
	if err = f.start(ctx); sdk.CodeOf(err) == sdk.CodeExpired { // by its new ttl
		err = errors.Join(err, f.Stop(ctx))
	}
	if err != nil {
		return err
	}
	running, err := f.Dial()
	if err != nil {
		return err
	}
	defer running.Close()
	return running.SetExpiry(ctx, r.expiry())
}
