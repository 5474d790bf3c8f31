package sdk

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// ServeReader is [ServeGuest] for a guest that only reads files. It serves one
// connection, and returns when that ends. It calls verify before and after each call,
// and an error from verify replaces the call's result.
func ServeReader(from io.Reader, to io.Writer, files Runtime, verify func() error) {
	server := grpc.NewServer(serverOptions(func(_ context.Context, _ string, call func() error) error {
		if err := verify(); err != nil {
			return err
		}
		failure := call()
		return cmp.Or(verify(), failure)
	})...)
	reader := &fileReader{connect: func() (Runtime, error) { return files, nil }}
	pb.RegisterRuntimeServiceServer(server, &runtimeServer{
		connect: func(context.Context, *pb.Target, ...Capability) (Runtime, error) { return reader, nil },
	})
	_ = server.Serve(&soleConn{Reader: from, Writer: to, closed: make(chan struct{})}) // always net.ErrClosed
}

// ServeGuestOnce is [ServeGuest] for one connection, and returns when that ends.
func ServeGuestOnce(from io.Reader, to io.Writer, runtime Guest, use func() (done func())) error {
	return ServeGuest(&soleConn{Reader: from, Writer: to, closed: make(chan struct{})}, runtime, use)
}

// soleConn is a connection, and also a listener that accepts only that connection.
type soleConn struct {
	io.Reader
	io.Writer
	accepted bool
	closing  sync.Once
	closed   chan struct{}
}

func (c *soleConn) Accept() (net.Conn, error) {
	if c.accepted {
		<-c.closed
		return nil, net.ErrClosed
	}
	c.accepted = true
	return c, nil
}

func (c *soleConn) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}

func (*soleConn) Addr() net.Addr                   { return &net.UnixAddr{Net: "unix"} }
func (c *soleConn) LocalAddr() net.Addr            { return c.Addr() }
func (c *soleConn) RemoteAddr() net.Addr           { return c.Addr() }
func (*soleConn) SetDeadline(time.Time) error      { return nil }
func (*soleConn) SetReadDeadline(time.Time) error  { return nil }
func (*soleConn) SetWriteDeadline(time.Time) error { return nil }
