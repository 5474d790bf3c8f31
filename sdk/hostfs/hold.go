// Package hostfs is for a plugin that keeps files on sbx's machine, where any
// number of its processes may act at once, and any may be killed halfway.
//
// It is unstable: it serves sbx and its built-in plugins, and may change in any release.
package hostfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A Hold is a lock on a folder itself, so there is no lock file to clean up. The kernel
// releases it once its holder, and any child that inherited Dir, has exited.
type Hold struct {
	Dir *os.File
}

// HoldFolder takes an exclusive lock on a folder. A folder that is missing, or is
// removed meanwhile, is [fs.ErrNotExist]. A link is refused, unless the path ends in
// "/.". It tries once even if ctx has ended.
func HoldFolder(ctx context.Context, path string) (Hold, error) { return hold(ctx, path, unix.LOCK_EX) }

// ShareFolder is [HoldFolder] with a shared lock.
func ShareFolder(ctx context.Context, path string) (Hold, error) {
	return hold(ctx, path, unix.LOCK_SH)
}

// MakeAndHold is [HoldFolder], but first creates the folder, with mode 0700, if needed.
func MakeAndHold(ctx context.Context, path string) (Hold, error) {
	for {
		if err := os.MkdirAll(path, 0o700); err != nil {
			// MkdirAll also fails if the last holder removes the folder under it, and
			// the next may have made it again by now.
			now, gone := os.Lstat(path)
			if raced := errors.Is(gone, fs.ErrNotExist) || gone == nil && now.IsDir(); !raced || !errors.Is(err, fs.ErrExist) {
				return Hold{}, err
			}
		}
		if held, err := HoldFolder(ctx, path); !errors.Is(err, fs.ErrNotExist) {
			return held, err
		}
	}
}

func hold(ctx context.Context, path string, kind int) (Hold, error) {
	for {
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			return Hold{}, err
		}
		if err := lock(ctx, dir, kind); err != nil {
			return Hold{}, fmt.Errorf("waiting for the lock on %s: %w", path, err)
		}
		if held := (Hold{dir}); held.isCurrent() {
			return held, nil
		}
		_ = dir.Close()
	}
}

// lock closes the file if it fails.
func lock(ctx context.Context, file *os.File, kind int) error {
	if unix.Flock(int(file.Fd()), kind|unix.LOCK_NB) == nil {
		return nil
	}
	locked := make(chan error)
	go func() { // a wait for a lock cannot be cancelled
		err := error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			err = unix.Flock(int(file.Fd()), kind)
		}
		if err != nil {
			_ = file.Close()
		}
		select {
		case locked <- err:
		case <-ctx.Done():
			Hold{file}.Release()
		}
	}()
	select {
	case err := <-locked:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isCurrent reports whether the path still leads to the folder that is locked.
func (h Hold) isCurrent() bool {
	locked, lockedErr := h.Dir.Stat()
	named, namedErr := os.Lstat(h.Dir.Name())
	return lockedErr == nil && namedErr == nil && os.SameFile(locked, named)
}

// Release unlocks the folder.
func (h Hold) Release() {
	// Closing is not enough while a child has a copy of the descriptor.
	_ = unix.Flock(int(h.Dir.Fd()), unix.LOCK_UN)
	_ = h.Dir.Close()
}

// ReleaseAndTidy releases an exclusive lock, and first removes the folder if it is empty.
func (h Hold) ReleaseAndTidy() {
	if h.isCurrent() { // if it was removed, the path may now be another holder's folder
		_ = unix.Rmdir(h.Dir.Name())
	}
	h.Release()
}

// LockHolder returns the process that has an fcntl lock on a file, as a guest has on its
// LockFD. A missing file is not locked. The pid is not positive if the holder is in
// another PID namespace.
func LockHolder(path string) (pid int, held bool, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return 0, false, nil
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err == nil {
		err = errors.Join(unix.FcntlFlock(uintptr(fd), unix.F_GETLK, &lock), unix.Close(fd))
	}
	if err != nil {
		return 0, false, fmt.Errorf("testing the lock on %s: %w", path, err)
	}
	return int(lock.Pid), lock.Type != unix.F_UNLCK, nil
}
