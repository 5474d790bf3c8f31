package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// ports holds the last listener on each port that this process has opened.
var ports = struct {
	sync.Mutex
	last map[uint16]*loopbackListener
}{last: map[uint16]*loopbackListener{}}

func (s *server) Listen(_ context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	listener := &loopbackListener{done: make(chan struct{})}
	if req.Port == 0 {
		return listener, nil
	}
	ports.Lock()
	defer ports.Unlock()
	// The earlier listener's client may be dead although its stream is still open.
	if earlier := ports.last[req.Port]; earlier != nil {
		_ = earlier.Close() // it may be closed already
	}
	socket, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(req.Port)})
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "a process in the sandbox holds port %d; stop the sandbox and start it again", req.Port)
	}
	if err != nil {
		return nil, fmt.Errorf("opening a port in the sandbox: %w", err)
	}
	listener.socket = socket
	ports.last[req.Port] = listener
	return listener, nil
}

type loopbackListener struct {
	socket  *net.TCPListener // nil for port zero, which has no connections
	closing sync.Once
	done    chan struct{}
}

func (l *loopbackListener) Done() <-chan struct{} { return l.done }

func (l *loopbackListener) Close() error {
	l.closing.Do(func() { close(l.done) })
	if l.socket == nil {
		return nil
	}
	return l.socket.Close()
}

func (l *loopbackListener) Accept() (sdk.Conn, error) {
	if l.socket == nil {
		<-l.done
		return nil, net.ErrClosed
	}
	conn, err := duplex.Accept(l.socket.AcceptTCP)
	if err != nil {
		return nil, err
	}
	_ = conn.SetKeepAlive(false) // not needed on loopback
	return duplex.TCP(conn), nil
}

// OpenSocket lets the gateway use the sandbox's network namespace.
func (*server) OpenSocket(family, kind, protocol int) (int, error) {
	return intercept.Local(family, kind, protocol)
}

// Dial tries both loopback addresses, since a server on "localhost" may have either.
func (*server) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1} // not needed on loopback
	var first error
	for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, req.Port))
		if err == nil {
			return duplex.TCP(conn), nil
		}
		first = cmp.Or(first, err)
	}
	if errors.Is(first, syscall.ECONNREFUSED) {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "nothing in the sandbox listens on port %d", req.Port)
	}
	return nil, sdk.Errorf(sdk.CodeUnavailable, "connecting to port %d in the sandbox: %w", req.Port, first)
}
