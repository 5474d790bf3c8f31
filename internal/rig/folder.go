package rig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Not in TMPDIR, which can be too long for a socket's path.
const (
	folderParent  = "/tmp"
	folderPattern = "sbx-rig-*"
)

// A folder holds one rig's files. It is locked for as long as that rig lives.
type folder struct {
	path string
	lock *os.File
}

func newFolder() (folder, error) {
	removeAbandoned()
	path, err := os.MkdirTemp(folderParent, folderPattern)
	if err != nil {
		return folder{}, err
	}
	held, err := lock(context.Background(), path)
	if err != nil {
		return folder{}, errors.Join(err, os.Remove(path))
	}
	// Tests that drop root must still be able to record a skip.
	skips := manifest{Dir: path}.skipsFile()
	return folder{path, held}, errors.Join(os.WriteFile(skips, nil, 0o600), os.Chmod(skips, 0o622), os.Chmod(path, 0o711))
}

// removeAbandoned cleans up after this user's rigs that were killed.
func removeAbandoned() {
	// A rig makes its list of skips only once it holds its lock.
	lists, _ := filepath.Glob(manifest{Dir: filepath.Join(folderParent, folderPattern)}.skipsFile())
	for _, list := range lists {
		path := filepath.Dir(list)
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFDIR || int(stat.Uid) != os.Geteuid() {
			continue
		}
		if held, err := tryLock(path); err == nil {
			_ = folder{path, held}.remove() // The next rig tries again.
		}
	}
}

func (f folder) remove() error {
	defer f.lock.Close()
	// The folder goes last, since it is how the next rig finds what is left.
	if err := removeCgroups(filepath.Base(f.path)); err != nil {
		return fmt.Errorf("cleaning up: %w", err)
	}
	return os.RemoveAll(f.path)
}

// removeCgroups removes a top-level cgroup and its children, from every hierarchy.
func removeCgroups(name string) error {
	roots, _ := filepath.Glob("/sys/fs/cgroup/*/" + name)
	var groups []string
	for _, root := range append(roots, "/sys/fs/cgroup/"+name) {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return nil
		})
	}
	for _, group := range slices.Backward(groups) {
		// A hierarchy that has several names is listed several times.
		if err := os.Remove(group); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// lock waits for a folder's lock, which lasts until the result is closed.
func lock(ctx context.Context, path string) (*os.File, error) {
	for {
		held, err := tryLock(path)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return held, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}

func tryLock(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return file, nil
}
