package treecopy

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// openSource takes an O_PATH descriptor before it checks the entry's type, so the entry cannot be
// swapped for a link, a FIFO or a device before it is opened.
func openSource(dir int, name string) (s source, err error) {
	pinned, err := openAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return s, err
	}
	defer closeFD(pinned)
	if err := unix.Fstat(pinned, &s.stat); err != nil {
		return s, err
	}
	switch s.kind() {
	case unix.S_IFLNK:
		s.target, err = readLink(pinned, "")
	case unix.S_IFDIR, unix.S_IFREG:
		path := "/proc/self/fd/" + strconv.Itoa(pinned)
		s.unlocked = s.locksOwnerOut() && unix.Chmod(path, s.mode()|s.toRead()) == nil
		if s.fd, err = openAt(unix.AT_FDCWD, path, unix.O_RDONLY); err == nil {
			s.file = os.NewFile(uintptr(s.fd), "source")
		} else if hasVanished(err) { // an open descriptor cannot vanish, so /proc is missing
			err = errNoProc
		}
	}
	return s, err
}

var errNoProc = errors.New("/proc is not mounted")

// cloneFile makes a file that shares its blocks with from until either changes.
func cloneFile(from, dir int, name string) error {
	to, err := createFile(dir, name)
	if err != nil {
		return err
	}
	defer closeFD(to)
	if err = unix.IoctlFileClone(to, from); err != nil {
		_ = unix.Unlinkat(dir, name, 0) // or else the plain copy fails
	}
	return err
}

// TracksChanges reports whether the file system of dir updates a file's change time at every write,
// one through a mapping included. tmpfs does not, and network file systems do so late.
func TracksChanges(dir string) bool {
	var found unix.Statfs_t
	return unix.Statfs(dir, &found) == nil &&
		slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, uint32(found.Type))
}

// hasExtras reports whether a folder has attributes that a copy lacks, and that its owner can set.
func hasExtras(dir int) bool {
	const layout = 0x1000 | 0x80000 | 0x10000000 // FS_INDEX_FL, FS_EXTENT_FL and FS_INLINE_DATA_FL, which ext4 sets itself
	if flags, err := unix.IoctlGetUint32(dir, unix.FS_IOC_GETFLAGS); err == nil && flags&^layout != 0 {
		return true
	}
	names := make([]byte, 256)
	n, err := unix.Flistxattr(dir, names)
	if err != nil {
		return !errors.Is(err, errors.ErrUnsupported)
	}
	return slices.ContainsFunc(strings.Split(string(names[:n]), "\x00"), func(name string) bool { return name != "" && name != "security.selinux" })
}
