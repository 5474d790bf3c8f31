package guest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// A tag marks a process as part of a command. It is kept as the soft
// RLIMIT_LOCKS, which the kernel has not enforced since 2.4 but passes on
// through fork, setsid and exec. That follows a daemon with no helper process
// and no cgroup. The high bits stand for the sandbox and the low ones for the
// command, with zero for the guest.
type tag uint64

const commandMask tag = 1<<26 - 1

// killTimeout bounds the wait for a process that is stuck in the kernel.
const killTimeout = 30 * time.Second

func sandboxTag(id string) tag {
	digest := sha256.Sum256([]byte(id))
	return tag(binary.BigEndian.Uint64(digest[:])>>2|1<<62) &^ commandMask
}

// apply tags this process and its future children. If that fails, as KillTreeSupport
// reports, trees are found only by session and parent.
func (t tag) apply() {
	_ = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(t), Max: unix.RLIM_INFINITY})
}

func tagOf(pid int) tag {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return tag(limit.Cur)
	}
	// Another user's limits can only be read from /proc. A process that is gone or has no
	// limit yields zero, which is not a valid tag.
	limits, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	_, row, _ := strings.Cut(string(limits), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(row), " ")
	value, _ := strconv.ParseUint(soft, 10, 64)
	return tag(value)
}

// KillTreeSupport answers [sdk.CapKillTree] for a guest that this process starts.
func KillTreeSupport() sdk.Support {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil || limit.Max != unix.RLIM_INFINITY {
		return sdk.Unsupported("commands are marked through the limit on file locks, which is capped here", "make `ulimit -Hx` unlimited")
	}
	return sdk.Supported("a mark that every descendant inherits")
}

// Sweep kills what is left of the sandbox with that [Config.ID], its guest
// included. It is for sandboxes with no PID namespace, whose processes outlive
// a guest that was killed.
func Sweep(id string) error {
	sandbox := sandboxTag(id)
	return killSelected(func(p process) bool { return tagOf(p.pid)&^commandMask == sandbox })
}

// HasProcesses reports whether [Sweep] would find any process.
func HasProcesses(id string) bool {
	sandbox := sandboxTag(id)
	found, _ := findSelected(func(p process) bool { return tagOf(p.pid)&^commandMask == sandbox })
	return len(found) > 0
}

// forest hands out the trees of one sandbox. It is not safe for concurrent use.
type forest struct {
	sandbox, lastCommand tag
}

type tree struct {
	tag     tag
	session int
}

func newForest(id string) *forest {
	f := &forest{sandbox: sandboxTag(id)}
	f.sandbox.apply()
	return f
}

// startTree runs fork so that its child is the root of a new tree.
func (f *forest) startTree(fork func() (int, error)) (int, tree, error) {
	// The child also inherits the signal mask of the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return 0, tree{}, err
	}
	f.lastCommand = f.lastCommand%commandMask + 1
	mark := f.sandbox | f.lastCommand
	mark.apply()
	defer f.sandbox.apply()
	pid, err := fork()
	if err != nil {
		return 0, tree{}, err
	}
	session, _ := unix.Getsid(pid) // it has not been reaped
	return pid, tree{tag: mark, session: session}, nil
}

func (f *forest) killAll(map[int]*child) error {
	guest := os.Getpid()
	return killSelected(func(p process) bool { return p.parent == guest })
}

// kill ends the tree. Once its leader has been reaped, the session id may have been reused.
func (t tree) kill(leaderAlive bool) error {
	return killSelected(func(p process) bool {
		if mark := tagOf(p.pid); mark&^commandMask == t.tag&^commandMask {
			return mark == t.tag
		}
		return leaderAlive && p.session == t.session
	})
}

type process struct {
	pid, parent, session int
	started              string // distinguishes it from a later process with the same pid
	dead                 bool
}

func readProcess(pid int) (process, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name comes first, in brackets, and can hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	const state, parent, session, threads, started = 0, 1, 3, 17, 19
	if err != nil || len(fields) <= started {
		return process{}, false
	}
	p := process{pid: pid, started: fields[started]}
	p.parent, _ = strconv.Atoi(fields[parent])
	p.session, _ = strconv.Atoi(fields[session])
	// A process whose first thread has ended looks like a zombie while others run.
	p.dead = fields[state] == "X" || fields[state] == "Z" && fields[threads] == "1"
	return p, true
}

// findSelected lists the living processes that are selected or descend from
// one that is, parents first, and never the caller.
func findSelected(selected func(process) bool) ([]process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	var found []process
	others := map[int][]process{} // by parent
	self := os.Getpid()
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == self {
			continue
		}
		switch p, ok := readProcess(pid); {
		case !ok || p.dead:
		case selected(p):
			found = append(found, p)
		default:
			others[p.parent] = append(others[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, others[found[i].pid]...)
	}
	return found, nil
}

// killSelected kills until nothing is found. One search can miss a process
// that forks and exits meanwhile, so it takes two empty ones in a row.
func killSelected(selected func(process) bool) error {
	deadline := time.Now().Add(killTimeout)
	for empty := 0; empty < 2; {
		found, err := findSelected(selected)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			empty++
			continue
		}
		empty = 0
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d is still there %s after it was killed; it may be waiting for a disk", found[0].pid, killTimeout)
		}
		var refusals []error
		for i, p := range found {
			if err := p.kill(i == len(found)-1); err != nil {
				refusals = append(refusals, fmt.Errorf("killing process %d: %w", p.pid, err))
			}
		}
		if len(refusals) == len(found) {
			return errors.Join(refusals...)
		}
	}
	return nil
}

// kill signals p unless its pid has been reused, and can wait briefly for it to exit.
func (p process) kill(wait bool) error {
	pidfd, err := unix.PidfdOpen(p.pid, 0)
	hasPidfd := err == nil // some container runtimes have none
	if hasPidfd {
		defer func() { _ = unix.Close(pidfd) }()
	}
	if now, ok := readProcess(p.pid); !ok || now.started != p.started {
		return nil
	}
	if hasPidfd {
		err = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
	} else {
		err = unix.Kill(p.pid, unix.SIGKILL)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	if wait && hasPidfd {
		const milliseconds = 100
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, milliseconds) // the next search decides
	}
	return nil
}
