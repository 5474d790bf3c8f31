package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

func semaphoreCalls() []uint32 { return []uint32{unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP} }

func olderOpenCalls() []openCall                    { return nil }
func olderModeCalls() []modeCall                    { return nil }
func olderAttributeCalls() map[uint32]attributeCall { return nil }
