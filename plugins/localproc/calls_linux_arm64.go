package localproc

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

func olderOpenCalls() []modeCall { return nil }
func olderModeCalls() []modeCall { return nil }
