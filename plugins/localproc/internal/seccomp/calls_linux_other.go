//go:build linux && !amd64 && !arm64

package seccomp

// auditArch is zero where system calls cannot be filtered.
const auditArch = 0

func semaphoreCalls() []uint32                      { return nil }
func olderOpenCalls() []openCall                    { return nil }
func olderModeCalls() []modeCall                    { return nil }
func olderAttributeCalls() map[uint32]attributeCall { return nil }
