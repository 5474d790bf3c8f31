package treecopy

import (
	"os"

	"golang.org/x/sys/unix"
)

// source is an entry as it was found. Only a folder or a regular file is open.
type source struct {
	stat   unix.Stat_t
	target string // of a link

	file *os.File
	fd   int

	// unlocked says that its mode denied its owner access, and has been relaxed until close.
	unlocked bool
}

// Both widen what is 16 bits on macOS.
func (s source) kind() uint32 { return widen(s.stat.Mode) & unix.S_IFMT }
func (s source) mode() uint32 { return widen(s.stat.Mode) & 0o7777 }

func widen[N uint16 | uint32](n N) uint32 { return uint32(n) }

// toRead is the permissions that its owner needs to copy it.
func (s source) toRead() uint32 {
	if s.kind() == unix.S_IFDIR {
		return 0o500
	}
	return 0o400
}

func (s source) locksOwnerOut() bool {
	return s.mode()&s.toRead() != s.toRead() && int(s.stat.Uid) == os.Geteuid()
}

func (s source) close() {
	if s.file == nil {
		return
	}
	if s.unlocked {
		_ = unix.Fchmod(s.fd, s.mode())
	}
	_ = s.file.Close()
}

func readLink(dir int, name string) (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, target)
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}

// openUnchanging is openSource for an entry that nothing can swap for another.
func openUnchanging(dir int, name string) (s source, err error) {
	if err := unix.Fstatat(dir, name, &s.stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return s, err
	}
	if s.locksOwnerOut() {
		return openSource(dir, name)
	}
	switch s.kind() {
	case unix.S_IFLNK:
		s.target, err = readLink(dir, name)
	case unix.S_IFDIR, unix.S_IFREG:
		if s.fd, err = openAt(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW); err == nil {
			s.file = os.NewFile(uintptr(s.fd), "source")
		}
	}
	return s, err
}
