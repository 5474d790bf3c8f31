package sdk

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"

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
	_ = server.Serve(&soleConn{streamConn: streamConn{from, to}, closed: make(chan struct{})}) // always net.ErrClosed
}

// ServeGuestOnce is [ServeGuest] for one connection, and returns when that ends.
func ServeGuestOnce(from io.Reader, to io.Writer, runtime Guest, use func() (done func())) error {
	return ServeGuest(&soleConn{streamConn: streamConn{from, to}, closed: make(chan struct{})}, runtime, use)
}

// soleConn is a connection, and also a listener that accepts only that connection.
type soleConn struct {
	streamConn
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

func (c *soleConn) Addr() net.Addr { return c.LocalAddr() }
