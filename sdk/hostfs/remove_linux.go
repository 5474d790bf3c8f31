package hostfs

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// grantOwner gives a folder's owner all permissions, and follows no link. Before Linux
// 6.6, fchmodat cannot promise that.
func grantOwner(parent *os.File, name string) error {
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o700)
}
