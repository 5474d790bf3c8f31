package sdk

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// runtimeClient is a Runtime in another process: a plugin's or a guest's.
type runtimeClient struct {
	service pb.RuntimeServiceClient
	target  *pb.Target
	broken  transportError
	who     string // what errors call a plugin
	close   func() error
	network *networkClient // nil for a plugin
}

type execStream = grpc.BidiStreamingClient[pb.ExecRequest, pb.ExecResponse]

func (r *runtimeClient) Close() error { return r.close() }

func (r *runtimeClient) Exec(ctx context.Context, req ExecRequest) (ExecResult, error) {
	if err := r.checkServiceControl(ctx, req.Service != ""); err != nil {
		return ExecResult{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := r.service.Exec(ctx)
	if err != nil {
		return ExecResult{}, r.broken.fail(ctx, err)
	}
	command := commandToWire(req)
	command.Target, command.ExecId = r.target, rand.Text()
	// A stream that has ended gives EOF here, and the reason to Recv.
	if err := stream.Send(&pb.ExecRequest{Command: command}); err != nil && !errors.Is(err, io.EOF) {
		return ExecResult{}, r.broken.fail(ctx, err)
	}

	for started := false; ; {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return ExecResult{}, r.broken(ctx, errors.New("the command's stream ended with no exit status"))
		}
		if err != nil {
			return ExecResult{}, r.broken.fail(ctx, err)
		}
		switch event := m.GetEvent().(type) {
		case *pb.ExecResponse_Started:
			if !started {
				started = true
				r.attach(ctx, cancel, stream, command.GetExecId(), req)
			}
		case *pb.ExecResponse_Stdout:
			err = writeOutput(req.Stdout, event.Stdout)
		case *pb.ExecResponse_Stderr:
			err = writeOutput(req.Stderr, event.Stderr)
		case *pb.ExecResponse_Exit:
			return r.result(event.Exit)
		}
		if err != nil {
			return ExecResult{}, err
		}
	}
}

func (r *runtimeClient) result(m *pb.Exit) (ExecResult, error) {
	// A process exits with the low byte, so 256 would read as success.
	if m.GetReason() == "" || m.GetCode() < 0 || m.GetCode() > 255 {
		return ExecResult{}, Errorf(CodeInternal, "%s gave an exit status that makes no sense: code %d, reason %q", cmp.Or(r.who, "the guest"), m.GetCode(), m.GetReason())
	}
	return ExecResult{ExitCode: int(m.GetCode()), Reason: ExitReason(m.GetReason()), Limit: Capability(m.GetLimit())}, nil
}

func writeOutput(to io.Writer, chunk []byte) error {
	defer chunkBuffers.Put(&chunk)
	if to == nil {
		return nil
	}
	if _, err := to.Write(chunk); err != nil {
		return fmt.Errorf("writing the command's output: %w", err)
	}
	return nil
}

// attach feeds a started command its input, signals, window sizes and pauses.
func (r *runtimeClient) attach(ctx context.Context, abort context.CancelCauseFunc, stream execStream, id string, req ExecRequest) {
	if req.Started != nil {
		req.Started()
	}
	if req.Signals != nil || req.Resizes != nil {
		go r.control(ctx, abort, id, req.Signals, req.Resizes)
	}
	if req.Pauses != nil {
		go r.pause(ctx, id, req.Pauses)
	}
	if req.Stdin == nil {
		return
	}
	go func() {
		err := sendAll(req.Stdin, func(chunk []byte) error { return stream.Send(&pb.ExecRequest{Stdin: chunk}) })
		if err != nil {
			// Abort, or the command would take truncated input as complete.
			abort(fmt.Errorf("reading the command's input: %w", err))
			return
		}
		_ = stream.CloseSend() // always nil
	}()
}

func (r *runtimeClient) control(ctx context.Context, abort context.CancelCauseFunc, id string, signals <-chan Signal, resizes <-chan WindowSize) {
	for {
		m := &pb.ControlRequest{ExecId: id}
		select {
		case signal, open := <-signals:
			if !open {
				signals = nil
				continue
			}
			m.Action = &pb.ControlRequest_Signal{Signal: string(signal)}
		case size, open := <-resizes:
			if !open {
				resizes = nil
				continue
			}
			m.Action = &pb.ControlRequest_Resize{Resize: windowToWire(size)}
		case <-ctx.Done():
			return
		}
		// Whatever else breaks this call breaks the command's stream, which reports it.
		if _, err := r.service.Control(ctx, m); errors.Is(err, frozenOnWire()) && m.GetResize() == nil {
			abort(ErrGuestFrozen)
		}
	}
}

func (r *runtimeClient) pause(ctx context.Context, id string, pauses <-chan bool) {
	for {
		select {
		case paused, open := <-pauses:
			if !open {
				return
			}
			// Where the call is unknown, the command runs on.
			_, _ = r.service.Pause(ctx, &pb.PauseRequest{ExecId: id, Paused: paused})
		case <-ctx.Done():
			return
		}
	}
}

func (r *runtimeClient) SetSecrets(ctx context.Context, req SetSecretsRequest) error {
	_, err := r.service.SetSecrets(ctx, &pb.SetSecretsRequest{Target: r.target, Secrets: req.Secrets})
	return r.broken.fail(ctx, err)
}

func (r *runtimeClient) KillAll(ctx context.Context) error {
	_, err := r.service.KillAll(ctx, cmp.Or(r.target, &pb.Target{}))
	return r.broken.fail(ctx, err)
}

func (r *runtimeClient) Stat(ctx context.Context, req StatRequest) (FileInfo, error) {
	m, err := r.service.Stat(ctx, &pb.StatRequest{Target: r.target, Path: req.Path, FollowLink: req.FollowLink})
	if err != nil {
		return FileInfo{}, r.broken.fail(ctx, err)
	}
	return fileInfoFromWire(m), nil
}

const (
	// maxListing bounds what a sandbox can make this side hold in memory.
	maxListing = 256 << 20

	entryOverhead = 80 // what an entry takes besides its strings
)

func listingSize(entries []*pb.FileInfo) (size int) {
	for _, entry := range entries {
		size += entryOverhead + len(entry.GetName()) + len(entry.GetLinkTarget())
	}
	return size
}

func (r *runtimeClient) ReadDir(ctx context.Context, req PathRequest) ([]FileInfo, error) {
	var entries []FileInfo
	size := 0
	err := receiveAll(ctx, r.broken, r.service.ReadDir, &pb.PathRequest{Target: r.target, Path: req.Path}, func(m *pb.ReadDirResponse) error {
		if size += listingSize(m.GetEntries()); size > maxListing {
			return Errorf(CodeInvalid, "%s has too many entries to list", req.Path)
		}
		entries = append(entries, mapSlice(m.GetEntries(), fileInfoFromWire)...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

func (r *runtimeClient) MakeDir(ctx context.Context, req PathRequest) error {
	_, err := r.service.MakeDir(ctx, &pb.PathRequest{Target: r.target, Path: req.Path})
	return r.broken.fail(ctx, err)
}

func (r *runtimeClient) Move(ctx context.Context, req MoveRequest) error {
	_, err := r.service.Move(ctx, &pb.MoveRequest{Target: r.target, From: req.From, To: req.To})
	return r.broken.fail(ctx, err)
}

func (r *runtimeClient) Remove(ctx context.Context, req RemoveRequest) error {
	_, err := r.service.Remove(ctx, &pb.RemoveRequest{Target: r.target, Paths: req.Paths, Mode: pb.RemoveMode(req.Mode)})
	return r.broken.fail(ctx, err)
}

func (r *runtimeClient) ReadFile(ctx context.Context, req ReadRequest) error {
	return r.read(ctx, req, r.service.ReadFile)
}

func (r *runtimeClient) Download(ctx context.Context, req ReadRequest) error {
	return r.read(ctx, req, r.service.Download)
}

func (r *runtimeClient) read(ctx context.Context, req ReadRequest, call streamCall[pb.PathRequest, pb.Chunk]) error {
	return receiveAll(ctx, r.broken, call, &pb.PathRequest{Target: r.target, Path: req.Path}, func(m *pb.Chunk) error {
		defer chunkBuffers.Put(&m.Data)
		_, err := req.To.Write(m.GetData())
		return err
	})
}

func (r *runtimeClient) WriteFile(ctx context.Context, req WriteRequest) error {
	first := &pb.WriteRequest{Target: r.target, Path: req.Path, Permissions: uint32(req.Mode.Perm())}
	return r.write(ctx, first, req.Content, r.service.WriteFile)
}

func (r *runtimeClient) Upload(ctx context.Context, req UploadRequest) error {
	return r.write(ctx, &pb.WriteRequest{Target: r.target, Path: req.Dir}, req.Archive, r.service.Upload)
}

type writeCall func(context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[pb.WriteRequest, pb.Done], error)

func (r *runtimeClient) write(ctx context.Context, first *pb.WriteRequest, content io.Reader, call writeCall) error {
	// Returning early cancels the stream, so truncated content never looks complete.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := call(ctx)
	if err != nil {
		return r.broken.fail(ctx, err)
	}
	// Sending has its own goroutine so that a refusal or a cancellation is not
	// stuck behind a source that has nothing to read yet.
	go func() {
		if stream.Send(first) == nil && content != nil {
			if err := sendAll(content, func(chunk []byte) error { return stream.Send(&pb.WriteRequest{Data: chunk}) }); err != nil {
				cancel(err)
				return
			}
		}
		_ = stream.Send(&pb.WriteRequest{End: true}) // if the stream has ended, RecvMsg reports why
		_ = stream.CloseSend()
	}()
	return r.broken.fail(ctx, stream.RecvMsg(&pb.Done{}))
}
