package sdk

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// guestTimeout is how long a guest may be silent while a call waits for it. A signal
// waits half as long, so that a timed-out command learns the cause within KillGrace.
const guestTimeout = 10 * time.Second

// ErrGuestFrozen is the error of a call whose guest has stopped responding.
var ErrGuestFrozen = Errorf(CodeUnavailable, "the sandbox's guest does not answer: it is frozen, unreachable, or starved of CPU or memory; where the backend can stop a sandbox, `sbx stop` and `sbx start` restart it with its files")

var frozenOnWire = sync.OnceValue(func() error { return errorToWire(ErrGuestFrozen) })

// watchedConn is the connection to a guest. It fails calls that wait for a frozen guest,
// but stays open, so that commands and traffic continue if the guest recovers.
type watchedConn struct {
	net.Conn
	HealthCheck
}

func (g *watchedConn) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	g.MarkAlive()
	return n, err
}

// Write counts bulk data as a sign of life, since on a slow link a ping waits behind it.
func (g *watchedConn) Write(p []byte) (int, error) {
	const bulk = 16 << 10
	n, err := g.Conn.Write(p)
	if n >= bulk {
		g.MarkAlive()
	}
	return n, err
}

// pingMethod does not exist, so every guest rejects it at once without resetting keep_alive.
const pingMethod = "/sbx.v1.GuestService/Ping"

func (g *watchedConn) unary(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	timeout := guestTimeout
	switch method {
	case pingMethod:
		return invoke(ctx, method, req, reply, conn, options...)
	case pb.RuntimeService_Control_FullMethodName:
		timeout /= 2
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer g.Watch(ctx, timeout, cancel, ErrGuestFrozen)()
	return reportFreeze(ctx, invoke(ctx, method, req, reply, conn, options...))
}

func (g *watchedConn) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if method == pb.RuntimeService_Accept_FullMethodName { // it is always waiting, and its failure ends the gateway
		return open(ctx, desc, conn, method, options...)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s := &watchedStream{ctx: ctx, cancel: cancel, stop: g.Watch(ctx, guestTimeout, cancel, ErrGuestFrozen)}
	switch method {
	case pb.RuntimeService_Exec_FullMethodName, pb.RuntimeService_ReadJob_FullMethodName, pb.RuntimeService_Listen_FullMethodName,
		pb.RuntimeService_Dial_FullMethodName, pb.GuestService_Hold_FullMethodName, pb.GuestService_Freeze_FullMethodName,
		pb.GuestService_Intercept_FullMethodName:
		s.longLived = true
	}
	var err error
	if s.ClientStream, err = open(ctx, desc, conn, method, options...); err != nil {
		defer cancel(nil)
		return nil, reportFreeze(ctx, err)
	}
	return s, nil
}

type watchedStream struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelCauseFunc
	stop   func()

	// longLived marks a stream that ends only when its caller ends it. After its first
	// message it is no longer watched, since failing it would kill a command or let the
	// sandbox expire.
	longLived bool
}

func (s *watchedStream) RecvMsg(m any) error {
	err := reportFreeze(s.ctx, s.ClientStream.RecvMsg(m))
	if err != nil {
		s.cancel(nil)
	} else if s.longLived {
		s.stop()
	}
	return err
}

func reportFreeze(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), ErrGuestFrozen) {
		return frozenOnWire()
	}
	return err
}
