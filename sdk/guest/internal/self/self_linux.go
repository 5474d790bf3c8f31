package self

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LastSignal is the highest signal number.
const LastSignal = 64

// BecomeSubreaper makes the process the parent of the sandbox's orphans, and hides
// its memory and descriptors from commands of the same user.
func BecomeSubreaper() error {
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
