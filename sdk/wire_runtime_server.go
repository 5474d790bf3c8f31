package sdk

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

// runtimeServer serves Runtimes, for a plugin and for the guest alike.
type runtimeServer struct {
	pb.UnimplementedRuntimeServiceServer
	connect func(ctx context.Context, target *pb.Target, needs ...Capability) (Runtime, error)

	// prepare, if set, may change commands before they run.
	prepare func(ctx context.Context, target *pb.Target, commands ...*ExecRequest) error

	listeners syncmap.Map[string, func() (Conn, error)] // their Accept, by id
	running   syncmap.Map[string, *controls]            // by exec id
}

// with checks a call's paths, and makes the call on the target's Runtime.
func (s *runtimeServer) with(ctx context.Context, target *pb.Target, paths []string, call func(Runtime) error, needs ...Capability) error {
	for _, path := range paths {
		if path == "" || strings.ContainsRune(path, 0) {
			return Errorf(CodeInvalid, `%q is not a path; the workspace itself is "."`, path)
		}
	}
	runtime, err := s.connect(ctx, target, needs...)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return call(runtime)
}

func (s *runtimeServer) SetSecrets(ctx context.Context, m *pb.SetSecretsRequest) (*pb.Done, error) {
	if err := checkVariables(m.GetSecrets()); err != nil {
		return nil, err
	}
	return &pb.Done{}, s.with(ctx, m.GetTarget(), nil, func(r Runtime) error {
		return r.SetSecrets(ctx, SetSecretsRequest{Secrets: m.GetSecrets()})
	})
}

func (s *runtimeServer) KillAll(ctx context.Context, m *pb.Target) (*pb.Done, error) {
	return &pb.Done{}, s.with(ctx, m, nil, func(r Runtime) error { return r.KillAll(ctx) })
}

func (s *runtimeServer) Stat(ctx context.Context, m *pb.StatRequest) (*pb.FileInfo, error) {
	var info FileInfo
	err := s.withFiles(ctx, m.GetTarget(), []string{m.GetPath()}, func(r Files) (err error) {
		info, err = r.Stat(ctx, StatRequest{Path: m.GetPath(), FollowLink: m.GetFollowLink()})
		return err
	})
	return fileInfoToWire(info), err
}

func (s *runtimeServer) ReadDir(m *pb.PathRequest, stream grpc.ServerStreamingServer[pb.ReadDirResponse]) error {
	return s.withFiles(stream.Context(), m.GetTarget(), []string{m.GetPath()}, func(r Files) error {
		entries, err := r.ReadDir(stream.Context(), PathRequest{Path: m.GetPath()})
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(entries, batchSize) {
			if err := stream.Send(&pb.ReadDirResponse{Entries: mapSlice(batch, fileInfoToWire)}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *runtimeServer) MakeDir(ctx context.Context, m *pb.PathRequest) (*pb.Done, error) {
	return &pb.Done{}, s.withFiles(ctx, m.GetTarget(), []string{m.GetPath()}, func(r Files) error {
		return r.MakeDir(ctx, PathRequest{Path: m.GetPath()})
	})
}

func (s *runtimeServer) Move(ctx context.Context, m *pb.MoveRequest) (*pb.Done, error) {
	return &pb.Done{}, s.withFiles(ctx, m.GetTarget(), []string{m.GetFrom(), m.GetTo()}, func(r Files) error {
		return r.Move(ctx, MoveRequest{From: m.GetFrom(), To: m.GetTo()})
	})
}

func (s *runtimeServer) Remove(ctx context.Context, m *pb.RemoveRequest) (*pb.Done, error) {
	return &pb.Done{}, s.withFiles(ctx, m.GetTarget(), m.GetPaths(), func(r Files) error {
		return r.Remove(ctx, RemoveRequest{Paths: m.GetPaths(), Mode: RemoveMode(m.GetMode())})
	})
}

func (s *runtimeServer) ReadFile(m *pb.PathRequest, stream grpc.ServerStreamingServer[pb.Chunk]) error {
	return s.read(m, stream, Files.ReadFile)
}

func (s *runtimeServer) Download(m *pb.PathRequest, stream grpc.ServerStreamingServer[pb.Chunk]) error {
	return s.read(m, stream, Files.Download)
}

func (s *runtimeServer) read(m *pb.PathRequest, stream grpc.ServerStreamingServer[pb.Chunk], call func(Files, context.Context, ReadRequest) error) error {
	to := chunkWriter(func(chunk []byte) error { return stream.Send(&pb.Chunk{Data: chunk}) })
	return s.withFiles(stream.Context(), m.GetTarget(), []string{m.GetPath()}, func(r Files) error {
		return call(r, stream.Context(), ReadRequest{Path: m.GetPath(), To: to})
	})
}

func (s *runtimeServer) WriteFile(stream grpc.ClientStreamingServer[pb.WriteRequest, pb.Done]) error {
	return s.write(stream, func(r Files, m *pb.WriteRequest, content io.Reader) error {
		mode := fs.FileMode(m.GetPermissions()).Perm()
		return r.WriteFile(stream.Context(), WriteRequest{Path: m.GetPath(), Mode: mode, Content: content})
	})
}

func (s *runtimeServer) Upload(stream grpc.ClientStreamingServer[pb.WriteRequest, pb.Done]) error {
	return s.write(stream, func(r Files, m *pb.WriteRequest, content io.Reader) error {
		return r.Upload(stream.Context(), UploadRequest{Dir: m.GetPath(), Archive: content})
	})
}

func (s *runtimeServer) write(stream grpc.ClientStreamingServer[pb.WriteRequest, pb.Done], call func(Files, *pb.WriteRequest, io.Reader) error) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	// Some gRPC libraries close a stream on their way to cancelling it.
	content := readToEnd(first, stream.Recv, Errorf(CodeCanceled, "the content was truncated"))
	err = s.withFiles(stream.Context(), first.GetTarget(), []string{first.GetPath()}, func(r Files) error {
		return call(r, first, content)
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&pb.Done{})
}
