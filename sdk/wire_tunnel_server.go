package sdk

import (
	"context"
	"io"
	"math"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

type segmentStream = grpc.BidiStreamingServer[pb.Segment, pb.Segment]

func checkPort(port uint32) error {
	if port == 0 || port > math.MaxUint16 {
		return Errorf(CodeInvalid, "%d is not a port from 1 to 65535", port)
	}
	return nil
}

func (s *runtimeServer) Listen(m *pb.ListenRequest, stream grpc.ServerStreamingServer[pb.Done]) error {
	ctx := stream.Context()
	if err := checkPort(m.GetPort()); err != nil && m.GetPort() != 0 {
		return err
	}
	return s.with(ctx, m.GetTarget(), nil, func(r Runtime) error {
		listener, err := r.Listen(ctx, ListenRequest{Port: uint16(m.GetPort())})
		if err != nil {
			return err
		}
		defer listener.Close()
		s.listeners.Store(m.GetListenerId(), listener.Accept)
		defer s.listeners.Delete(m.GetListenerId())
		if err := stream.Send(&pb.Done{}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-listener.Done():
			return Errorf(CodeDied, "the sandbox has ended, or port %d was taken over", m.GetPort())
		}
	})
}

func (s *runtimeServer) Accept(stream segmentStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	accept, open := s.listeners.Load(first.GetListenerId())
	if !open {
		// The client may call Accept before Listen has told it that the port is closed.
		return Errorf(CodeDied, "the sandbox has ended, or the port was taken over")
	}
	conn, err := accept()
	if err != nil {
		return err
	}
	return carry(conn, stream)
}

func (s *runtimeServer) Dial(stream segmentStream) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	m := first.GetDial()
	if err := checkPort(m.GetPort()); err != nil {
		return err
	}
	runtime, err := s.connect(stream.Context(), m.GetTarget(), CapDial)
	if err != nil {
		return err
	}
	defer runtime.Close()
	conn, err := runtime.Dial(stream.Context(), DialRequest{Port: uint16(m.GetPort()), OnlyOwn: m.GetOnlyOwn()})
	if err != nil {
		return err
	}
	return carry(conn, stream)
}

// carry joins a connection to a stream, until the client closes the stream or
// either of them breaks. Then it closes the connection.
func carry(conn Conn, stream segmentStream) error {
	defer conn.Close()
	opened := &pb.Segment{}
	if intercepted, ok := conn.(intercept.Conn); ok {
		opened.Destination = intercepted.To.String()
	}
	if err := stream.Send(opened); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, err := io.Copy(chunkWriter(func(chunk []byte) error { return stream.Send(&pb.Segment{Data: chunk}) }), conn)
		if err == nil {
			err = stream.Send(&pb.Segment{End: true})
		}
		if err != nil {
			end(err)
		}
	}()
	go func() {
		if _, err := io.Copy(conn, readToEnd(&pb.Segment{}, stream.Recv, io.ErrUnexpectedEOF)); err != nil {
			<-sent // a peer that has stopped reading may still have sent data
			end(err)
			return
		}
		_ = conn.CloseWrite() // if it is broken, its reader finds out
		_, err := stream.Recv()
		end(err)
	}()
	<-ctx.Done()
	if err := context.Cause(ctx); err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure, not an end
		return err
	}
	return nil
}
