package sdk

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Guest is the Runtime of sbx's own process in a sandbox, which also ends the
// sandbox when it expires.
type Guest interface {
	Runtime
	Surveyor
	JobRunner

	// SetExpiry replaces the one that the guest started with, until it restarts.
	// The sandbox's idle time starts again.
	SetExpiry(ctx context.Context, expiry Expiry) error

	// Deadline is when the sandbox ends if nobody uses it, or zero for never.
	Deadline(ctx context.Context) (time.Time, error)

	// Hold returns once the sandbox counts as in use, which lasts until ctx ends.
	Hold(ctx context.Context) error
}

// LossExplainer is a connection for [DialGuest] that can break while its sandbox
// keeps running, as a stream through a remote API can.
type LossExplainer interface {
	// ExplainLoss returns the error for a call that failed because the connection
	// broke. lost is the default, and has [CodeDied]. ctx is the call's.
	ExplainLoss(ctx context.Context, lost error) error
}

// DialGuest returns the guest at the far end of conn, which can
// be any reliable byte stream. Closing the guest closes conn. A call that
// waits 10 s for a guest that shows no sign of life is [CodeUnavailable].
func DialGuest(conn net.Conn) (Guest, error) {
	var used atomic.Bool
	pulse := &guestPulse{Conn: conn}
	client, err := grpc.NewClient("passthrough:///guest", append(dialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return pulse, nil
		}),
		grpc.WithUnaryInterceptor(pulse.unary),
		grpc.WithStreamInterceptor(pulse.stream),
		// Or a guest that is slow to greet would pass for dead, and its files for lost.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 365 * 24 * time.Hour}),
	)...)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to the guest: %w", err), conn.Close())
	}
	pulse.Ping = func(ctx context.Context) { _ = client.Invoke(ctx, pingMethod, &pb.Done{}, &pb.Done{}) }
	return guestClient{pb.NewGuestServiceClient(client), &runtimeClient{
		service: pb.NewRuntimeServiceClient(client),
		broken: func(ctx context.Context, transport error) error {
			lost := Errorf(CodeDied, "lost the connection to the sandbox (%w)", transport)
			if explainer, ok := conn.(LossExplainer); ok {
				return explainer.ExplainLoss(ctx, lost)
			}
			return lost
		},
		close: func() error {
			err := client.Close()
			if !used.Swap(true) {
				return conn.Close()
			}
			return err
		},
	}}, nil
}

type guestClient struct {
	guest pb.GuestServiceClient
	*runtimeClient
}

func (g guestClient) SetExpiry(ctx context.Context, expiry Expiry) error {
	_, err := g.guest.SetExpiry(ctx, &pb.Expiry{AtMillis: timeToWire(expiry.At), KeepAliveNanos: int64(expiry.KeepAlive)})
	return g.broken.fail(ctx, err)
}

func (g guestClient) Deadline(ctx context.Context) (time.Time, error) {
	m, err := g.guest.GetDeadline(ctx, &pb.Done{})
	return timeFromWire(m.GetAtMillis()), g.broken.fail(ctx, err)
}

func (g guestClient) Hold(ctx context.Context) error {
	stream, err := g.guest.Hold(ctx, &pb.HoldRequest{GraceNanos: int64(LeaseGrace(ctx))})
	if err == nil {
		_, err = stream.Recv()
	}
	return g.broken.fail(ctx, err)
}

func (g guestClient) Freeze(ctx context.Context) error {
	stream, err := g.guest.Freeze(ctx, &pb.Done{})
	if err == nil {
		_, err = stream.Recv()
	}
	return g.broken.fail(ctx, err)
}

// ServeGuest is the far end of [DialGuest]. It serves runtime on the
// connections of l, until l is closed. It calls use for as long as each command
// or file call lasts.
func ServeGuest(l net.Listener, runtime Guest, use func() (done func())) error {
	server := grpc.NewServer(serverOptions(func(ctx context.Context, method string, call func() error) error {
		switch method {
		case pb.GuestService_GetDeadline_FullMethodName, pb.RuntimeService_Services_FullMethodName,
			pb.RuntimeService_Jobs_FullMethodName, pb.RuntimeService_ReadJob_FullMethodName,
			pb.RuntimeService_Listen_FullMethodName, pb.RuntimeService_Accept_FullMethodName, pb.RuntimeService_Dial_FullMethodName:
			// Neither looking at a sandbox nor carrying its traffic is using it.
		default:
			if !isPassive(ctx) {
				defer use()()
			}
		}
		return call()
	})...)
	pb.RegisterGuestServiceServer(server, guestServer{guest: runtime})
	pb.RegisterRuntimeServiceServer(server, &runtimeServer{
		connect: func(context.Context, *pb.Target, ...Capability) (Runtime, error) {
			return keptOpen{runtime}, nil
		},
	})
	defer server.Stop()
	if err := server.Serve(l); !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("serving the guest: %w", err)
	}
	return nil
}

// keptOpen is a Runtime that outlives each call.
type keptOpen struct{ Guest }

func (keptOpen) Close() error { return nil }

type guestServer struct {
	pb.UnimplementedGuestServiceServer
	guest Guest
}

func (s guestServer) SetExpiry(ctx context.Context, m *pb.Expiry) (*pb.Done, error) {
	return &pb.Done{}, s.guest.SetExpiry(ctx, Expiry{At: timeFromWire(m.GetAtMillis()), KeepAlive: time.Duration(m.GetKeepAliveNanos())})
}

func (s guestServer) GetDeadline(ctx context.Context, _ *pb.Done) (*pb.Deadline, error) {
	deadline, err := s.guest.Deadline(ctx)
	return &pb.Deadline{AtMillis: timeToWire(deadline)}, err
}

func (s guestServer) Hold(m *pb.HoldRequest, stream grpc.ServerStreamingServer[pb.Done]) error {
	return keepUp(stream, s.guest.Hold(context.WithValue(stream.Context(), graceKey{}, time.Duration(m.GetGraceNanos()))))
}

func (s guestServer) Freeze(_ *pb.Done, stream grpc.ServerStreamingServer[pb.Done]) error {
	freezer, ok := s.guest.(Freezer)
	if !ok {
		return Errorf(CodeUnsupported, "this guest cannot hold its processes")
	}
	return keepUp(stream, freezer.Freeze(stream.Context()))
}

// keepUp confirms what lasts as long as a call, unless that failed, and waits for its end.
func keepUp(stream grpc.ServerStreamingServer[pb.Done], err error) error {
	if err == nil {
		err = stream.Send(&pb.Done{})
	}
	if err == nil {
		<-stream.Context().Done()
	}
	return err
}
