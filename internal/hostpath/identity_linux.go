package hostpath

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Identity changes when another file takes a path, and not when the file is
// edited. An inode's number alone would not do, since those are reused.
func Identity(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%d@%d.%d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
}
