// Package self is how the guest and its subcommands set up their own process.
package self

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const (
	// ModeArg is the first argument of the guest and of each subcommand.
	ModeArg = "__guest"

	// ConfigVariable holds the guest's configuration, as JSON.
	ConfigVariable = "SBX_GUEST_CONFIG"

	// Executable is this program, even if its file has since been replaced.
	Executable = "/proc/self/exe"
)

// Argv is for starting Executable with args. If a dynamic loader was asked to run this program,
// Executable is that loader, and needs its own arguments again, which os.Args lacks.
func Argv(args ...string) []string {
	line, _ := os.ReadFile("/proc/self/cmdline") // without /proc there is no Executable either
	given := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	forLoader := max(0, len(given)-len(os.Args))
	return slices.Concat([]string{"sbx"}, given[1:1+forLoader], args)
}

// ReserveThreads starts threads until the process has total of them. The Go runtime
// never ends idle threads.
func ReserveThreads(total int) {
	release := make(chan struct{})
	var held sync.WaitGroup
	for range total {
		if threads, _ := os.ReadDir("/proc/self/task"); len(threads) >= total {
			break
		}
		locked := make(chan struct{})
		held.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(locked)
			<-release
		})
		<-locked
	}
	close(release)
	held.Wait()
}

// ForkWithHighOOMScore starts a process that the OOM killer will pick before the guest.
// A child inherits its parent's score, so the guest raises its own during the fork, to a
// value still below that of earlier commands. Where scores cannot be set, the OOM killer
// picks by size.
func ForkWithHighOOMScore(program string, argv []string, attr *syscall.ProcAttr) (int, error) {
	const own = "/proc/self/oom_score_adj"
	if usual, err := os.ReadFile(own); err == nil {
		_ = os.WriteFile(own, []byte("500"), 0)
		defer func() { _ = os.WriteFile(own, usual, 0) }()
	}
	pid, err := syscall.ForkExec(program, argv, attr)
	if err == nil {
		_ = os.WriteFile("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", []byte("1000"), 0)
	}
	return pid, err
}
