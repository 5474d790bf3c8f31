// Package early starts the process that package standby hands out. Go
// initialises a package once its imports are ready, so this one, which has only
// the most basic, runs before any library's.
package early

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// Mode is the hidden argument of a process that stands by.
const Mode = "__standby"

// OrdersFD is that process's end of Waiting.Orders.
const OrdersFD = 3

// Process waits for orders, and exits if it gets none. Its Pid is zero if none
// was started.
var Process Waiting

// Waiting is a process that stands by.
type Waiting struct {
	Path   string
	Pid    int
	Orders int // a socket
}

func init() {
	if runtime.NumCPU() > 1 && isBrief(os.Args) {
		Process = start()
	}
}

// isBrief reports whether a command line seems to be one of those that scripts
// and agents call in a loop. A wrong guess costs only time.
func isBrief(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	if len(args) < 2 || strings.HasPrefix(args[1], "__") {
		return false
	}
	return slices.ContainsFunc(args[1:], func(arg string) bool {
		return slices.Contains([]string{"exec", "run", "code", "cp", "fs"}, arg)
	})
}

// start leaves it to the plugin's own start to say what is wrong.
func start() Waiting {
	path, err := os.Executable()
	if err != nil {
		return Waiting{}
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return Waiting{}
	}
	defer null.Close()
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return Waiting{}
	}
	ours, theirs := sockets[0], sockets[1]
	syscall.CloseOnExec(ours)
	syscall.CloseOnExec(theirs)
	defer func() { _ = syscall.Close(theirs) }()
	pid, err := syscall.ForkExec(path, []string{path, Mode}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), OrdersFD: uintptr(theirs)},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		_ = syscall.Close(ours)
		return Waiting{}
	}
	return Waiting{path, pid, ours}
}
