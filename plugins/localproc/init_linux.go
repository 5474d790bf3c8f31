package localproc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const initWord = "__localproc-init"

// RunIfRequested never returns if the plugin started the process as one of the
// stages of a sandbox's start.
func RunIfRequested() {
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case initWord:
		runInit()
	case idleWord:
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
}

// runInit builds the sandbox's world, gives up every privilege, and replaces
// itself with the guest.
func runInit() {
	var plan blueprint
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil || os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "sbx: only the localproc plugin can start a sandbox's init stage")
		os.Exit(1)
	}
	runtime.LockOSThread() // credentials are per thread, and exec keeps the caller's
	err := plan.build()
	if err == nil && plan.Guest != nil {
		err = unix.Exec(insideGuest, append([]string{"sbx"}, plan.Guest.Args()...), plan.Guest.Environ())
		err = fmt.Errorf("starting the guest: %w", err)
	}
	if guest.Report(readyFD, err) != nil || err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

func (b blueprint) build() error {
	unix.Umask(0o022)
	if err := b.buildRoot(); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(b.Hostname)); err != nil {
		return fmt.Errorf("setting the host name: %w", err)
	}
	if !b.OpenNetwork {
		if err := raiseLoopback(); err != nil {
			return fmt.Errorf("bringing up loopback: %w", err)
		}
	}
	if err := leaveKeyring(); err != nil {
		return err
	}
	if err := dropPrivileges(); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	if len(b.Trees) > 0 {
		if _, err := filterCalls(privilegeRules(), 0); err != nil {
			return err
		}
	}
	// Abstract sockets belong to the network namespace, which is the host's here.
	if b.OpenNetwork && canScopeSockets() {
		if err := scopeSockets(); err != nil {
			return fmt.Errorf("shutting off the host's abstract sockets: %w", err)
		}
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// leaveKeyring swaps the user's session keyring, which no namespace hides, for
// an empty one.
func leaveKeyring() error {
	switch _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); {
	case err == nil, errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM): // commands cannot use keys either
		return nil
	case errors.Is(err, unix.EDQUOT):
		return errors.New("each running sandbox takes one of your kernel keys, and none is left; stop some, or raise the sysctl kernel.keys.maxkeys")
	default:
		return fmt.Errorf("joining a new keyring: %w", err)
	}
}

// dropPrivileges leaves the thread one capability, to start an executable that
// only root may run. With empty bounding, inheritable and ambient sets and a
// uid that is not 0, exec takes that one away too.
func dropPrivileges() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > 0 { // past the kernel's last
			break
		}
		if err != nil {
			return err
		}
	}
	if os.Geteuid() != insideID {
		err := errors.Join(
			unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0),
			unix.Setgroups(nil),
			unix.Setresgid(insideID, insideID, insideID),
			unix.Setresuid(insideID, insideID, insideID),
		)
		if err != nil {
			return err
		}
	}
	sets := [2]unix.CapUserData{{Effective: 1 << unix.CAP_DAC_OVERRIDE, Permitted: 1 << unix.CAP_DAC_OVERRIDE}}
	return errors.Join(
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}

func canScopeSockets() bool {
	const firstScopingABI = 6
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && abi >= firstScopingABI
}

func scopeSockets() error {
	attr := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer func() { _ = unix.Close(int(ruleset)) }()
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
