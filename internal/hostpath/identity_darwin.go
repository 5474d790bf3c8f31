package hostpath

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Identity changes when another file takes a path, and not when the file is
// edited. APFS does not reuse the numbers of inodes.
func Identity(path string) string {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return ""
	}
	return strconv.FormatUint(stat.Ino, 10)
}
