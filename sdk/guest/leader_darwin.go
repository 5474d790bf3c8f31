package guest

import (
	"errors"
	"syscall"
)

// forkOnTerminal lets the command lead its session, since macOS cannot fork a sibling.
func (s *supervisor) forkOnTerminal(program string, argv []string, attr *syscall.ProcAttr) (pid int, release func(), err error) {
	pid, err = s.fork(program, argv, attr)
	return pid, nil, err
}

func runLeader() error { return errors.ErrUnsupported }
