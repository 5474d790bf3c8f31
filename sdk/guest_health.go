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

// guestPatience is how long a guest may be silent while a call waits for it. A signal
// waits half as long, so that a timeout has its cause within KillGrace.
const guestPatience = 10 * time.Second

// ErrGuestFrozen is the failure of a call whose guest shows no sign of life.
var ErrGuestFrozen = Errorf(CodeUnavailable, "the sandbox's guest does not answer: it is frozen, cut off, or starved of CPU or memory; `sbx stop` and `sbx start` restart it with its files")

var frozenOnWire = sync.OnceValue(func() error { return errorToWire(ErrGuestFrozen) })

// guestPulse is the connection to a guest, and fails the calls that wait for a frozen
// one. The connection stays open, so commands and traffic go on if the guest does.
type guestPulse struct {
	net.Conn
	HealthCheck
}

func (g *guestPulse) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	g.MarkAlive()
	return n, err
}

// Write counts bulk data as a sign of life, since on a slow link a ping waits behind it.
func (g *guestPulse) Write(p []byte) (int, error) {
	const bulk = 16 << 10
	n, err := g.Conn.Write(p)
	if n >= bulk {
		g.MarkAlive()
	}
	return n, err
}

// pingMethod is served by no guest, so any refuses it at once, and takes it for no use.
const pingMethod = "/sbx.v1.GuestService/Ping"

func (g *guestPulse) unary(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	patience := guestPatience
	switch method {
	case pingMethod:
		return invoke(ctx, method, req, reply, conn, options...)
	case pb.RuntimeService_Control_FullMethodName:
		patience /= 2
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer g.Watch(ctx, patience, cancel, ErrGuestFrozen)()
	return blameFreeze(ctx, invoke(ctx, method, req, reply, conn, options...))
}

func (g *guestPulse) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if method == pb.RuntimeService_Accept_FullMethodName { // it is always waiting, and its failure ends the gateway
		return open(ctx, desc, conn, method, options...)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	s := &watchedStream{ctx: ctx, cancel: cancel, stop: g.Watch(ctx, guestPatience, cancel, ErrGuestFrozen)}
	switch method {
	case pb.RuntimeService_Exec_FullMethodName, pb.RuntimeService_ReadJob_FullMethodName, pb.RuntimeService_Listen_FullMethodName,
		pb.RuntimeService_Dial_FullMethodName, pb.GuestService_Hold_FullMethodName, pb.GuestService_Freeze_FullMethodName:
		s.lasting = true
	}
	var err error
	if s.ClientStream, err = open(ctx, desc, conn, method, options...); err != nil {
		defer cancel(nil)
		return nil, blameFreeze(ctx, err)
	}
	return s, nil
}

type watchedStream struct {
	grpc.ClientStream
	ctx    context.Context
	cancel context.CancelCauseFunc
	stop   func()

	// lasting is a stream that has no end of its own. Once it has begun it outlasts a
	// freeze, since to cut it off would kill a command or let the sandbox expire.
	lasting bool
}

func (s *watchedStream) RecvMsg(m any) error {
	err := blameFreeze(s.ctx, s.ClientStream.RecvMsg(m))
	if err != nil {
		s.cancel(nil)
	} else if s.lasting {
		s.stop()
	}
	return err
}

func blameFreeze(ctx context.Context, err error) error {
	if err != nil && errors.Is(context.Cause(ctx), ErrGuestFrozen) {
		return frozenOnWire()
	}
	return err
}
