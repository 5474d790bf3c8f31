package hostfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// openUp gives a folder's owner all rights, and follows no link.
func openUp(parent *os.File, name string) error {
	return unix.Fchmodat(int(parent.Fd()), name, 0o700, unix.AT_SYMLINK_NOFOLLOW)
}
