package local

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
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

// machineID is not the host's name, which on a Mac changes with the network.
func machineID() string {
	if id, _ := unix.Sysctl("kern.hostuuid"); id != "" {
		return id
	}
	// The user's temp folder is named after their account's UUID.
	folder, _ := exec.Command("/usr/bin/getconf", "DARWIN_USER_DIR").Output()
	return string(folder)
}
