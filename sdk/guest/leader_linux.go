package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

// When a session's leader exits, the kernel hangs up on the terminal's foreground group. Were
// the command the leader, that would kill its children, such as a script's tee, before they had
// written. So a leader stands where a shell does at a prompt: it starts the command in the
// foreground, and takes the terminal back afterwards. The command is still the guest's child.

const (
	leaderTerminal = 0 // the leader's descriptors
	leaderSocket   = 1

	// leaderTimeout bounds the wait for a leader, which any process of its user can stop.
	leaderTimeout = 10 * time.Second
)

var errNoLeader = errors.New("no process could lead the terminal's session")

// leaderRequest has NUL-separated lists, since JSON would change a string that is not UTF-8.
type leaderRequest struct{ Program, Argv, Env []byte }

type leaderAnswer struct {
	PID   int
	Errno syscall.Errno
}

// forkOnTerminal starts a command under a leader, which stays until release is called.
func (s *supervisor) forkOnTerminal(program string, argv []string, attr *syscall.ProcAttr) (pid int, release func(), err error) {
	pid, release, err = s.forkUnderLeader(program, argv, attr)
	if errors.Is(err, errNoLeader) || errors.Is(err, syscall.EAGAIN) {
		// At the limit on processes there is no room for one, and a shell is needed all the more.
		pid, err = s.fork(program, argv, attr)
	}
	return pid, release, err
}

func (s *supervisor) forkUnderLeader(program string, argv []string, attr *syscall.ProcAttr) (pid int, release func(), err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, nil, errNoLeader
	}
	_ = unix.SetNonblock(ends[0], true) // for the deadline; it is open
	socket, sys := os.NewFile(uintptr(ends[0]), "leader"), *attr.Sys
	leader, err := s.fork(self.Executable, self.Argv(self.ModeArg, leaderArg), &syscall.ProcAttr{
		Dir: attr.Dir, Env: []string{"GOMAXPROCS=1", "GOGC=off"}, Sys: &sys,
		Files: []uintptr{leaderTerminal: attr.Files[0], leaderSocket: uintptr(ends[1])},
	})
	_ = unix.Close(ends[1])
	if err != nil {
		_ = socket.Close()
		return 0, nil, errNoLeader
	}
	pid, err = askLeader(socket, leaderRequest{[]byte(program), []byte(strings.Join(argv, "\x00")), []byte(strings.Join(attr.Env, "\x00"))})
	// The guest will signal that pid, and the leader has only its user's rights.
	if session, _ := unix.Getsid(pid); err == nil && (pid <= 0 || session != leader) {
		err = errors.New("it has left the terminal's session")
	}
	if err != nil {
		_, _ = socket.Close(), unix.Kill(leader, unix.SIGKILL)
		// The next try needs a terminal that belongs to no session.
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Wait4(leader, nil, 0, nil)
		}
		return 0, nil, err
	}
	return pid, func() { _ = socket.Close() }, nil
}

// askLeader returns errNoLeader only if the command cannot have started.
func askLeader(socket *os.File, req leaderRequest) (pid int, err error) {
	_ = socket.SetDeadline(time.Now().Add(leaderTimeout)) // it is open
	if _, err := socket.Read(make([]byte, 1)); err != nil {
		return 0, errNoLeader
	}
	var answer leaderAnswer
	if err = json.NewEncoder(socket).Encode(req); err == nil {
		err = json.NewDecoder(io.LimitReader(socket, 256)).Decode(&answer)
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("starting it on a terminal: %w", err)
	case answer.Errno != 0:
		return 0, answer.Errno
	}
	return answer.PID, nil
}

// runLeader is the leader's own process.
func runLeader() error {
	socket := os.NewFile(leaderSocket, "guest")
	if _, err := socket.Write([]byte{0}); err != nil {
		return err
	}
	var req leaderRequest
	if err := json.NewDecoder(socket).Decode(&req); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(string(req.Program), strings.Split(string(req.Argv), "\x00"), &syscall.ProcAttr{
		Env:   strings.Split(string(req.Env), "\x00"),
		Files: []uintptr{leaderTerminal, leaderTerminal, leaderTerminal},
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_PARENT, Foreground: true, Ctty: leaderTerminal},
	})
	signal.Ignore() // only now, or the command would inherit that
	answer := leaderAnswer{PID: pid}
	errors.As(err, &answer.Errno) // ForkExec has no other errors
	if err := json.NewEncoder(socket).Encode(answer); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, socket)
	// Any other foreground group is a job of a shell that has died, and gets its hang-up.
	if group, _ := unix.IoctlGetUint32(leaderTerminal, unix.TIOCGPGRP); int(group) != pid {
		return nil
	}
	return unix.IoctlSetPointerInt(leaderTerminal, unix.TIOCSPGRP, os.Getpid())
}
