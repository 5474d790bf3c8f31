package sdk

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about jobs that have a terminal.

// failTerminalJob explains a plugin or a guest from before those calls.
func (r *runtimeClient) failTerminalJob(ctx context.Context, err error) error {
	switch {
	case !isUnserved(err):
		return r.broken.fail(ctx, err)
	case r.network == nil:
		return Host{}.Require(CapJobTerminal)
	default:
		return Errorf(CodeUnsupported, "%s is not available: an older sbx made the sandbox's guest; replace the sandbox", CapJobTerminal)
	}
}

func (s *runtimeServer) StartTerminalJob(ctx context.Context, m *pb.JobRequest) (*pb.Done, error) {
	if m.GetProcess().GetTerminal() == nil {
		return nil, Errorf(CodeInvalid, "the job's terminal has no size")
	}
	return s.startJob(ctx, m, CapJobTerminal)
}

func (r *runtimeClient) attachJob(ctx context.Context, req ReadJobRequest) (Job, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := r.service.AttachJob(ctx)
	if err != nil {
		return Job{}, r.broken.fail(ctx, err)
	}
	// A stream that has ended gives the reason to Recv.
	_ = stream.Send(&pb.AttachJobRequest{Target: r.target, Id: req.ID, Size: windowToWire(req.Attach.Size)})
	for joined := false; ; {
		m, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return Job{}, r.broken(ctx, errors.New("the job's stream ended early"))
		case err != nil:
			return Job{}, r.failTerminalJob(ctx, err)
		case m.GetJob() != nil:
			return r.job(m.GetJob())
		case m.GetOutput() != nil && req.Output != nil:
			if err := req.Output(JobOutput{Data: m.GetOutput().GetData()}); err != nil {
				return Job{}, err
			}
		case !joined:
			if joined = true; req.Attach.Joined != nil {
				req.Attach.Joined()
			}
			go sendTerminalEvents(ctx, stream, req.Attach.Events)
		}
	}
}

func sendTerminalEvents(ctx context.Context, stream grpc.BidiStreamingClient[pb.AttachJobRequest, pb.ReadJobResponse], events <-chan TerminalEvent) {
	for {
		select {
		case event, open := <-events:
			if !open {
				_ = stream.CloseSend() // always nil
				return
			}
			// If the stream has ended, Recv reports why.
			if event.Size != (WindowSize{}) {
				_ = stream.Send(&pb.AttachJobRequest{Size: windowToWire(event.Size)})
			}
			_, _ = chunkWriter(func(chunk []byte) error { return stream.Send(&pb.AttachJobRequest{Input: chunk}) }).Write(event.Input)
		case <-ctx.Done():
			return
		}
	}
}

func (s *runtimeServer) AttachJob(stream grpc.BidiStreamingServer[pb.AttachJobRequest, pb.ReadJobResponse]) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := checkJobID(first.GetId()); err != nil {
		return err
	}
	events := make(chan TerminalEvent)
	go func() {
		defer close(events)
		for m, err := stream.Recv(); err == nil; m, err = stream.Recv() {
			deliver(ctx, events, TerminalEvent{Input: m.GetInput(), Size: windowFromWire(m.GetSize())}, nil)
		}
	}()
	req := ReadJobRequest{
		ID:     first.GetId(),
		Output: func(piece JobOutput) error { return sendJobOutput(stream, piece) },
		Attach: &Attachment{
			Size: windowFromWire(first.GetSize()), Events: events,
			Joined: func() { _ = stream.Send(&pb.ReadJobResponse{}) }, // if the client is gone, ctx is cancelled
		},
	}
	return s.readJob(ctx, first.GetTarget(), req, stream.Send, CapJobTerminal)
}
