package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sbx-provisioner/sbx/sdk/internal/fdpass"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Guest is the Runtime served by sbx's own process inside a sandbox. That process also
// ends the sandbox when it expires.
type Guest interface {
	Runtime
	Surveyor
	JobRunner

	// SetExpiry replaces the guest's expiry until it restarts, and resets keep_alive.
	SetExpiry(ctx context.Context, expiry Expiry) error

	// Deadline is when the sandbox will end if it stays idle, or zero for never.
	Deadline(ctx context.Context) (time.Time, error)

	// Hold pauses keep_alive until ctx ends. It returns once the pause is in effect.
	Hold(ctx context.Context) error
}

// GuestClient is a connection to a guest. A Runtime that changes some of its calls embeds
// it, and so keeps the others, including those that later releases add.
type GuestClient interface {
	Guest
	UserSwitcher
	Freezer

	// Only this package implements it, so a new method breaks nobody.
	isGuestClient()
}

// GuestOptions adjust [NewGuestClient].
type GuestOptions struct {
	// ExplainLoss, if set, gives the error for a call that failed because the stream
	// broke. It is for one that can break while its sandbox keeps running, as a stream
	// through a remote API can. lost is the default, and has [CodeDied]. ctx is the call's.
	ExplainLoss func(ctx context.Context, lost error) error
}

// DialGuest is [NewGuestClient] with no options. Its result is a [GuestClient].
func DialGuest(conn net.Conn) (Guest, error) { return NewGuestClient(conn, GuestOptions{}) }

