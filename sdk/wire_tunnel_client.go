package sdk

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

func (r *runtimeClient) Listen(ctx context.Context, req ListenRequest) (Listener, error) {
	listener, _, err := openListener(ctx, r, func(ctx context.Context, id string) (grpc.ServerStreamingClient[pb.Done], error) {
		return r.service.Listen(ctx, &pb.ListenRequest{Target: r.target, ListenerId: id, Port: uint32(req.Port)})
	})
	return listener, err
}

// openListener makes a call that replies once, and whose listener lasts as long as it does.
func openListener[Reply any](ctx context.Context, r *runtimeClient, call func(ctx context.Context, id string) (grpc.ServerStreamingClient[Reply], error)) (_ Listener, reply *Reply, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	id := rand.Text()
	stream, err := call(ctx, id)
	if err == nil {
		reply, err = stream.Recv()
	}
	if err != nil {
		defer cancel(nil)
		return nil, nil, r.broken.fail(ctx, err)
	}
	go func() {
		if _, err := stream.Recv(); err != nil {
			cancel(r.broken.fail(ctx, err))
		}
		cancel(r.broken(ctx, errors.New("the listener sent an unexpected message")))
	}()
	return &remoteListener{client: r, id: id, ctx: ctx, cancel: cancel}, reply, nil
}

// remoteListener asks for one connection at a time, so a sandbox can open no
// more of them than its caller wants.
type remoteListener struct {
	client *runtimeClient
	id     string
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (l *remoteListener) Done() <-chan struct{} { return l.ctx.Done() }

func (l *remoteListener) Close() error {
	l.cancel(net.ErrClosed)
	return nil
}

func (l *remoteListener) Accept() (Conn, error) {
	return l.client.openConn(l.ctx, l.client.service.Accept, &pb.Segment{ListenerId: l.id})
}

func (r *runtimeClient) Dial(ctx context.Context, req DialRequest) (Conn, error) {
	return r.openConn(ctx, r.service.Dial, &pb.Segment{Dial: &pb.DialRequest{Target: r.target, Port: uint32(req.Port), OnlyOwn: req.OnlyOwn}})
}

type segmentCall func(context.Context, ...grpc.CallOption) (grpc.BidiStreamingClient[pb.Segment, pb.Segment], error)

// openConn sends first, and returns once the other side has opened that connection.
func (r *runtimeClient) openConn(ctx context.Context, call segmentCall, first *pb.Segment) (Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	stream, err := call(ctx, grpc.MaxCallRecvMsgSize(chunkRoom)) // bounds a message from a sandbox
	var reply *pb.Segment
	if err == nil {
		_ = stream.Send(first) // a stream that has ended gives the reason to Recv
		reply, err = stream.Recv()
	}
	if err != nil {
		defer cancel()
		return nil, r.broken.fail(ctx, err)
	}
	conn := &remoteConn{stream: stream, in: readToEnd(&pb.Segment{}, stream.Recv, io.ErrUnexpectedEOF), abort: cancel}
	if to, err := netip.ParseAddrPort(reply.GetDestination()); err == nil {
		return intercept.Conn{Conn: conn, To: to}, nil
	}
	return conn, nil
}

// remoteConn is one connection of a sandbox, on a stream of its own.
type remoteConn struct {
	stream grpc.BidiStreamingClient[pb.Segment, pb.Segment]
	in     io.Reader
	abort  context.CancelFunc
	ended  atomic.Bool

	// A stream takes one reader and one writer at a time.
	reading, writing sync.Mutex
}

func (c *remoteConn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	return c.in.Read(p)
}

func (c *remoteConn) Write(p []byte) (int, error) {
	return chunkWriter(func(chunk []byte) error { return c.send(&pb.Segment{Data: chunk}) }).Write(p)
}

func (c *remoteConn) CloseWrite() error {
	if c.ended.Load() {
		return nil
	}
	return c.send(&pb.Segment{End: true})
}

func (c *remoteConn) send(m *pb.Segment) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.ended.Load() || c.stream.Send(m) != nil {
		return io.ErrClosedPipe
	}
	c.ended.Store(m.GetEnd())
	return nil
}

func (c *remoteConn) Close() error {
	defer c.abort()
	if !c.ended.Load() {
		return nil
	}
	// Cancelling would drop what the far side has not yet passed on.
	c.writing.Lock()
	_ = c.stream.CloseSend() // always nil
	c.writing.Unlock()
	c.reading.Lock()
	defer c.reading.Unlock()
	for {
		if _, err := c.stream.Recv(); err != nil {
			return nil
		}
	}
}
