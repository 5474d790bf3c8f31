package sdk

import (
	"cmp"
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about snapshots.

func (b *backendClient) Snapshot(ctx context.Context, req SnapshotRequest) (Snapshot, error) {
	m, err := b.client.plugin.Snapshot(ctx, &pb.SnapshotRequest{Target: refToWire(b.handle, req.Ref), Id: req.ID, Durable: req.Durable, Base: req.Base, ExportFile: req.ExportFile})
	return snapshotFromWire(m), b.client.broken.fail(ctx, err)
}

func (s *pluginServer) Snapshot(ctx context.Context, m *pb.SnapshotRequest) (*pb.SnapshotInfo, error) {
	b, ref, err := s.target(m.GetTarget())
	if err := cmp.Or(err, checkName("snapshot id", m.GetId())); err != nil {
		return nil, err
	}
	snapshotter, err := optional[Snapshotter](ctx, b, CapSnapshot)
	if err == nil && m.GetBase() {
		err = b.require(ctx, CapSnapshotBase)
	}
	if err != nil {
		return nil, err
	}
	defer b.hold(ctx, ref)()
	snapshot, err := snapshotter.Snapshot(ctx, SnapshotRequest{Ref: ref, ID: m.GetId(), Durable: m.GetDurable(), Base: m.GetBase(), ExportFile: m.GetExportFile()})
	return snapshotToWire(snapshot), err
}

// hold pauses keep_alive, which could otherwise run out during a long snapshot. If the
// sandbox cannot be reached, the snapshot itself reports that.
func (b *servedBackend) hold(ctx context.Context, ref Ref) (release func()) {
	runtime, err := b.Connect(ctx, ref)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	if guest, ok := runtime.(Guest); ok {
		// The guest may still be frozen by an interrupted snapshot.
		timeout := time.AfterFunc(2*time.Second, cancel)
		_ = guest.Hold(ctx)
		timeout.Stop()
	}
	return func() {
		cancel()
		_ = runtime.Close()
	}
}

func (b *backendClient) Snapshots(ctx context.Context, req ListRequest) ([]Snapshot, error) {
	m, err := b.client.plugin.Snapshots(ctx, &pb.ListRequest{Backend: b.handle, Owner: req.Owner})
	return mapSlice(m.GetSnapshots(), snapshotFromWire), b.client.broken.failIfServed(ctx, err)
}

func (s *pluginServer) Snapshots(ctx context.Context, m *pb.ListRequest) (*pb.SnapshotsResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err := cmp.Or(err, checkName("owner", m.GetOwner())); err != nil {
		return nil, err
	}
	snapshotter, ok := b.Backend.(Snapshotter)
	if !ok {
		return &pb.SnapshotsResponse{}, nil
	}
	snapshots, err := snapshotter.Snapshots(ctx, ListRequest{Owner: m.GetOwner()})
	return &pb.SnapshotsResponse{Snapshots: mapSlice(snapshots, snapshotToWire)}, err
}

func (b *backendClient) RemoveSnapshot(ctx context.Context, req RemoveSnapshotRequest) error {
	_, err := b.client.plugin.RemoveSnapshot(ctx, &pb.RemoveSnapshotRequest{Backend: b.handle, Id: req.ID, Owner: req.Owner, Unsettled: req.Unsettled})
	return b.client.broken.failIfServed(ctx, err)
}

func (s *pluginServer) RemoveSnapshot(ctx context.Context, m *pb.RemoveSnapshotRequest) (*pb.Done, error) {
	b, err := s.backend(m.GetBackend())
	if err := cmp.Or(err, checkName("snapshot id", m.GetId()), checkName("owner", m.GetOwner())); err != nil {
		return nil, err
	}
	if snapshotter, ok := b.Backend.(Snapshotter); ok {
		err = snapshotter.RemoveSnapshot(ctx, RemoveSnapshotRequest{ID: m.GetId(), Owner: m.GetOwner(), Unsettled: m.GetUnsettled()})
	}
	return &pb.Done{}, err
}

func snapshotToWire(s Snapshot) *pb.SnapshotInfo {
	return &pb.SnapshotInfo{Id: s.ID, BackendId: s.BackendID, Partial: s.Partial, Size: s.Size, CreatedAtMillis: timeToWire(s.CreatedAt)}
}

func snapshotFromWire(m *pb.SnapshotInfo) Snapshot {
	return Snapshot{ID: m.GetId(), BackendID: m.GetBackendId(), Partial: m.GetPartial(), Size: m.GetSize(), CreatedAt: timeFromWire(m.GetCreatedAtMillis())}
}
