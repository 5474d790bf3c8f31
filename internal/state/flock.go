package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// fileLocks is a folder of files that the kernel locks.
type fileLocks string

func locksIn(home string) fileLocks { return fileLocks(filepath.Join(home, "locks")) }

func (dir fileLocks) try(_ context.Context, key [sha256.Size]byte, shared bool, note string) (release func(), holder string, err error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return nil, "", err
	}
	path := filepath.Join(string(dir), hex.EncodeToString(key[:16]))
	file, err := flock(path, shared)
	if file == nil {
		theirs, _ := os.ReadFile(path) // it may have been released just now
		return nil, string(theirs), err
	}
	// The note is optional: a full disk must not stop a destroy.
	_ = file.Truncate(0)
	_, _ = file.WriteString(note)
	return func() { removeIfAlone(file) }, "", nil
}

// removeIfAlone releases a lock. The last holder removes its file, or one would
// stay for every instance there ever was.
func removeIfAlone(file *os.File) {
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil && isCurrent(file) {
		_ = os.Remove(file.Name())
	}
	_ = file.Close()
}

// sweep removes the files of holders that were killed.
func (dir fileLocks) sweep() {
	entries, _ := os.ReadDir(string(dir)) // stale files are harmless
	for _, entry := range entries {
		if file, err := os.Open(filepath.Join(string(dir), entry.Name())); err == nil {
			removeIfAlone(file)
		}
	}
}

// flock returns nil, and no error, when the lock is not free.
func flock(path string, shared bool) (*os.File, error) {
	how := syscall.LOCK_EX
	if shared {
		how = syscall.LOCK_SH
	}
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB)
		if err == nil && isCurrent(file) {
			return file, nil
		}
		_ = file.Close()
		switch {
		case errors.Is(err, syscall.EWOULDBLOCK):
			return nil, nil
		case err != nil:
			return nil, err
		}
	}
}

// isCurrent reports whether nobody has removed the file since it was opened.
func isCurrent(file *os.File) bool {
	opened, openErr := file.Stat()
	named, nameErr := os.Stat(file.Name())
	return openErr == nil && nameErr == nil && os.SameFile(opened, named)
}
