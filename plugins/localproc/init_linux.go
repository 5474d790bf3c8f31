package localproc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/apparmor"
	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/seccomp"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const initArg = "__localproc-init"

// RunIfRequested never returns if the plugin started the process as one of the
// stages of a sandbox's start.
func RunIfRequested() {
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case initArg:
		finish(runInit())
	case guestArg:
		runGuest()
	case scopeArg:
		finish(startFromScope())
	case profileArg:
		fmt.Print(needsProfile())
		os.Exit(0)
	case idleArg:
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
}

// finish reports a stage's result to its parent, and exits.
func finish(err error) {
	if guest.Report(readyFD, err) != nil {
		fmt.Fprintln(os.Stderr, "sbx: only the localproc plugin can start a sandbox")
		os.Exit(1)
	}
	if err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// runInit sets up the sandbox's confinement, drops all privileges, and executes the guest.
func runInit() error {
	var plan initPlan
	if err := json.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		return err
	}
	runtime.LockOSThread() // credentials are per thread, and exec keeps the caller's
	if err := apparmor.LeaveOnExec(); err != nil {
		return err
	}
	build, executable := plan.build, insideGuest
	if plan.Landlock != nil {
		build, executable = plan.restrict, ownExecutable
	}
	if err := build(); err != nil || plan.Guest == nil {
		return err
	}
	launch, err := json.Marshal(plan.Launch)
	if err == nil {
		err = unix.Exec(executable, []string{"sbx", guestArg}, append(plan.Guest.Environ(), launchVariable+"="+string(launch)))
	}
	return fmt.Errorf("starting the guest: %w", err)
}

func (b *initPlan) restrict() error {
	if err := b.Landlock.enforce(b.OpenNetwork, &b.Launch); err != nil || b.Guest != nil {
		return err
	}
	_, err := b.Launch.Restrictions.apply() // a probe tries what the guest would do next
	return err
}

func (b *initPlan) build() error {
	if os.Getpid() != 1 {
		return errors.New("the init stage is not in namespaces of its own")
	}
	unix.Umask(0o022)
	if err := b.buildRoot(); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(b.Hostname)); err != nil {
		return fmt.Errorf("setting the host name: %w", err)
	}
	if !b.OpenNetwork {
		if err := bringUpLoopback(); err != nil {
			return fmt.Errorf("bringing up loopback: %w", err)
		}
		// The setting belongs to the sandbox's own network namespace. Without it, only ports below 1024 are lost.
		_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	}
	if b.TryNAT {
		if err := subcommand.Intercept(); err != nil {
			return err
		}
	}
	if b.Guest != nil && b.Guest.Reader == nil { // not in a probe, which would mistake a full key quota for missing namespaces
		if err := leaveKeyring(); err != nil {
			return err
		}
	}
	if err := dropPrivileges(insideID); err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	if len(b.Trees) > 0 {
		if err := seccomp.ForbidPrivilegedFiles(); err != nil {
			return err
		}
	}
	if b.Reverts {
		if err := seccomp.ForbidUntrackedWrites(); err != nil {
			return err
		}
	}
	if b.ScopeSockets {
		if err := scopeSockets(); err != nil {
			return fmt.Errorf("blocking the host's abstract sockets: %w", err)
		}
	}
	return nil
}

func bringUpLoopback() error {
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

// dropPrivileges switches the thread to uid, unless that is zero. It keeps one capability, to
// execute a file that only root may run, and the exec drops that too. With no_new_privs, not even
// uid 0 regains any.
func dropPrivileges(uid int) error {
	for capability := uintptr(0); hasCapabilities(unix.CAP_SETPCAP); capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > 0 { // past the kernel's last
			break
		}
		if err != nil {
			return err
		}
	}
	if uid != 0 && os.Geteuid() != uid {
		err := errors.Join(
			unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0),
			unix.Setgroups(nil),
			unix.Setresgid(uid, uid, uid),
			unix.Setresuid(uid, uid, uid),
		)
		if err != nil {
			return err
		}
	}
	var sets [2]unix.CapUserData
	if uid != 0 {
		sets[0] = unix.CapUserData{Effective: 1 << unix.CAP_DAC_OVERRIDE, Permitted: 1 << unix.CAP_DAC_OVERRIDE}
	}
	return errors.Join(
		unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	)
}