// NewGuestClient returns a client for the guest at the other end of stream, which can be any
// reliable byte stream, or a pair from [JoinStreams]. Closing the client closes it. A call fails
// with [ErrGuestFrozen] if the guest is silent for 10 s, and with [CodeDied] if the stream breaks.
func NewGuestClient(stream io.ReadWriteCloser, options GuestOptions) (GuestClient, error) {
	conn, ok := stream.(net.Conn)
	if !ok {
		conn = joinedStreams{streamConn{stream, stream}, stream.Close}
	}
	var used atomic.Bool
	watched := &watchedConn{Conn: conn}
	var inbox *fdpass.Receiver
	if socket, ok := conn.(*net.UnixConn); ok && runtime.GOOS == "linux" {
		inbox = fdpass.NewReceiver(socket)
		watched.Conn = inbox
	}
	client, err := grpc.NewClient("passthrough:///guest", append(dialOptions(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return watched, nil
		}),
		grpc.WithUnaryInterceptor(watched.unary),
		grpc.WithStreamInterceptor(watched.stream),
		// Without this, a guest with a slow handshake would be reported as dead, and its files as lost.
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 365 * 24 * time.Hour}),
	)...)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to the guest: %w", err), conn.Close())
	}
	watched.Ping = func(ctx context.Context) { _ = client.Invoke(ctx, pingMethod, &pb.Done{}, &pb.Done{}) }
	service := pb.NewGuestServiceClient(client)
	return guestClient{service, &runtimeClient{
		service: pb.NewRuntimeServiceClient(client),
		network: &networkClient{service: service, inbox: inbox},
		broken: func(ctx context.Context, transport error) error {
			lost := Errorf(CodeDied, "lost the connection to the sandbox (%w)", transport)
			if options.ExplainLoss != nil {
				return options.ExplainLoss(ctx, lost)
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

func (guestClient) isGuestClient() {}

func (g guestClient) SetExpiry(ctx context.Context, expiry Expiry) error {
	_, err := g.guest.SetExpiry(ctx, &pb.Expiry{AtMillis: timeToWire(expiry.At), KeepAliveNanos: int64(expiry.KeepAlive)})
	return g.broken.fail(ctx, err)
}

func (g guestClient) Deadline(ctx context.Context) (time.Time, error) {
	m, err := g.guest.GetDeadline(ctx, &pb.Done{})
	return timeFromWire(m.GetAtMillis()), g.broken.fail(ctx, err)
}

func (g guestClient) Hold(ctx context.Context) error {
	return g.broken.fail(ctx, awaitConfirmation(g.guest.Hold(ctx, &pb.HoldRequest{GraceNanos: int64(LeaseGrace(ctx))})))
}

func (g guestClient) Freeze(ctx context.Context) error {
	return g.broken.fail(ctx, awaitConfirmation(g.guest.Freeze(ctx, &pb.Done{})))
}

// ServeGuest is the server for [DialGuest]. It serves runtime on the connections of l
// until l is closed. It calls use at the start of each command or file call, and done at
// its end.
func ServeGuest(l net.Listener, runtime Guest, use func() (done func())) error {
	server := grpc.NewServer(serverOptions(func(ctx context.Context, method string, call func() error) error {
		switch method {
		case pb.GuestService_GetDeadline_FullMethodName, pb.RuntimeService_Services_FullMethodName, pb.RuntimeService_CheckServiceControl_FullMethodName,
			pb.RuntimeService_Jobs_FullMethodName, pb.RuntimeService_ReadJob_FullMethodName,
			pb.RuntimeService_Listen_FullMethodName, pb.RuntimeService_Accept_FullMethodName, pb.RuntimeService_Dial_FullMethodName,
			pb.GuestService_Intercept_FullMethodName, pb.GuestService_LendSocket_FullMethodName:
			// Status queries and network traffic do not reset keep_alive.
		default:
			if !isPassive(ctx) {
				defer use()()
			}
		}
		return call()
	})...)
	calls := &runtimeServer{
		connect: func(context.Context, *pb.Target, ...Capability) (Runtime, error) {
			return keptOpen{runtime}, nil
		},
	}
	pb.RegisterGuestServiceServer(server, guestServer{guest: runtime, calls: calls, endInterception: new(atomic.Pointer[context.CancelFunc])})
	pb.RegisterRuntimeServiceServer(server, calls)
	defer server.Stop()
	if err := server.Serve(fdpass.Listener{Listener: l}); !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("serving the guest: %w", err)
	}
	return nil
}

// keptOpen is a Runtime that outlives each call.
type keptOpen struct{ Guest }

func (keptOpen) Close() error { return nil }

func (k keptOpen) FilesAs(ctx context.Context, user string) (Files, error) {
	return FilesAs(ctx, k.Guest, user)
}

type guestServer struct {
	pb.UnimplementedGuestServiceServer
	guest Guest
	calls *runtimeServer

	endInterception *atomic.Pointer[context.CancelFunc] // of the last call to Intercept
}

func (s guestServer) SetExpiry(ctx context.Context, m *pb.Expiry) (*pb.Done, error) {
	return &pb.Done{}, s.guest.SetExpiry(ctx, Expiry{At: timeFromWire(m.GetAtMillis()), KeepAlive: time.Duration(m.GetKeepAliveNanos())})
}

func (s guestServer) GetDeadline(ctx context.Context, _ *pb.Done) (*pb.Deadline, error) {
	deadline, err := s.guest.Deadline(ctx)
	return &pb.Deadline{AtMillis: timeToWire(deadline)}, err
}

func (s guestServer) Hold(m *pb.HoldRequest, stream grpc.ServerStreamingServer[pb.Done]) error {
	return confirmAndWait(stream, s.guest.Hold(context.WithValue(stream.Context(), graceKey{}, time.Duration(m.GetGraceNanos()))))
}

func (s guestServer) Freeze(_ *pb.Done, stream grpc.ServerStreamingServer[pb.Done]) error {
	freezer, ok := s.guest.(Freezer)
	if !ok {
		return Errorf(CodeUnsupported, "this guest cannot freeze its processes")
	}
	return confirmAndWait(stream, freezer.Freeze(stream.Context()))
}

// confirmAndWait sends the single reply of a long-lived call, unless err is set, and
// waits for the call to end.
func confirmAndWait(stream grpc.ServerStreamingServer[pb.Done], err error) error {
	if err == nil {
		err = stream.Send(&pb.Done{})
	}
	if err == nil {
		<-stream.Context().Done()
	}
	return err
}
