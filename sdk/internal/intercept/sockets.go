package intercept

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

// bindTimeout is how long a port may stay in use after its last listener has ended.
const bindTimeout = time.Second

// ListenTCP opens a port in the sandbox, which lasts with its connections until ctx ends.
func (open Sockets) ListenTCP(ctx context.Context, at netip.AddrPort) (accept func() (duplex.Conn, error), err error) {
	next, err := open.listenTCP(ctx, at)
	return func() (duplex.Conn, error) {
		socket, err := next()
		if err != nil {
			return nil, err
		}
		return closeWith(ctx, socket), nil
	}, err
}

// listenTCP's accept fails only once the port is free again.
func (open Sockets) listenTCP(ctx context.Context, at netip.AddrPort) (accept func() (*net.TCPConn, error), err error) {
	file, err := open.bind(unix.SOCK_STREAM, at)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	made, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	closeOnce := sync.OnceValue(made.Close)
	listener, ok := made.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(unix.EPROTOTYPE, closeOnce())
	}
	context.AfterFunc(ctx, func() { _ = closeOnce() })
	return func() (*net.TCPConn, error) {
		socket, err := duplex.Accept(listener.AcceptTCP)
		if err != nil {
			return nil, errors.Join(err, closeOnce())
		}
		return socket, nil
	}, nil
}

func (open Sockets) listenUDP(ctx context.Context, at netip.AddrPort) (*net.UDPConn, error) {
	file, err := open.bind(unix.SOCK_DGRAM, at)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	made, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := made.(*net.UDPConn)
	if !ok {
		return nil, errors.Join(unix.EPROTOTYPE, made.Close())
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	return socket, nil
}

// bind returns a bound socket, which listens if it is for TCP.
func (open Sockets) bind(kind int, at netip.AddrPort) (*os.File, error) {
	family, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())})
	if at.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	fd, err := open(family, kind, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), at.String())
	if kind == unix.SOCK_STREAM {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // if it is no socket, Bind says so
	}
	for deadline := time.Now().Add(bindTimeout); ; time.Sleep(time.Millisecond) {
		if err = unix.Bind(fd, address); !errors.Is(err, unix.EADDRINUSE) || time.Now().After(deadline) {
			break
		}
	}
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// IsSetUp reports whether [SetUp] has finished in the namespace.
func IsSetUp(open Sockets) bool {
	file, err := open.bind(unix.SOCK_DGRAM, netip.AddrPortFrom(Own, 0))
	return err == nil && file.Close() == nil
}

// closeWith adapts a socket, and resets it when ctx ends.
func closeWith(ctx context.Context, socket *net.TCPConn) duplex.Conn {
	_ = socket.SetKeepAlive(false) // not needed on loopback
	conn := duplex.TCP(socket)
	return scopedConn{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type scopedConn struct {
	duplex.Conn
	stop func() bool
}

func (c scopedConn) WithSocket(use func(*net.TCPConn)) { duplex.WithSocket(c.Conn, use) }

func (c scopedConn) Close() error {
	c.stop()
	return c.Conn.Close()
}
