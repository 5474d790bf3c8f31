package sdk

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

const (
	chunkSize  = 256 << 10 // the most bytes in one message
	batchSize  = 256       // the most list items in one message
	windowSize = 2 << 20   // the most unread bytes in one stream
)

// serverOptions wraps every handler in around, and sends errors with their code.
func serverOptions(around func(ctx context.Context, method string, call func() error) error) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(newChunkCodec()),
		grpc.ReadBufferSize(chunkSize / 2),
		grpc.StaticStreamWindowSize(windowSize),
		grpc.StaticConnWindowSize(4 * windowSize),
		grpc.UnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
			err = around(ctx, info.FullMethod, func() error {
				resp, err = handle(ctx, req)
				return err
			})
			return resp, errorToWire(err)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return errorToWire(around(stream.Context(), info.FullMethod, func() error { return handle(server, stream) }))
		}),
	}
}

func dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(newChunkCodec())),
		grpc.WithWriteBufferSize(chunkSize / 2),
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(4 * windowSize),
		grpc.WithIdleTimeout(0), // neither a plugin nor a guest can be dialled again
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
	}
}

func errorToWire(err error) error {
	if err == nil {
		return nil
	}
	detailed, detailErr := status.New(codes.Unknown, string(CodeOf(err))).
		WithDetails(&pb.Error{Code: string(CodeOf(err)), Message: err.Error()})
	if detailErr != nil {
		return status.Error(codes.Internal, err.Error())
	}
	return detailed.Err()
}

// A transportError explains a broken transport, which means one thing for a plugin and
// another for a guest. Its methods convert gRPC errors to the contract's.
type transportError func(ctx context.Context, transport error) error

func (broken transportError) fail(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	answer := status.Convert(err)
	for _, detail := range answer.Details() {
		if e, ok := detail.(*pb.Error); ok {
			return Errorf(Code(e.GetCode()), "%s", e.GetMessage())
		}
	}
	switch answer.Code() {
	case codes.Unimplemented:
		return Errorf(CodeUnsupported, "%s", answer.Message())
	case codes.DeadlineExceeded:
		// The other side's copy of the deadline can pass before ours.
		return context.DeadlineExceeded
	case codes.ResourceExhausted:
		return Errorf(CodeInvalid, "%s", answer.Message())
	default:
		return broken(ctx, errors.New(answer.Message()))
	}
}

// failIfServed is fail for an optional call: one that is not implemented counts as an
// empty answer.
func (broken transportError) failIfServed(ctx context.Context, err error) error {
	if isUnserved(err) {
		return nil
	}
	return broken.fail(ctx, err)
}

// isUnserved reports whether the other side does not implement the call at all.
func isUnserved(err error) bool {
	answer := status.Convert(err)
	return answer.Code() == codes.Unimplemented && len(answer.Details()) == 0
}

// sharedSender lets several goroutines send on one stream, and fails sends made after
// the handler has returned.
type sharedSender[Message any] struct {
	mu     sync.Mutex
	stream interface{ Send(*Message) error }
}

func (s *sharedSender[Message]) send(m *Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return io.ErrClosedPipe
	}
	return s.stream.Send(m)
}

func (s *sharedSender[Message]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = nil
}

// chunkWriter sends what is written to it, in messages of bounded size.
type chunkWriter func(chunk []byte) error

func (send chunkWriter) Write(p []byte) (int, error) {
	written := 0
	for chunk := range slices.Chunk(p, chunkSize) {
		if err := send(chunk); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// chunkReader reads the messages of a stream as bytes.
type chunkReader struct {
	receive     func() ([]byte, error) // the caller owns the returned chunk
	chunk, rest []byte
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if err := r.fill(); err != nil {
		return 0, err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// take returns the next chunk, which is valid until the next call.
func (r *chunkReader) take() (chunk []byte, err error) {
	if err = r.fill(); err == nil {
		n := min(len(r.rest), chunkSize)
		chunk, r.rest = r.rest[:n], r.rest[n:]
	}
	return chunk, err
}

func (r *chunkReader) fill() error {
	for len(r.rest) == 0 {
		chunkBuffers.Put(&r.chunk)
		var err error
		r.chunk, err = r.receive()
		if r.rest = r.chunk; err != nil {
			return err
		}
	}
	return nil
}

// dataMessage is a part of a transfer whose last message marks its end.
type dataMessage interface {
	GetData() []byte
	GetEnd() bool
}

// readToEnd reads first and the messages that follow it. It gives EOF only after one that
// marks the end, and the error truncated if the stream ends before that.
func readToEnd[Message dataMessage](first Message, receive func() (Message, error), truncated error) io.Reader {
	ended := first.GetEnd()
	return &chunkReader{rest: first.GetData(), receive: func() ([]byte, error) {
		if ended {
			return nil, io.EOF
		}
		m, err := receive()
		if ended = m.GetEnd(); errors.Is(err, io.EOF) {
			err = truncated
		}
		return m.GetData(), err
	}}
}

// sendAll sends what it reads until the source or the stream ends. It returns only the
// source's error, since the stream's is reported by Recv.
func sendAll(source io.Reader, send func(chunk []byte) error) error {
	buffer := chunkBuffers.Get(chunkSize)
	defer chunkBuffers.Put(buffer)
	next := func() ([]byte, error) {
		n, err := source.Read(*buffer)
		return (*buffer)[:n], err
	}
	if relayed, ok := source.(*chunkReader); ok {
		next = relayed.take
	}
	for {
		chunk, err := next()
		if len(chunk) > 0 && send(chunk) != nil {
			return nil
		}
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure, not an end
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// streamCall is a call that is answered by a stream of messages.
type streamCall[Request, Message any] = func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Message], error)

// receiveAll makes a call, and passes each message to use until the stream ends.
func receiveAll[Request, Message any](ctx context.Context, broken transportError, call streamCall[Request, Message], req *Request, use func(*Message) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := call(ctx, req)
	if err != nil {
		return broken.fail(ctx, err)
	}
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return broken.fail(ctx, err)
		}
		if err := use(message); err != nil {
			return err
		}
	}
}

// awaitConfirmation waits for the single reply of a long-lived call, unless err is set.
func awaitConfirmation(stream grpc.ServerStreamingClient[pb.Done], err error) error {
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}
