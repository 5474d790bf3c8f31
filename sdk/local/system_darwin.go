package local

import (
	"os/exec"

	"golang.org/x/sys/unix"
)

// machineID is not the host's name, which on a Mac changes with the network.
func machineID() string {
	if id, _ := unix.Sysctl("kern.hostuuid"); id != "" {
		return id
	}
	// The user's temp folder is named after their account's UUID.
	folder, _ := exec.Command("/usr/bin/getconf", "DARWIN_USER_DIR").Output()
	return string(folder)
}
