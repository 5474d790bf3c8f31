package snapshot

import (
	"context"
	"errors"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// RemoveByLabel removes snapshots by name or id, once it has found them all.
func RemoveByLabel(ctx context.Context, p *project.Project, labels []string) error {
	snapshots := make([]model.Snapshot, len(labels))
	for i, label := range labels {
		var err error
		if snapshots[i], err = Find(ctx, p, label); err != nil {
			return err
		}
	}
	return Remove(ctx, p, snapshots)
}

// Remove waits for each snapshot's lock, removes it, and tells the user.
func Remove(ctx context.Context, p *project.Project, snapshots []model.Snapshot) error {
	var errs []error
	for _, snapshot := range snapshots {
		unlock, err := Lock(ctx, p, snapshot.ID)
		if err != nil {
			return errors.Join(append(errs, err)...)
		}
		switch gone, err := removeLocked(ctx, p, snapshot); {
		case err != nil:
			errs = append(errs, fmt.Errorf("removing the snapshot %s: %w", snapshot.Label(), err))
		case gone:
			p.Notice("Removed the snapshot %s.", snapshot.Label())
		default:
			p.Notice("The snapshot %s will go with the last sandbox that was made from it.", snapshot.Label())
		}
		unlock()
	}
	return errors.Join(errs...)
}

// removeLocked needs the snapshot's exclusive lock. If a sandbox still depends on the
// snapshot, its record stays, marked for a later sweep.
func removeLocked(ctx context.Context, p *project.Project, snapshot model.Snapshot) (gone bool, err error) {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), engine.CleanupTimeout)
	defer cancel()
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return false, err
	}
	b, err := p.Route(ctx, snapshot.Of)
	if err != nil {
		return false, err
	}
	snapshot.Phase, snapshot.Name = model.PhaseDestroying, ""
	if err := store.PutSnapshot(ctx, snapshot, nil); err != nil {
		return false, err
	}
	err = b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: snapshot.ID, Owner: store.Owner(), Unsettled: snapshot.Unsettled})
	if sdk.CodeOf(err) == sdk.CodeDenied {
		return false, nil
	}
	if err == nil {
		err = p.Engine.Baseline(snapshot.ID).Remove()
	}
	if err == nil {
		err = store.DeleteSnapshot(ctx, snapshot.ID)
	}
	return err == nil, err
}
