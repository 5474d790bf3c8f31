package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

func semaphoreCalls() []uint32 { return []uint32{unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP} }

// x86-64 still has the calls that the *at family replaced.

func olderOpenCalls() []openCall { return []openCall{{unix.SYS_OPEN, 0}} }

func olderModeCalls() []modeCall {
	return []modeCall{{unix.SYS_CHMOD, 1}, {unix.SYS_CREAT, 1}, {unix.SYS_MKNOD, 1}}
}

func olderAttributeCalls() map[uint32]attributeCall {
	const microseconds = 1000
	return map[uint32]attributeCall{
		unix.SYS_CHMOD:     {fd: none, path: 0, flags: none, change: changeMode, first: 1},
		unix.SYS_CHOWN:     {fd: none, path: 0, flags: none, change: changeOwner, first: 1},
		unix.SYS_LCHOWN:    {fd: none, path: 0, flags: none, change: changeOwner, first: 1, noFollow: true},
		unix.SYS_UTIME:     {fd: none, path: 0, flags: none, change: changeTimes(0), first: 1},
		unix.SYS_UTIMES:    {fd: none, path: 0, flags: none, change: changeTimes(microseconds), first: 1},
		unix.SYS_FUTIMESAT: {fd: 0, path: 1, flags: none, change: changeTimes(microseconds), first: 2},
	}
}
