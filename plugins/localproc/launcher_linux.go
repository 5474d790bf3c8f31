package localproc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/seccomp"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const (
	guestArg       = "__localproc-guest"
	launchVariable = "SBX_LOCALPROC_LAUNCH"
)

// launchConfig says how a confined guest starts commands.
type launchConfig struct {
	Cgroups      []int                  // descriptors of the cgroup.procs files that they join
	Events       map[sdk.Capability]int // descriptors of the files that count a limit's events
	Restrictions *commandRestrictions
}

// commandRestrictions protect a guest that has no PID namespace from its commands.
type commandRestrictions struct {
	seccomp.Sandbox
	Ruleset int // a descriptor
}

// apply restricts the calling thread, and returns the listener for seccomp.Serve.
func (s commandRestrictions) apply() (int, error) {
	if err := restrictThread(s.Ruleset); err != nil {
		return -1, err
	}
	return seccomp.RestrictCommands(s.Sandbox)
}

// launcher starts every command from one thread. That thread traces them, and they inherit its restrictions.
type launcher struct {
	launchConfig
	work chan func()
}

// runGuest never returns.
func runGuest() {
	hooks, err := startLauncher()
	if err != nil {
		finish(err)
	}
	fmt.Fprintln(os.Stderr, "sbx guest:", guest.Run(hooks))
	os.Exit(1)
}

func startLauncher() (guest.Hooks, error) {
	l := launcher{work: make(chan func())}
	if err := json.Unmarshal([]byte(os.Getenv(launchVariable)), &l.launchConfig); err != nil {
		return guest.Hooks{}, err
	}
	hooks := guest.Hooks{ForkExec: l.forkExec, LimitEvents: map[sdk.Capability]*os.File{}}
	for _, fd := range l.Cgroups {
		unix.CloseOnExec(fd)
	}
	for which, fd := range l.Events {
		unix.CloseOnExec(fd)
		hooks.LimitEvents[which] = os.NewFile(uintptr(fd), string(which))
	}
	if l.Restrictions != nil {
		hooks.Writable = l.Restrictions.Writable
	}
	go l.serve()
	return hooks, l.do(l.prepare)
}

func (l launcher) serve() {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() { // not the main thread, whose restrictions the kernel applies to the whole process
		go l.serve()
		select {}
	}
	for work := range l.work {
		work()
	}
}

func (l launcher) prepare() error {
	// Commands inherit the mask.
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil || l.Restrictions == nil {
		return err
	}
	listener, err := l.Restrictions.apply()
	if err == nil {
		go seccomp.Serve(listener, l.Restrictions.Sandbox)
	}
	return err
}

func (l launcher) do(work func() error) error {
	result := make(chan error)
	l.work <- func() { result <- work() }
	return <-result
}

func (l launcher) forkExec(program string, argv []string, attr *syscall.ProcAttr) (pid int, err error) {
	err = l.do(func() error {
		attr.Sys.Ptrace = len(l.Cgroups) > 0
		if pid, err = syscall.ForkExec(program, argv, attr); err != nil || !attr.Sys.Ptrace {
			return err
		}
		return l.joinCgroups(pid)
	})
	return pid, err
}

// joinCgroups moves a command into the cgroups while ptrace has it stopped before its first
// instruction. Unlike forking from inside the cgroups, this works the same in v1 and v2, never
// puts a thread of the guest there, and works when the pids limit is reached.
func (l launcher) joinCgroups(pid int) error {
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, &unix.Siginfo{}, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	for _, fd := range l.Cgroups {
		if err == nil {
			_, err = unix.Write(fd, []byte(strconv.Itoa(pid)))
		}
	}
	if err == nil {
		err = unix.PtraceDetach(pid)
	}
	if err == nil {
		return nil
	}
	_ = unix.Kill(pid, unix.SIGKILL)                                    // it has not been reaped, so the pid is still its own
	return fmt.Errorf("putting it under the sandbox's limits: %v", err) //nolint:errorlint // the guest would mistake a wrapped errno for exec's
}
