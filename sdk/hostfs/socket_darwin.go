package hostfs

import (
	"os"
	"path/filepath"
)

// shortAlias returns a short path that leads to dir until it is released.
func shortAlias(dir string) (alias string, release func(), err error) {
	parent, err := os.MkdirTemp("/tmp", "sbx-")
	if err != nil {
		return "", nil, err
	}
	alias, release = filepath.Join(parent, "d"), func() { _ = os.RemoveAll(parent) }
	if err := os.Symlink(dir, alias); err != nil {
		release()
		return "", nil, err
	}
	return alias, release, nil
}
