// Package seccomp has localproc's system call filters. Each applies, permanently,
// to the calling thread and all that it starts. The seccomp libraries either need
// cgo or filter the whole process, so the filters are assembled here.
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

// Host describes a sandbox that has no namespaces.
type Host struct {
	OpenNetwork bool
	UnixSockets bool // allowed, because Landlock confines them
	Root        bool // sbx runs as root, so [ForbidPrivilegedFiles] applies too
}

// IsolateFromHost forbids what namespaces would hide and Landlock does not cover.
func IsolateFromHost(host Host) error {
	rules := hostRules(host)
	if host.Root {
		rules = append(privilegeRules(), rules...)
	}
	_, err := install(rules, 0)
	return err
}

// ProtectGuest is for the guest's thread that starts commands. It keeps them from
// signalling the guest, and returns the listener to give to [ServeAttributes].
// Scoped says that Landlock confines signals.
func ProtectGuest(scoped bool) (listener int, err error) {
	rules := commandRules(uint32(os.Getpid()), uint32(unix.Gettid()), scoped)
	return install(rules, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
}
