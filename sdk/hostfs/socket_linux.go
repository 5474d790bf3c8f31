package hostfs

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// shortAlias returns a short path that leads to dir until it is released.
func shortAlias(dir string) (alias string, release func(), err error) {
	// The alias keeps the folder's name if it fits, since the kernel's list of sockets
	// may be the only way left to identify a sandbox whose folder was deleted.
	const longestName = 48
	parent, name := filepath.Split(dir)
	if parent == "" || len(name) > longestName {
		parent, name = dir, ""
	}
	file, err := os.OpenFile(parent, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", file.Fd(), name), func() { _ = file.Close() }, nil
}
