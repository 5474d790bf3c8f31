package localproc

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// x86-64 still has the calls that the *at family replaced.

func olderOpenCalls() []modeCall { return []modeCall{{unix.SYS_OPEN, 2}} }

func olderModeCalls() []modeCall {
	return []modeCall{{unix.SYS_CHMOD, 1}, {unix.SYS_CREAT, 1}, {unix.SYS_MKNOD, 1}}
}
