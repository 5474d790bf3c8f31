package sdk

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of Lease.

func (b *backendClient) Lease(ctx context.Context, req LeaseRequest) (wait func() error, err error) {
	stream, err := b.client.plugin.Lease(ctx, &pb.LeaseRequest{Target: refToWire(b.handle, req.Ref), Pending: req.Pending, GraceNanos: int64(req.Grace)})
	if err := awaitConfirmation(stream, err); err != nil {
		return nil, b.client.broken.fail(ctx, err)
	}
	return func() error {
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			return b.client.broken.fail(ctx, err)
		}
		return nil
	}, nil
}

func (s *pluginServer) Lease(m *pb.LeaseRequest, stream grpc.ServerStreamingServer[pb.Done]) error {
	b, ref, err := s.target(m.GetTarget())
	if err != nil {
		return err
	}
	req := LeaseRequest{Ref: ref, Pending: m.GetPending(), Grace: time.Duration(m.GetGraceNanos())}
	return b.serveLease(stream.Context(), req, func() error { return stream.Send(&pb.Done{}) })
}
