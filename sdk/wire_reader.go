package sdk

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of ConnectFiles. A reader is a call that stays open, so it ends
// with its host, and a plugin that lacks the call never sees a reader's name.

// closeTimeout bounds the wait for a plugin to clean up after a reader.
const closeTimeout = time.Minute

// ConnectFiles gives a Runtime that lasts until it is closed, whatever ctx does.
func (b *backendClient) ConnectFiles(ctx context.Context, ref Ref) (Runtime, error) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	target := refToWire(b.handle, ref)
	stream, err := b.client.plugin.ConnectFiles(lasting)
	var reader *pb.Reader
	if err == nil {
		_ = stream.Send(refToWire(b.handle, ref)) // if the stream has ended, Recv reports why
		reader, err = stream.Recv()
	}
	switch target.Reader = reader.GetName(); {
	case isUnserved(err):
		err = Host{}.Require(CapStoppedFiles)
	case errors.Is(err, io.EOF), err == nil && target.GetReader() == "":
		err = Errorf(CodeInternal, "plugin %q opened a sandbox's files without naming a reader; tell its author", b.client.name)
	default:
		err = b.client.broken.fail(ctx, err)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return b.runtimeAt(target, sync.OnceValue(func() error {
		defer cancel()
		defer time.AfterFunc(closeTimeout, cancel).Stop()
		_ = stream.CloseSend() // always nil
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			return b.client.broken.fail(lasting, err)
		}
		return nil
	})), nil
}

func (s *pluginServer) ConnectFiles(stream grpc.BidiStreamingServer[pb.Target, pb.Reader]) error {
	ctx := stream.Context()
	target, err := stream.Recv()
	if err != nil {
		return err
	}
	b, ref, err := s.target(target)
	if err != nil {
		return err
	}
	keeper, err := optional[FileKeeper](ctx, b, CapStoppedFiles)
	if err != nil {
		return notGone(err)
	}
	reader := &fileReader{connect: func() (Runtime, error) { return keeper.ConnectFiles(ctx, ref) }}
	if _, err := reader.current(nil); err != nil {
		return err
	}
	name := rand.Text()
	s.readers.Store(name, reader)
	defer s.readers.Delete(name)
	if stream.Send(&pb.Reader{Name: name}) == nil {
		_, _ = stream.Recv() // the end of the stream, however it comes
	}
	return reader.end()
}

func (s *pluginServer) reader(name string) (Runtime, error) {
	if reader, open := s.readers.Load(name); open {
		return reader, nil
	}
	return nil, errReaderClosed
}
