package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
)

const (
	// A stream gets buffers of bulkSize once it has filled one of chunkSize.
	chunkSize = 32 << 10
	bulkSize  = 256 << 10

	// maxUncounted is the most that a terminal can buffer, since it cannot be asked.
	maxUncounted = 1 << 20

	endOfFile = "\x04" // as typed on a terminal
)

// streams connects a command to its caller, by pipes or by a terminal.
type streams struct {
	terminal bool
	child    [3]*os.File
	input    *os.File // nil if the command has none
	outputs  []*output

	broken     chan error // the caller's side of a stream has failed
	finished   chan struct{}
	delivering sync.WaitGroup
}

type output struct {
	from *os.File
	to   io.Writer
	err  error
}

func openStreams(req sdk.ExecRequest, user account.Account) (*streams, error) {
	s := &streams{terminal: req.Terminal != nil, broken: make(chan error, 3), finished: make(chan struct{})}
	open := s.openPipes
	if s.terminal {
		open = s.openTerminal
	}
	if err := open(req); err != nil {
		s.closeChildEnds()
		s.closeOwnEnds()
		return nil, err
	}
	if user.Foreign {
		// Only their owner can reopen them, as /dev/stdout or by the terminal's name. The
		// command can still run if the chown fails.
		for fd, file := range s.child {
			if fd != unix.Stdin || s.input != nil {
				_ = file.Chown(user.UID, -1)
			}
		}
	}
	return s, nil
}

func (s *streams) openPipes(req sdk.ExecRequest) (err error) {
	if req.Stdin == nil {
		s.child[0], err = os.Open(os.DevNull)
	} else {
		s.child[0], s.input, err = os.Pipe()
	}
	if err != nil {
		return err
	}
	for i, to := range []io.Writer{req.Stdout, req.Stderr} {
		if i > 0 && req.MergeOutput {
			s.child[2] = s.child[1]
			break
		}
		out := &output{to: to}
		if out.from, s.child[1+i], err = os.Pipe(); err != nil {
			return err
		}
		s.outputs = append(s.outputs, out)
	}
	return nil
}

func (s *streams) openTerminal(req sdk.ExecRequest) error {
	blocking, tty, err := pty.Open()
	if err != nil {
		return err
	}
	defer blocking.Close()
	s.child = [3]*os.File{tty, tty, tty}

	// Deadlines only work on a file that was non-blocking when Go first saw it.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.input = os.NewFile(uintptr(fd), "terminal")
	s.outputs = []*output{{from: s.input, to: req.Stdout}}
	s.resize(*req.Terminal)
	return err
}

func (s *streams) childDescriptors() []uintptr {
	return []uintptr{s.child[0].Fd(), s.child[1].Fd(), s.child[2].Fd()}
}

func (s *streams) closeChildEnds() {
	for _, file := range s.child {
		_ = file.Close()
	}
}

func (s *streams) closeOwnEnds() {
	_ = s.input.Close()
	for _, out := range s.outputs {
		_ = out.from.Close()
	}
}

func (s *streams) resize(size sdk.WindowSize) {
	if s.terminal {
		withDescriptor(s.input, func(fd int) {
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Columns, Row: size.Rows})
		})
	}
}

// withDescriptor does nothing if the file is closed. Unlike Fd, it leaves the
// file non-blocking.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// flow starts copying in both directions.
func (s *streams) flow(stdin io.Reader) {
	if s.input != nil {
		go s.feed(stdin)
	}
	s.delivering.Add(len(s.outputs))
	for _, out := range s.outputs {
		go func() {
			if err := out.deliver(); err != nil {
				out.err = fmt.Errorf("delivering the command's output: %w", err)
				s.broken <- out.err
			}
			s.delivering.Done()
			// Closing a terminal hangs up on a command that has only closed its end.
			<-s.finished
			out.drain()
		}()
	}
}

