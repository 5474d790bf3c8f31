package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

const (
	// stuckTimeout bounds the wait for a process that is blocked in the kernel. With a
	// stop pending, it runs none of its own code when it returns.
	stuckTimeout = 2 * time.Second

	// repeatPause is the wait before stopping a process again after something resumed it.
	repeatPause = 100 * time.Millisecond

	freezeTimeout = 30 * time.Second
)

// freeze stops processes with SIGSTOP, since cgroups are not available everywhere.
type freeze struct {
	began time.Time
	sent  map[int]*stopped // by pid
	order []*stopped
}

type stopped struct {
	process
	since time.Time
	times int
}

// stopAll stops the sandbox's processes, except those that are already stopped. Call
// resume even after an error.
func (s *supervisor) stopAll(ctx context.Context) (resume func(), err error) {
	f := &freeze{began: time.Now(), sent: map[int]*stopped{}}
	// One search can miss a process that forks and exits meanwhile.
	for quiet := 0; quiet < 2; {
		found, err := findSelected(s.isTop)
		if err != nil {
			return f.resume, err
		}
		switch all, err := f.stop(found); {
		case err != nil:
			return f.resume, err
		case all:
			quiet++
		case time.Since(f.began) > freezeTimeout:
			return f.resume, errors.New("some keep starting others, or resuming each other")
		default:
			if quiet, err = 0, sdk.Sleep(ctx, time.Millisecond); err != nil {
				return f.resume, err
			}
		}
	}
	return f.resume, nil
}

// stop stops one more generation of processes. Parents stop first and resume last, so
// that no shell sees its job as stopped.
func (f *freeze) stop(parentsFirst []process) (all bool, err error) {
	running := map[int]bool{}
	for _, p := range parentsFirst {
		ours := f.sent[p.pid]
		if ours == nil || ours.started != p.started {
			ours = &stopped{process: p, since: f.began}
		}
		// Once one thread has taken the signal, the others must follow.
		pending := slices.Contains(p.pendingStops(), unix.SIGSTOP)
		some, every := p.threadStates()
		stopping := pending || some && ours.times > 0
		if every || stopping && time.Since(ours.since) > stuckTimeout {
			continue
		}
		running[p.pid] = true
		// Between receiving a signal and stopping, a process shows neither state.
		if stopping || running[p.parent] || ours.times > 0 && time.Since(ours.since) < repeatPause {
			continue
		}
		if err := p.signal(unix.SIGSTOP); err != nil {
			return false, fmt.Errorf("stopping process %d: %w", p.pid, err)
		}
		if ours.times, ours.since = ours.times+1, time.Now(); ours.times == 1 {
			f.sent[p.pid], f.order = ours, append(f.order, ours)
		}
	}
	return len(running) == 0, nil
}

// resume preserves any stop that another process has sent meanwhile.
func (f *freeze) resume() {
	for _, p := range slices.Backward(f.order) {
		_, still := p.threadStates()
		pending := p.pendingStops()
		if still && p.times == 1 && slices.Contains(pending, unix.SIGSTOP) {
			continue // our signal was delivered, so the pending one is someone else's
		}
		_ = p.signal(unix.SIGCONT) // stopping it needed the same permission
		for _, number := range pending {
			if number != unix.SIGSTOP {
				_ = p.signal(number)
			}
		}
	}
}

// isTop selects the guest's children and, in a container, what the engine has
// started there. Services' containers have cgroups of their own.
func (s *supervisor) isTop(p process) bool {
	if p.parent != 0 || !s.inContainer || os.Getpid() != 1 {
		return p.parent == os.Getpid()
	}
	own, _ := os.ReadFile("/proc/self/cgroup")
	relays := bytes.Contains(p.read("cmdline"), []byte("\x00"+strings.Join(subcommand.RelayArgs(""), "\x00")))
	return !relays && bytes.Equal(p.read("cgroup"), own)
}

// read gives nothing for a process that is gone.
func (p process) read(file string) []byte {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/" + file)
	return content
}

// threadStates reports whether some thread is stopped, and whether none is running.
func (p process) threadStates() (some, every bool) {
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(p.pid) + "/task")
	every = true
	for _, thread := range threads {
		stat := p.read("task/" + thread.Name() + "/stat")
		state, _, _ := strings.Cut(strings.TrimSpace(string(stat[bytes.LastIndexByte(stat, ')')+1:])), " ")
		some = some || state == "T" || state == "t"
		every = every && slices.Contains([]string{"T", "t", "Z", "X", ""}, state)
	}
	return some, every
}

// pendingStops lists the signals that SIGCONT would discard.
func (p process) pendingStops() []unix.Signal {
	_, rest, _ := strings.Cut(string(p.read("status")), "\nShdPnd:")
	text, _, _ := strings.Cut(rest, "\n")
	mask, _ := strconv.ParseUint(strings.TrimSpace(text), 16, 64)
	return slices.DeleteFunc([]unix.Signal{unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, func(number unix.Signal) bool {
		return mask&(1<<(number-1)) == 0
	})
}

// signal sends nothing if the pid has been reused.
func (p process) signal(number unix.Signal) error {
	if now, ok := readProcess(p.pid); !ok || now.started != p.started {
		return nil
	}
	if err := unix.Kill(p.pid, number); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}
