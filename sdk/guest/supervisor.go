package guest

import (
	"cmp"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

// supervisor starts and reaps all of the guest's children. Nothing else in the
// process may wait for one.
type supervisor struct {
	// mu keeps the reaper out while a child is started or signalled, so a pid
	// that is in running has not been reused.
	mu      sync.Mutex
	running map[int]*child
	trees   *forest
	fork    func(program string, argv []string, attr *syscall.ProcAttr) (pid int, err error)

	gate        gate
	inContainer bool
}

// child is a command's own process, which leads a process group in a session of its own.
type child struct {
	release func() // of the session's leader, if that is another process
	pid     int
	tree    tree
	exited  chan syscall.WaitStatus
}

func superviseChildren(config Config) *supervisor {
	s := &supervisor{running: map[int]*child{}, trees: newForest(config.ID), fork: syscall.ForkExec}
	if config.Container != nil {
		s.fork, s.inContainer = self.ForkWithHighOOMScore, true
	}

	// Catching a signal, unlike ignoring it, does not carry over to commands.
	strays := make(chan os.Signal, 1)
	for number := syscall.Signal(1); number <= self.LastSignal; number++ {
		if number != syscall.SIGURG { // the Go runtime's own
			signal.Notify(strays, number)
		}
	}
	exits, stops := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if config.StopSignal != 0 {
		signal.Notify(stops, config.StopSignal)
	}
	go func() {
		for {
			select {
			case <-exits:
				s.reap()
			case <-stops:
				s.endAll()
				os.Exit(0)
			}
		}
	}()
	return s
}

func (s *supervisor) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	collect(s.announce)
}

// announce tells a command's caller that it has been reaped.
func (s *supervisor) announce(pid int, status syscall.WaitStatus) {
	if c, ok := s.running[pid]; ok {
		delete(s.running, pid)
		if c.release != nil {
			c.release()
		}
		c.exited <- status
	}
}

// collect reaps every child that has ended, orphans included, and reports
// whether any is left.
func collect(ended func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return pid == 0
		default:
			ended(pid, status)
		}
	}
}

// endAll kills every descendant before the guest exits. It keeps the lock, so that
// nothing else starts, and so that callers see the sandbox die rather than their
// command.
func (s *supervisor) endAll() {
	s.mu.Lock()
	_ = s.killUntilChildless(func(pid int, _ syscall.WaitStatus) { delete(s.running, pid) }) // the guest exits either way
}

// killAll kills every descendant, and the guest carries on.
func (s *supervisor) killAll() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.killUntilChildless(s.announce)
}

// killUntilChildless repeats, since one scan can miss a process that keeps forking and
// exiting. A subreaper with no child has no descendant.
func (s *supervisor) killUntilChildless(ended func(pid int, status syscall.WaitStatus)) error {
	for deadline := time.Now().Add(3 * time.Second); ; {
		err := s.trees.killAll(s.running)
		if !collect(ended) {
			return nil
		}
		if time.Now().After(deadline) {
			return cmp.Or(err, errors.New("some keep starting others; stop the sandbox"))
		}
	}
}

func (s *supervisor) start(program string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	defer s.gate.enter()()
	s.mu.Lock()
	defer s.mu.Unlock()
	var release func()
	pid, tree, err := s.trees.startTree(func() (pid int, err error) {
		if !attr.Sys.Setctty {
			return s.fork(program, argv, attr)
		}
		pid, release, err = s.forkOnTerminal(program, argv, attr)
		return pid, err
	})
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, tree: tree, release: release, exited: make(chan syscall.WaitStatus, 1)}
	s.running[pid] = c
	return c, nil
}

// signal sends to the command's process group, and reports whether the command
// was still there.
func (s *supervisor) signal(c *child, number syscall.Signal) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[c.pid] != c {
		return false
	}
	_ = syscall.Kill(-c.pid, number) // fails only if none is left that the guest may signal
	return true
}

// kill returns once the command and all that it started are dead.
func (s *supervisor) kill(c *child) error {
	// Frozen rather than killed, so that the search still finds its children
	// by their parent.
	leaderAlive := s.signal(c, syscall.SIGSTOP)
	return c.tree.kill(leaderAlive)
}
