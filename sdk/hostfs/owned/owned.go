// Package owned records which sbx state owns a sandbox's folder on this machine.
// Packages local and remote and the localproc plugin share it. Its API is not stable.
package owned

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Link is the symbolic link whose target is the owner. It is created first and removed
// last. A link is written atomically, and survives a power cut without a sync.
const Link = "owner"

// The files of the guest of a sandbox that package local keeps.
const (
	GuestLock   = "lock" // locked by the guest for as long as it runs, and removed before the other files
	GuestSocket = "socket"
)

// A Folder is the folder that holds the [Link].
type Folder struct {
	Dir  string
	Name string // for errors, such as "sandbox abc"

	// IgnoreStrays reports a file or link in place of the folder, or a file in
	// place of the [Link], as a missing sandbox instead of an unreadable one.
	IgnoreStrays bool
}

// Path returns the path of an entry of the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// ErrMissing returns the error for a sandbox that does not exist.
func (f Folder) ErrMissing() error {
	return sdk.Errorf(sdk.CodeNotFound, "there is no %s in %s", f.Name, filepath.Dir(f.Dir))
}

// ErrUnreadable wraps a failure to read the folder.
func (f Folder) ErrUnreadable(err error) error {
	return sdk.Errorf(sdk.CodeUnavailable, "reading the records of %s: %w", f.Name, err)
}

func (f Folder) errForeign() error {
	return sdk.Errorf(sdk.CodeDenied, "%s belongs to another state", f.Name)
}

func (f Folder) isMissing(err error) bool {
	stray := errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.EINVAL)
	return errors.Is(err, fs.ErrNotExist) || stray && f.IgnoreStrays
}

// Owner returns "" if the folder is missing or has no owner.
func (f Folder) Owner() (string, error) {
	owner, err := os.Readlink(f.Path(Link))
	if err != nil && !f.isMissing(err) {
		return "", f.ErrUnreadable(err)
	}
	return owner, nil
}

// Check returns [sdk.CodeNotFound] unless the folder belongs to owner.
func (f Folder) Check(owner string) error {
	current, err := f.Owner()
	if err == nil && (current == "" || current != owner) {
		return f.ErrMissing()
	}
	return err
}

// Create makes the folder and records its owner, unless that is done, and returns
// it locked. Another owner's folder is [sdk.CodeDenied]. So is a new one if it is
// not empty or a path in extra exists, since a destroy would delete those files.
func (f Folder) Create(ctx context.Context, owner string, extra ...string) (hostfs.Hold, error) {
	lock, err := hostfs.MakeAndHold(ctx, f.Dir)
	if err != nil {
		return lock, fmt.Errorf("making the folder of %s: %w", f.Name, err)
	}
	if err := f.setOwner(owner, extra); err != nil {
		lock.ReleaseAndTidy()
		return hostfs.Hold{}, err
	}
	return lock, nil
}

func (f Folder) setOwner(owner string, extra []string) error {
	switch current, err := f.Owner(); {
	case err != nil || current == owner:
		return err
	case current != "":
		return f.errForeign()
	}
	const taken = "%s has files that belong to no sandbox; move them"
	if entries, _ := os.ReadDir(f.Dir); len(entries) > 0 {
		return sdk.Errorf(sdk.CodeDenied, taken, f.Dir)
	}
	for _, path := range extra {
		if _, err := os.Lstat(path); err == nil {
			return sdk.Errorf(sdk.CodeDenied, taken, path)
		}
	}
	if err := os.Symlink(owner, f.Path(Link)); err != nil {
		return fmt.Errorf("recording the owner of %s: %w", f.Name, err)
	}
	return nil
}

// Lock takes the exclusive lock on the folder, and then does what [Folder.Check] does.
func (f Folder) Lock(ctx context.Context, owner string) (hostfs.Hold, error) {
	return f.lock(ctx, hostfs.HoldFolder, func() error { return f.Check(owner) })
}

// LockShared is [Folder.Lock] for a reader.
func (f Folder) LockShared(ctx context.Context, owner string) (hostfs.Hold, error) {
	return f.lock(ctx, hostfs.ShareFolder, func() error { return f.Check(owner) })
}

// LockToRemove is [Folder.Lock], except that another owner's folder is
// [sdk.CodeDenied]. It removes the empty folder that an interrupted Create leaves.
func (f Folder) LockToRemove(ctx context.Context, owner string) (hostfs.Hold, error) {
	return f.lock(ctx, hostfs.HoldFolder, func() error {
		switch current, err := f.Owner(); {
		case err != nil:
			return err
		case current == "":
			_ = syscall.Rmdir(f.Dir) // one with files is not a sandbox's, and stays
			return f.ErrMissing()
		case current != owner:
			return f.errForeign()
		}
		return nil
	})
}

func (f Folder) lock(ctx context.Context, take func(context.Context, string) (hostfs.Hold, error), check func() error) (hostfs.Hold, error) {
	lock, err := take(ctx, f.Dir)
	switch _, unopened := errors.AsType[*fs.PathError](err); {
	case f.isMissing(err):
		return lock, f.ErrMissing()
	case unopened:
		return lock, f.ErrUnreadable(err)
	case err != nil:
		return lock, err
	}
	if err := check(); err != nil {
		lock.Release()
		return hostfs.Hold{}, err
	}
	return lock, nil
}

// Remove deletes the paths in first, in order, and then the locked folder. The
// [Link] goes last, so that a later call can finish an interrupted removal.
func (f Folder) Remove(first ...string) error {
	paths := first
	entries, _ := os.ReadDir(f.Dir) // what this misses is removed with the folder
	for _, entry := range entries {
		if entry.Name() != Link {
			paths = append(paths, f.Path(entry.Name()))
		}
	}
	for _, path := range append(paths, f.Dir) {
		if err := hostfs.RemoveTree(path); err != nil {
			return fmt.Errorf("removing the files of %s: %w", f.Name, err)
		}
	}
	return nil
}
