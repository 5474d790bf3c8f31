// Package fdpass sends descriptors along with the bytes of a Unix socket that gRPC uses.
package fdpass

import (
	"errors"
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrNotPassed means that the connection does not carry descriptors.
var ErrNotPassed = errors.New("the connection does not carry descriptors")

const none = -1

// slot holds at most one descriptor.
type slot struct {
	mu sync.Mutex
	fd int
}

func (s *slot) swap(fd int) (old int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, s.fd = s.fd, fd
	return old
}

func (s *slot) replace(fd int) {
	if old := s.swap(fd); old != none {
		_ = unix.Close(old)
	}
}

// Listener makes each Unix connection that it accepts able to send descriptors.
type Listener struct{ net.Listener }

// Accept returns a connection whose remote address can be given to [Attach].
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if socket, ok := conn.(*net.UnixConn); ok {
		return &sender{UnixConn: socket, next: slot{fd: none}}, nil
	}
	return conn, err
}

type sender struct {
	*net.UnixConn
	next slot
}

// peer is the only part of a connection that gRPC shows to a handler.
type peer struct {
	net.Addr
	sender *sender
}

func (s *sender) RemoteAddr() net.Addr { return peer{s.UnixConn.RemoteAddr(), s} }

// Attach takes over a descriptor, and sends it with the next bytes to a peer.
func Attach(to net.Addr, fd int) error {
	p, ok := to.(peer)
	if !ok {
		return errors.Join(ErrNotPassed, unix.Close(fd))
	}
	p.sender.next.replace(fd)
	return nil
}

func (s *sender) Write(p []byte) (int, error) {
	fd := s.next.swap(none)
	if fd == none {
		return s.UnixConn.Write(p)
	}
	defer func() { _ = unix.Close(fd) }()
	sent, _, err := s.WriteMsgUnix(p, unix.UnixRights(fd), nil)
	if err != nil || sent == len(p) {
		return max(sent, 0), err
	}
	rest, err := s.UnixConn.Write(p[sent:])
	return sent + rest, err
}

func (s *sender) Close() error {
	s.next.replace(none)
	return s.UnixConn.Close()
}

// Receiver is a connection that keeps the last descriptor that came with its bytes. Its peer is
// not trusted, and cannot make it hold more.
type Receiver struct {
	net.Conn
	socket  *net.UnixConn
	control []byte
	last    slot
}

// NewReceiver takes over a socket's reads.
func NewReceiver(socket *net.UnixConn) *Receiver {
	return &Receiver{Conn: socket, socket: socket, control: make([]byte, unix.CmsgSpace(4)), last: slot{fd: none}}
}

func (r *Receiver) Read(p []byte) (int, error) {
	n, controlLength, _, _, err := r.socket.ReadMsgUnix(p, r.control)
	messages, _ := unix.ParseSocketControlMessage(r.control[:max(controlLength, 0)]) // the kernel wrote them
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m) // none for another kind of message
		for _, fd := range fds {
			r.last.replace(fd)
		}
	}
	if errors.Is(err, io.EOF) {
		err = io.EOF // as Read gives it
	}
	return max(n, 0), err
}

// Take returns the descriptor, which the caller is to close.
func (r *Receiver) Take() (int, error) {
	if fd := r.last.swap(none); fd != none {
		return fd, nil
	}
	return none, ErrNotPassed
}

// Close closes the socket, and a descriptor that was not taken.
func (r *Receiver) Close() error {
	defer r.last.replace(none)
	return r.Conn.Close()
}
