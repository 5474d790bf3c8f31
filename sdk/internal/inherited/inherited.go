// Package inherited closes the descriptors that a long-lived process inherited by accident.
package inherited

import (
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Close closes each descriptor above the standard ones that is not
// close-on-exec, as all that Go opens are. They would leak into children, and
// keep the ancestors' pipes and locks alive.
func Close() {
	dir := "/dev/fd"
	if runtime.GOOS == "linux" {
		dir = "/proc/self/fd" // a container may lack the link
	}
	entries, _ := os.ReadDir(dir) // with no listing there is nothing to go by
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || fd <= unix.Stderr {
			continue
		}
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
