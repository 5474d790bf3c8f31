// Package local keeps the sandboxes of a backend that runs them on sbx's own
// machine. Each is a folder with an owner, and a guest that outlives the plugin.
//
// It does the bookkeeping that the contract asks of such a backend: any number
// of processes may call at once, and any of them may be killed halfway. It
// confines nothing. A backend does that by starting the guest through a program
// of its choice; see [Folder.Start].
package local

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

// Root is the absolute path of a folder that holds sandboxes. It is made when
// the first one is.
type Root string

// Scope identifies this root on this machine, for [sdk.Host.Scope].
func (r Root) Scope() string {
	// A machine's id is meant to stay private, and a scope is stored.
	digest := sha256.Sum256([]byte("sbx " + machineID()))
	return fmt.Sprintf("%x:%s", digest[:8], filepath.Clean(string(r)))
}

func (r Root) folder(ref sdk.Ref) Folder {
	records := owned.Folder{Dir: filepath.Join(string(r), ref.ID), Name: "sandbox " + ref.ID, IgnoreStrays: true}
	f := Folder{ID: ref.ID, owner: ref.Owner, records: records}
	f.Workspace, f.Home, f.Temp = f.path("workspace"), f.path("home"), f.path("tmp")
	return f
}

// Claim returns a sandbox's folder, creating it if needed. It returns [sdk.CodeDenied] if the
// folder has another owner, or has files but no owner.
func (r Root) Claim(ctx context.Context, ref sdk.Ref) (Folder, error) {
	f := r.folder(ref)
	lock, err := f.records.Create(ctx, ref.Owner)
	if err != nil {
		return Folder{}, err
	}
	lock.Release()
	return f, nil
}

// Find returns a sandbox's folder. One that is missing or is another owner's is
// [sdk.CodeNotFound].
func (r Root) Find(ref sdk.Ref) (Folder, error) {
	f := r.folder(ref)
	return f, f.records.Check(ref.Owner)
}

// List returns an owner's folders, sorted by id.
func (r Root) List(owner string) ([]Folder, error) {
	entries, err := os.ReadDir(string(r))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing sandboxes: %w", err)
	}
	var folders []Folder
	for _, entry := range entries {
		switch f, err := r.Find(sdk.Ref{ID: entry.Name(), Owner: owner}); {
		case err == nil:
			folders = append(folders, f)
		case sdk.CodeOf(err) != sdk.CodeNotFound:
			return nil, err
		}
	}
	return folders, nil
}

// Remove ends a sandbox's processes and removes its folder, after any start of
// it that is under way. Finding nothing is success, and finding another owner's
// is [sdk.CodeDenied].
func (r Root) Remove(ctx context.Context, ref sdk.Ref) error {
	f := r.folder(ref)
	lock, err := f.records.LockToRemove(ctx, ref.Owner)
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Release()
	if err := f.endProcesses(ctx); err != nil {
		return err
	}
	return f.records.Remove(f.path(lockFile)) // first, which tells readers that the files are going
}
