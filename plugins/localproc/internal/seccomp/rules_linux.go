package seccomp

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

// openCall is a system call that opens a file, and the argument with its path. Its flags and its mode follow.
type openCall struct {
	call uint32
	path int
}

func (o openCall) flags() int { return o.path + 1 }

func openCalls() []openCall { return append(olderOpenCalls(), openCall{unix.SYS_OPENAT, 1}) }

func privilegeRules() []rule {
	rules := slices.Concat(
		// These pass their arguments in memory, which a filter cannot read.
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
	for _, open := range openCalls() {
		rules = append(rules, forbid.when(open.call, hasAny(open.flags(), creates), hasAny(open.flags()+1, setID)))
	}
	return rules
}

// Requests of ioctl that package unix does not name.
const (
	ioctlSetOwner      = 0x8901     // FIOSETOWN
	ioctlSetAttributes = 0x401c5820 // FS_IOC_FSSETXATTR
	ioctlSetVersion    = 0x40087602 // FS_IOC_SETVERSION
)

func hostRules() []rule {
	rules := slices.Concat(
		// io_uring does its work unfiltered, and clone3 can pick a cgroup.
		missing.always(unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_CLONE3),
		forbid.always(
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
			unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
			unix.SYS_SEMGET, unix.SYS_SEMCTL,
			unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_SYSLOG, unix.SYS_SETNS, unix.SYS_FANOTIFY_INIT,
		),
		forbid.always(semaphoreCalls()...),
		unsupported.always(
			unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT, unix.SYS_FILE_SETATTR,
			unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT,
		),
	)
	// These type into a terminal, or change a file that is only open for reading.
	for _, request := range []uint32{
		unix.TIOCSTI, unix.TIOCLINUX,
		unix.FS_IOC_SETFLAGS, unix.FS_IOC_ENABLE_VERITY, unix.FS_IOC_SET_ENCRYPTION_POLICY, ioctlSetAttributes, ioctlSetVersion,
	} {
		rules = append(rules, forbid.when(unix.SYS_IOCTL, is(1, request)))
	}
	return rules
}

// commandRules takes the guest's pid, and the id of its thread that starts commands.
func commandRules(guest, thread uint32, sandbox Sandbox) []rule {
	rules := []rule{
		// A stop finds processes by a mark in RLIMIT_LOCKS, so they may not change it, nor any limit of
		// another process. A call that only reads limits has no new value.
		forbid.when(unix.SYS_SETRLIMIT, is(0, unix.RLIMIT_LOCKS)),
		allow.when(unix.SYS_PRLIMIT64, is(2, 0), is(2, 0).highHalf()),
		forbid.when(unix.SYS_PRLIMIT64, is(1, unix.RLIMIT_LOCKS)),
		forbid.when(unix.SYS_PRLIMIT64, isNot(0, 0)),

		// If the guest died, a command's own listener could answer the calls that are meant for the guest.
		forbid.when(unix.SYS_SECCOMP, is(0, unix.SECCOMP_SET_MODE_FILTER), hasAny(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),

		// The thread that starts commands is in their Landlock domain, so Landlock lets them signal it. A
		// fatal signal to that thread would end the guest.
		forbid.when(unix.SYS_TGKILL, is(0, guest), isNot(2, uint32(unix.SIGURG))), // Go's runtime sends SIGURG between threads
		forbid.when(unix.SYS_RT_TGSIGQUEUEINFO, is(0, guest)),
		forbid.when(unix.SYS_KILL, is(0, -guest)),
		missing.when(unix.SYS_PIDFD_SEND_SIGNAL),
		forbid.when(unix.SYS_FCNTL, is(1, unix.F_SETOWN_EX)),
		forbid.when(unix.SYS_IOCTL, is(1, ioctlSetOwner)),
		forbid.when(unix.SYS_IOCTL, is(1, unix.SIOCSPGRP)),
	}
	for _, id := range []uint32{guest, thread} {
		rules = append(rules,
			forbid.when(unix.SYS_KILL, is(0, id)),
			forbid.when(unix.SYS_TKILL, is(0, id)),
			forbid.when(unix.SYS_RT_SIGQUEUEINFO, is(0, id)),
			forbid.when(unix.SYS_FCNTL, is(1, unix.F_SETOWN), is(2, id)),
		)
	}
	if !sandbox.Scoped {
		const everyProcess = ^uint32(0)
		rules = append(rules, forbid.when(unix.SYS_KILL, is(0, everyProcess)))
	}
	for call := range attributeCalls() {
		rules = append(rules, notify.when(call))
	}
	return slices.Concat(rules, terminalRules(), tempFileRules(), socketRules(sandbox))
}
