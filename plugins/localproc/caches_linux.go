package localproc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func (c cacheStore) mounts(spec boxSpec) ([]mount, error) {
	if len(spec.Caches) == 0 {
		return nil, nil
	}
	actual, _, err := resolve(string(c))
	if err != nil {
		return nil, fmt.Errorf("finding the folder for caches: %w", err)
	}
	var mounts []mount
	for _, cache := range spec.Caches {
		mounts = append(mounts, mount{mountWritable, cacheTarget(cache), cacheStore(actual).path(cache.Key, dataDir)})
	}
	return mounts, nil
}

// chownCache makes a cache writable by sandboxes, if it is new or was restored with another owner.
// The top folder is changed last, so its owner shows that the job was finished.
func chownCache(dir string) error {
	var top unix.Stat_t
	if err := unix.Lstat(dir, &top); err != nil {
		return err
	}
	if !isRoot() {
		if int(top.Uid) == os.Geteuid() {
			return nil
		}
		return unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	id, err := unprivilegedID()
	if err != nil || int(top.Uid) == id && int(top.Gid) == id {
		return err
	}
	tree, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer tree.Close()
	if err := chownContents(tree, id); err != nil {
		return err
	}
	return tree.Lchown(".", id, id)
}

// chownContents tolerates a sandbox that removes files meanwhile.
func chownContents(dir *os.Root, id int) error {
	entries, err := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if err == nil {
			err = chownEntry(dir, entry, id)
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return err
}

func chownEntry(parent *os.Root, entry fs.DirEntry, id int) error {
	if err := parent.Lchown(entry.Name(), id, id); err != nil || !entry.IsDir() {
		return err
	}
	dir, err := parent.OpenRoot(entry.Name())
	if err != nil {
		return err
	}
	defer dir.Close()
	return chownContents(dir, id)
}
