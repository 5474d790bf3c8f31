package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Folder is one sandbox of a [Root].
type Folder struct {
	ID string

	// These are for the sandbox's commands. What lies beside them is not.
	Workspace, Home, Temp string

	owner, dir string
}

const (
	// ownerLink is made first and removed last. The owner is a link's target
	// because that is written in one step.
	ownerLink = "owner"

	lockFile   = "lock" // locked by the guest for as long as it lives, and removed before its files
	socketFile = "socket"

	pollInterval = 5 * time.Millisecond
)

func (f Folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f Folder) errMissing() error {
	return sdk.Errorf(sdk.CodeNotFound, "there is no sandbox %s in %s", f.ID, filepath.Dir(f.dir))
}

func (f Folder) errForeign() error {
	return sdk.Errorf(sdk.CodeDenied, "sandbox %s belongs to another state", f.ID)
}

func (f Folder) errUnreadable(err error) error {
	return sdk.Errorf(sdk.CodeUnavailable, "reading the records of sandbox %s: %w", f.ID, err)
}

// readOwner returns "" for whatever is not a sandbox's folder.
func (f Folder) readOwner() (string, error) {
	owner, err := os.Readlink(f.path(ownerLink))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.EINVAL) {
		return "", f.errUnreadable(err)
	}
	return owner, nil
}

func (f Folder) checkOwner() error {
	owner, err := f.readOwner()
	if err == nil && (owner == "" || owner != f.owner) {
		return f.errMissing()
	}
	return err
}

func (f Folder) claim() error {
	switch owner, err := f.readOwner(); {
	case err != nil:
		return err
	case owner == "":
		// Remove would take these files for the sandbox's.
		if entries, _ := os.ReadDir(f.dir); len(entries) > 0 {
			return sdk.Errorf(sdk.CodeDenied, "%s holds files that are no sandbox's; move them", f.dir)
		}
		if err := os.Symlink(f.owner, f.path(ownerLink)); err != nil {
			return errors.Join(fmt.Errorf("recording the sandbox's owner: %w", err), os.Remove(f.dir))
		}
	case owner != f.owner:
		return f.errForeign()
	}
	return nil
}

// whileHeld runs work while no other call, in any process, changes the sandbox.
func (f Folder) whileHeld(ctx context.Context, work func(hold *os.File) error) error {
	hold, err := hostfs.HoldFolder(ctx, f.dir)
	switch _, unopened := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ELOOP):
		return f.errMissing()
	case unopened:
		return f.errUnreadable(err)
	case err != nil:
		return err
	}
	defer hold.Release()
	return work(hold.Dir)
}

func poll(ctx context.Context, done func() (bool, error)) error {
	for ctx.Err() == nil {
		if ok, err := done(); ok || err != nil {
			return err
		}
		time.Sleep(pollInterval)
	}
	return ctx.Err()
}

// removeFiles goes in an order that a later call can carry on with.
func (f Folder) removeFiles() error {
	_ = os.Remove(f.path(lockFile)) // first, which tells readers; if it stays, the loop says so
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if entry.Name() != ownerLink {
			err = errors.Join(err, hostfs.RemoveTree(f.path(entry.Name())))
		}
	}
	if err == nil {
		err = os.RemoveAll(f.dir)
	}
	if err != nil {
		return fmt.Errorf("removing the sandbox's files: %w", err)
	}
	return nil
}
