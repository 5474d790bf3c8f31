package localproc

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	stopSignal  = unix.SIGPWR
	defaultLang = "C.UTF-8"
)

// process is a pidfd, which is safe from pid reuse.
type process struct {
	pidfd *os.File
	fd    int
}

// openProcess returns nil if there is no such process.
func openProcess(pid int) (*process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil, nil
	}
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil { // for Go's poller
		_ = unix.Close(fd)
		return nil, err
	}
	return &process{pidfd: os.NewFile(uintptr(fd), "pidfd"), fd: fd}, nil
}

func (p *process) close() { _ = p.pidfd.Close() }

// signal succeeds if the process has ended.
func (p *process) signal(number unix.Signal) error {
	if err := unix.PidfdSendSignal(p.fd, number, nil, 0); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// wait returns once the process has ended.
func (p *process) wait(ctx context.Context) error {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = p.pidfd.SetReadDeadline(time.Now()) })()
	for {
		_ = p.pidfd.SetReadDeadline(time.Time{}) // an earlier wait may have set one
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := raw.Read(hasEnded); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}

func hasEnded(pidfd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
