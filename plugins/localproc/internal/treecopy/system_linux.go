package treecopy

import (
	"errors"
	"os"
	"strconv"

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
