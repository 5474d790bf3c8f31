package guest

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const lastSignal = 64

// adoptRole makes the process the parent of the sandbox's orphans, and hides
// its memory and descriptors from commands of the same user.
func adoptRole() error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("protecting the guest's memory: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	restoreLibcSignals()
	return nil
}

// restoreLibcSignals stops ignoring the signals that C libraries reserve. Go
// leaves them as it found them, and posix_spawn, as in make, leaves them ignored.
func restoreLibcSignals() {
	type sigaction struct {
		handler uintptr
		_       [4]uint64
	}
	const ignored, maskSize = 1, 8
	for number := uintptr(32); number <= 34; number++ {
		var current, standard sigaction
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, 0, uintptr(unsafe.Pointer(&current)), maskSize, 0, 0)
		if errno == 0 && current.handler == ignored {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&standard)), 0, maskSize, 0, 0)
		}
	}
}

// assumeFileRights changes the calling thread alone.
func assumeFileRights(user account) error {
	if err := unix.Setgroups(user.groups); err != nil {
		return fmt.Errorf("taking the groups of uid %d: %w", user.uid, err)
	}
	// These calls report no failure, but each returns the value before it.
	_ = unix.Setfsgid(user.gid)
	_ = unix.Setfsuid(user.uid)
	gid, _ := unix.SetfsgidRetGid(user.gid)
	uid, _ := unix.SetfsuidRetUid(user.uid)
	if uid != user.uid || gid != user.gid {
		return fmt.Errorf("the guest may not act as %d:%d; it needs CAP_SETUID and CAP_SETGID", user.uid, user.gid)
	}
	return nil
}

// growPipe does nothing to a terminal, or beyond the user's allowance.
func growPipe(fd, size int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) }

// queued is how many bytes a pipe holds.
func queued(fd int) int {
	count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ) // zero, if it is no pipe
	return int(count)
}

func changeTime(stat *syscall.Stat_t) time.Time { return time.Unix(stat.Ctim.Unix()) }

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
