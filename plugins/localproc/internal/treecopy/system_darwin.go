package treecopy

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// openSource has no O_PATH on macOS. It opens the entry without following a link or waiting for a
// FIFO, and then checks that it is still the same file.
func openSource(dir int, name string) (s source, err error) {
	if err := unix.Fstatat(dir, name, &s.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return s, err
	}
	switch s.kind() {
	case unix.S_IFLNK:
		s.target, err = readLink(dir, name)
	case unix.S_IFDIR, unix.S_IFREG:
		s.unlocked = s.locksOwnerOut() && unix.Fchmodat(dir, name, s.mode()|s.toRead(), unix.AT_SYMLINK_NOFOLLOW) == nil
		if s.fd, err = openAt(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY); err != nil {
			break
		}
		var opened unix.Stat_t
		if unix.Fstat(s.fd, &opened) != nil || opened.Ino != s.stat.Ino {
			closeFD(s.fd)
			return s, unix.ENOENT
		}
		s.file = os.NewFile(uintptr(s.fd), "source")
	}
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EINVAL) { // it became a link, or stopped being one
		err = unix.ENOENT
	}
	return s, err
}

// cloneFile makes a file that shares its blocks with from until either changes.
func cloneFile(from, dir int, name string) error {
	return unix.Fclonefileat(from, dir, name, unix.CLONE_NOOWNERCOPY)
}

// TracksChanges is false on macOS, where it has not been tested.
func TracksChanges(string) bool { return false }

func hasExtras(int) bool { return true }
