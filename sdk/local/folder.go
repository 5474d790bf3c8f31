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

	lockFile   = "lock" // locked by the guest for as long as it lives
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
	hold, err := os.Open(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return f.errMissing()
	}
	if err != nil {
		return f.errUnreadable(err)
	}
	defer hold.Close()
	err = poll(ctx, func() (bool, error) {
		err := syscall.Flock(int(hold.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("waiting for another change of sandbox %s: %w", f.ID, err)
	}
	// Closing is not enough if a child still has the descriptor.
	defer func() { _ = syscall.Flock(int(hold.Fd()), syscall.LOCK_UN) }()

	held, err := hold.Stat()
	if err != nil {
		return f.errUnreadable(err)
	}
	if current, err := os.Stat(f.dir); err != nil || !os.SameFile(held, current) {
		return f.whileHeld(ctx, work) // it was removed meanwhile, and perhaps made again
	}
	return work(hold)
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
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return f.errUnreadable(err)
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if name := entry.Name(); name != ownerLink && root.RemoveAll(name) != nil {
			openUp(root, name)
			err = errors.Join(err, root.RemoveAll(name))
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

// openUp lets their owner into the folders of a tree. The removal that follows
// reports what it could not do.
func openUp(root *os.Root, name string) {
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = root.Chmod(name, 0o700)
	dir, err := root.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		openUp(dir, entry.Name())
	}
}
