package sdk

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// sparse is a plugin written without the SDK, which leaves out what it can.
type sparse struct {
	pb.UnimplementedPluginServiceServer
	inspected atomic.Bool
}

func (s *sparse) Inspect(_ context.Context, m *pb.Target) (*pb.Sandbox, error) {
	if s.inspected.Swap(true) {
		return sandboxToWire(Sandbox{ID: m.GetId(), Status: StatusStopped}), nil
	}
	return sandboxToWire(Sandbox{ID: m.GetId(), Status: StatusRunning}), nil
}

// refusing serves a call, and fails it under the status of a missing one.
type refusing struct {
	pb.UnimplementedPluginServiceServer
}

func (refusing) RemoveSnapshot(context.Context, *pb.RemoveSnapshotRequest) (*pb.Done, error) {
	answer, err := status.New(codes.Unimplemented, "").WithDetails(&pb.Error{Code: string(CodeDenied)})
	if err != nil {
		return nil, err
	}
	return nil, answer.Err()
}

func backendServedBy(t *testing.T, plugin pb.PluginServiceServer) *backendClient {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer()
	pb.RegisterPluginServiceServer(server, plugin)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///plugin", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &backendClient{client: &Client{
		plugin: pb.NewPluginServiceClient(conn), runtime: pb.NewRuntimeServiceClient(conn), broken: func(_ context.Context, err error) error { return err },
	}}
}

func codeOfCall[Answer any](_ Answer, err error) Code { return CodeOf(err) }

func TestCallsThatAPluginLeavesOut(t *testing.T) {
	ctx, b, ref := t.Context(), backendServedBy(t, &sparse{}), Ref{ID: "a", Owner: "me"}
	runtime, err := b.Connect(ctx, ref)
	if err != nil {
		t.Fatal(err)
	}
	for call, code := range map[string]struct{ got, want Code }{
		"Collect":        {codeOfCall(b.Collect(ctx, CollectRequest{})), ""},
		"Caches":         {codeOfCall(b.Caches(ctx)), ""},
		"RemoveCache":    {CodeOf(b.RemoveCache(ctx, RemoveCacheRequest{})), ""},
		"Snapshots":      {codeOfCall(b.Snapshots(ctx, ListRequest{})), ""},
		"RemoveSnapshot": {CodeOf(b.RemoveSnapshot(ctx, RemoveSnapshotRequest{})), ""},
		"Refusals":       {codeOfCall(b.Refusals(ctx, ref)), ""},
		"Services":       {codeOfCall(runtime.Services(ctx)), ""},
		"StopService":    {CodeOf(runtime.StopService(ctx, StopServiceRequest{})), ""},
		"Snapshot":       {codeOfCall(b.Snapshot(ctx, SnapshotRequest{})), CodeUnsupported},
		"NetworkLog":     {codeOfCall(b.NetworkLog(ctx, ref)), CodeUnsupported},
		"RestartGateway": {CodeOf(b.RestartGateway(ctx, ref)), CodeUnsupported},
		"Review":         {codeOfCall(b.Review(ctx, ReviewRequest{})), CodeUnsupported},
		"ConnectFiles":   {codeOfCall(b.ConnectFiles(ctx, ref)), CodeUnsupported},
		"List":           {codeOfCall(b.List(ctx, ListRequest{})), CodeUnsupported},
		"Owners":         {codeOfCall(b.Owners(ctx, ListRequest{})), CodeUnsupported},
		"FilesAs":        {codeOfCall(FilesAs(ctx, runtime, "root")), CodeUnsupported},
		"Destroy":        {CodeOf(b.Destroy(ctx, DestroyRequest{})), CodeUnsupported},
	} {
		if code.got != code.want {
			t.Errorf("%s gave %q, want %q", call, code.got, code.want)
		}
	}
	if ended, err := b.Wait(ctx, ref); err != nil || ended.Status != StatusStopped {
		t.Errorf("Wait gave a sandbox that is %q: %v", ended.Status, err)
	}
}

func TestRefusalIsNotTakenForACallLeftOut(t *testing.T) {
	if err := backendServedBy(t, refusing{}).RemoveSnapshot(t.Context(), RemoveSnapshotRequest{}); CodeOf(err) != CodeDenied {
		t.Errorf("got %q: %v", CodeOf(err), err)
	}
}
