package hostfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// grantOwner gives a folder's owner all permissions, and follows no link.
func grantOwner(parent *os.File, name string) error {
	return unix.Fchmodat(int(parent.Fd()), name, 0o700, unix.AT_SYMLINK_NOFOLLOW)
}
