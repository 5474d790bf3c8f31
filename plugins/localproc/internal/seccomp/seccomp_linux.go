// Package seccomp has localproc's system call filters, and answers the calls that they pass to
// the guest. Each filter applies, permanently, to the calling thread and all that it starts. The
// seccomp libraries either need cgo or filter the whole process, so the filters are assembled here.
package seccomp

import (
	"os"

	"golang.org/x/sys/unix"
)

// ForbidPrivilegedFiles prevents creating a setuid or setgid file, or one with
// capabilities. It is for a sandbox whose files belong to another user on the host.
func ForbidPrivilegedFiles() error {
	_, err := install(privilegeRules(), 0)
	return err
}

// ForbidUntrackedWrites makes the ioctls fail that exchange two files' blocks, which only defragmenters use.
// They give a file other contents and leave its change time. Programs for other architectures still run.
func ForbidUntrackedWrites() error {
	const (
		ioctl32, ioctlX32 = 54, 1<<30 | 514 // on x86 and Arm; natively 54 is setsockopt, which has no such argument

		// Without their size and direction, which depend on the architecture.
		ext4MoveExtents, xfsSwapExtents = 'f'<<8 | 15, 'X'<<8 | 109
	)
	var rules []rule
	for _, call := range []uint32{unix.SYS_IOCTL, ioctl32, ioctlX32} {
		for _, request := range []uint32{ext4MoveExtents, xfsSwapExtents} {
			rules = append(rules, unsupported.when(call, is(1, request).masked(0xffff)))
		}
	}
	_, err := installProgram(assemble(rules), unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW)
	return err
}

// IsolateFromHost forbids what namespaces would hide and Landlock does not cover, but for sockets,
// which [RestrictCommands] decides. Under root, [ForbidPrivilegedFiles] applies too.
func IsolateFromHost(root bool) error {
	rules := hostRules()
	if root {
		rules = append(privilegeRules(), rules...)
	}
	_, err := install(rules, 0)
	return err
}

// Sandbox describes a sandbox that has no namespaces.
type Sandbox struct {
	Writable    []string
	Temp        string // its TMPDIR
	OpenNetwork bool
	Scoped      bool // Landlock confines signals
	UnixSockets bool // Landlock confines Unix sockets
}

// RestrictCommands is for the guest's thread that starts commands. It keeps them from
// signalling the guest and from the host's sockets, and returns the listener to give to [Serve].
func RestrictCommands(sandbox Sandbox) (listener int, err error) {
	rules := commandRules(uint32(os.Getpid()), uint32(unix.Gettid()), sandbox)
	return install(rules, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
}
