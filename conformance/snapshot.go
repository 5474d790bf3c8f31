package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

// newSnapshotID returns an unused id, whose snapshot is removed after all of
// the check's sandboxes, since a backend may keep it for as long as they exist.
func (t *trial) newSnapshotID() string {
	id := newName()
	t.lastCleanups = append(t.lastCleanups, func(ctx context.Context) error {
		return t.removeSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: t.owner, Unsettled: t.result.Status == StatusFail})
	})
	return id
}

func (s *suite) removeSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	err := s.withRestart(ctx, func(p *plugin) error {
		if err := p.RemoveSnapshot(ctx, req); err != nil {
			return err
		}
		left, err := p.Snapshots(ctx, sdk.ListRequest{Owner: req.Owner})
		if slices.ContainsFunc(left, func(s sdk.Snapshot) bool { return s.ID == req.ID }) {
			return errors.New("it is still listed after RemoveSnapshot")
		}
		return err
	})
	if err == nil {
		return nil
	}
	s.leaked.Store(true)
	return fmt.Errorf("snapshot %s of owner %s, in home %s, may be left: %w", req.ID, req.Owner, s.target.Home, err)
}

func (b *box) trySnapshot(id string) (sdk.Snapshot, error) {
	return b.plugin.Snapshot(b.ctx, sdk.SnapshotRequest{Ref: b.ref, ID: id})
}

func (b *box) snapshotAs(id string) sdk.Snapshot {
	made, err := b.trySnapshot(id)
	b.ok("Snapshot", err)
	equal(b.trial, "the snapshot's id", made.ID, id)
	equal(b.trial, "whether the snapshot is partial", made.Partial, false)
	return made
}

func (b *box) snapshot() string { return b.snapshotAs(b.newSnapshotID()).ID }

func (t *trial) copyRequest(snapshot string, spec sdk.Spec) sdk.CreateRequest {
	req := t.newRequest(spec)
	req.Snapshot = snapshot
	return req
}

func (t *trial) copyOf(snapshot string) *box {
	return t.createWith(t.plugin, t.copyRequest(snapshot, t.spec))
}

func (t *trial) snapshotsOf(owner string) []sdk.Snapshot {
	snapshots, err := t.plugin.Snapshots(t.ctx, sdk.ListRequest{Owner: owner})
	t.ok("Snapshots", err)
	return snapshots
}

// wantSnapshots requires that an owner has exactly these snapshots, all complete.
func (t *trial) wantSnapshots(owner string, want ...string) {
	var got []string
	for _, s := range t.snapshotsOf(owner) {
		if s.Partial {
			s.ID += " (partial)"
		}
		got = append(got, s.ID)
	}
	slices.Sort(got)
	equalLists(t, "the owner's snapshots", got, slices.Sorted(slices.Values(want)))
}

// wantNoCopy requires that a Create from a snapshot is refused, and makes nothing.
func (t *trial) wantNoCopy(what string, ref sdk.Ref, snapshot string, code sdk.Code) {
	req := t.createRequest(ref)
	req.Snapshot = snapshot
	t.refused("Create from "+what, errorOf(t.plugin.Create(t.ctx, req)), code)
	t.refused("Inspect after that", errorOf(t.plugin.Inspect(t.ctx, ref)), sdk.CodeNotFound)
}
