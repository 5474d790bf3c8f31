package localproc

import (
	"slices"

	"golang.org/x/sys/unix"
)

const setID = unix.S_ISUID | unix.S_ISGID

// modeCall is a system call that sets a file's mode, and the argument with it.
type modeCall struct {
	call     uint32
	argument int
}

// privilegeRules keep a sandbox from making a file that runs with its owner's
// rights or with capabilities, where that owner is somebody else on the host.
func privilegeRules() []rule {
	rules := slices.Concat(
		// These keep their arguments in memory, where a filter cannot look.
		missing.always(unix.SYS_OPENAT2, unix.SYS_CLONE3, unix.SYS_IO_URING_SETUP),
		// In a user namespace of its own, a process may give files capabilities.
		[]rule{
			forbid.when(unix.SYS_UNSHARE, hasAny(0, unix.CLONE_NEWUSER)),
			forbid.when(unix.SYS_CLONE, hasAny(0, unix.CLONE_NEWUSER)),
		},
	)
	calls := []modeCall{{unix.SYS_FCHMOD, 1}, {unix.SYS_FCHMODAT, 2}, {unix.SYS_FCHMODAT2, 2}, {unix.SYS_MKNODAT, 2}}
	for _, c := range append(calls, olderModeCalls()...) {
		rules = append(rules, forbid.when(c.call, hasAny(c.argument, setID)))
	}
	// An open reads its mode only if the flags before it make a file.
	const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	for _, c := range append(olderOpenCalls(), modeCall{unix.SYS_OPENAT, 3}) {
		rules = append(rules, forbid.when(c.call, hasAny(c.argument-1, creates), hasAny(c.argument, setID)))
	}
	return rules
}
