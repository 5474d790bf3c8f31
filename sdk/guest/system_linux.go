package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// growPipe does nothing to a terminal, or beyond the user's allowance.
func growPipe(fd, size int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) }

// queued is how many bytes a pipe holds.
func queued(fd int) int {
	count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // zero, if it is no pipe
	return int(count)
}

// isKernelFile reports whether a file is in /proc, /sys or a cgroup, wherever that is mounted.
func isKernelFile(file *os.File) bool {
	var system unix.Statfs_t
	_ = unix.Fstatfs(int(file.Fd()), &system) // those always answer
	switch system.Type {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC:
		return true
	default:
		return false
	}
}

// openWithoutLinks opens a folder whose absolute path has no link.
func openWithoutLinks(dir string) (*os.File, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or a filter
		fd, err = unix.Open("/", flags, 0)
		for elements := splitPath(dir); err == nil && len(elements) > 0; elements = elements[1:] {
			parent := fd
			fd, err = unix.Openat(parent, elements[0], flags, 0)
			_ = unix.Close(parent)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir), nil
}