func (s *streams) feed(stdin io.Reader) {
	last := byte('\n')
	for buffer := make([]byte, chunkSize); stdin != nil; {
		n, err := stdin.Read(buffer)
		if n > 0 {
			if _, err := s.input.Write(buffer[:n]); err != nil {
				return // the command has closed its input
			}
			last, buffer = buffer[n-1], widen(buffer, n, s.input)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			// The input stays open, so that the command does not take truncated input as complete.
			s.broken <- fmt.Errorf("reading the command's input: %w", err)
			return
		}
	}
	switch {
	case !s.terminal:
		_ = s.input.Close()
	case last == '\n' || last == '\r':
		_, _ = s.input.WriteString(endOfFile)
	default:
		_, _ = s.input.WriteString(endOfFile + endOfFile) // the first only ends the line
	}
}

// finish closes the input, and stops the output at its end or after [sdk.OutputGrace]. The
// channel is closed once that is delivered.
func (s *streams) finish() <-chan struct{} {
	select {
	case <-s.finished:
	default:
		defer close(s.finished)
	}
	if s.terminal {
		_ = s.input.SetWriteDeadline(time.Now())
	} else {
		_ = s.input.Close()
	}
	for _, out := range s.outputs {
		_ = out.from.SetReadDeadline(time.Now()) // fails if it has ended already
	}
	delivered := make(chan struct{})
	go func() {
		s.delivering.Wait()
		close(delivered)
	}()
	return delivered
}

// outputError may be called once the output is delivered.
func (s *streams) outputError() error {
	for _, out := range s.outputs {
		if out.err != nil {
			return out.err
		}
	}
	return nil
}

func (o *output) deliver() error {
	buffer := make([]byte, chunkSize)
	for {
		n, readErr := o.from.Read(buffer)
		if errors.Is(readErr, os.ErrDeadlineExceeded) {
			return o.deliverLate(buffer)
		}
		if n > 0 {
			if _, err := o.to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if readErr != nil {
			return nil // a pipe ends with EOF, and a terminal with EIO
		}
		buffer = widen(buffer, n, o.from)
	}
}

// widen returns the buffer for a stream's next read. Only a busy pipe grows,
// since all of a user's pipes share one allowance.
func widen(buffer []byte, filled int, pipe *os.File) []byte {
	if filled < len(buffer) || len(buffer) == bulkSize {
		return buffer
	}
	withDescriptor(pipe, func(fd int) { growPipe(fd, 2*bulkSize) })
	return make([]byte, bulkSize)
}

// drain discards later output, so that background children neither block nor
// die of SIGPIPE.
func (o *output) drain() {
	defer o.from.Close()
	for {
		_ = o.from.SetReadDeadline(time.Time{})
		if _, err := io.Copy(io.Discard, o.from); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// deliverLate passes on the rest once the command has exited.
func (o *output) deliverLate(buffer []byte) error {
	for left, room := sdk.OutputGrace, sdk.MaxLateOutput; left > 0 && room > 0; {
		began := time.Now()
		_ = o.from.SetReadDeadline(began.Add(left)) // if it is closed, the read fails too
		n, err := o.from.Read(buffer)
		if err != nil {
			break
		}
		left, room = left-time.Since(began), room-n
		if _, err := o.to.Write(buffer[:n]); err != nil {
			return err
		}
	}
	return o.deliverPending(buffer)
}

// deliverPending passes on what has been written so far. It has a bound, so that
// a background child that never stops writing does not hold up the result.
func (o *output) deliverPending(buffer []byte) (err error) {
	withDescriptor(o.from, func(fd int) {
		// A pipe that was spliced into holds many times its size.
		for left := max(queued(fd), maxUncounted); left > 0 && err == nil; {
			switch n, readErr := unix.Read(fd, buffer); {
			case errors.Is(readErr, unix.EINTR):
			case n <= 0:
				return
			default:
				left -= n
				_, err = o.to.Write(buffer[:n])
			}
		}
	})
	return err
}
