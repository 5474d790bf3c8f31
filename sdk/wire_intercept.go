package sdk

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/sbx-provisioner/sbx/sdk/internal/fdpass"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls with which a gateway uses its sandbox's network namespace.

// networkClient is the part of a runtimeClient that only a guest's has.
type networkClient struct {
	service pb.GuestServiceClient

	borrowing sync.Mutex
	inbox     *fdpass.Receiver // nil unless the guest is on a Unix socket
}

var errGuestCannotIntercept = Errorf(CodeUnsupported, "an older sbx made the sandbox's guest; replace the sandbox")

// borrowSocket returns a new socket of the guest's.
func (r *runtimeClient) borrowSocket(ctx context.Context, family, kind, protocol int) (int, error) {
	if r.network.inbox == nil {
		return -1, fdpass.ErrNotPassed
	}
	r.network.borrowing.Lock()
	defer r.network.borrowing.Unlock()
	if _, err := r.network.service.LendSocket(ctx, &pb.SocketRequest{Family: int32(family), Type: int32(kind), Protocol: int32(protocol)}); err != nil {
		return -1, r.broken.fail(ctx, err)
	}
	return r.network.inbox.Take()
}

// intercept has the guest pass on what it intercepts, and says whether the namespace is set up for that.
func (r *runtimeClient) intercept(ctx context.Context) (_ Listener, isSetUp bool, _ error) {
	listener, reply, err := openListener(ctx, r, func(ctx context.Context, id string) (grpc.ServerStreamingClient[pb.Interception], error) {
		return r.network.service.Intercept(ctx, &pb.InterceptRequest{ListenerId: id})
	})
	if CodeOf(err) == CodeUnsupported {
		err = errGuestCannotIntercept
	}
	return listener, reply.GetSetUp(), err
}

// sockets fails unless the Runtime runs in its sandbox's network namespace.
func (s guestServer) sockets() (intercept.Sockets, error) {
	if inside, ok := s.guest.(interface {
		OpenSocket(family, kind, protocol int) (int, error)
	}); ok {
		return inside.OpenSocket, nil
	}
	return nil, Errorf(CodeUnsupported, "this guest cannot open sockets")
}

func (s guestServer) LendSocket(ctx context.Context, m *pb.SocketRequest) (*pb.Done, error) {
	open, err := s.sockets()
	if err != nil {
		return nil, err
	}
	fd, err := open(int(m.GetFamily()), int(m.GetType()), int(m.GetProtocol()))
	if err != nil {
		return nil, err
	}
	caller, _ := peer.FromContext(ctx) // every call has one
	return &pb.Done{}, fdpass.Attach(caller.Addr, fd)
}

func (s guestServer) Intercept(m *pb.InterceptRequest, stream grpc.ServerStreamingServer[pb.Interception]) error {
	open, err := s.sockets()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(stream.Context())
	defer end()
	// The earlier client may be dead although its stream is still open.
	if endEarlier := s.endInterception.Swap(&end); endEarlier != nil {
		(*endEarlier)()
	}
	listener, err := intercept.Listen(ctx, open)
	if err != nil {
		return err
	}
	listener.AcceptLookups()
	s.calls.listeners.Store(m.GetListenerId(), func() (Conn, error) { return listener.Accept() })
	defer s.calls.listeners.Delete(m.GetListenerId())
	if err := stream.Send(&pb.Interception{SetUp: intercept.IsSetUp(open)}); err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
