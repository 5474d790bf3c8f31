package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveTree is [os.RemoveAll], but also removes folders that their owner may not
// read or write, as a sandbox may leave them.
func RemoveTree(path string) error {
	err := os.RemoveAll(path)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	openUp(parent, filepath.Base(path))
	return os.RemoveAll(path)
}

// openUp does what it can: the removal that follows reports the rest.
func openUp(parent *os.Root, name string) {
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return
	}
	_ = parent.Chmod(name, 0o700)
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			openUp(dir, entry.Name())
		}
	}
}
