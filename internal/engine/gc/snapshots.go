package gc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (c *collector) collectSnapshots(ctx context.Context) error {
	records, err := c.store.All(ctx)
	if err != nil {
		return err
	}
	swept, err := snapshot.Sweep{
		List:     c.store.AllSnapshots,
		Unneeded: func(s model.Snapshot, all []model.Snapshot) string { return c.unneeded(s, all, records) },
		DryRun:   c.DryRun,
	}.Run(ctx, c.project)
	for _, s := range swept {
		c.removed(s.Of.Spec.Backend.Name, fmt.Sprintf("snapshot %s of %s of %s", s.Label(), s.Of.Address, s.Of.Project), s.Reason, s.ID)
	}
	c.warn(err) // only a warning, as for a sandbox that cannot be reached
	return nil
}

// unneeded says why a snapshot can go, or is "". Only the user removes one that has a name.
func (c *collector) unneeded(s model.Snapshot, all []model.Snapshot, records []model.Record) string {
	supersedes := func(other model.Snapshot) bool {
		// Any member of a count may be the one that runs their setup.
		mine, theirs := s.Of.Address, other.Of.Address
		peers := mine == theirs || mine.Block == theirs.Block && mine.Kind == model.IndexKey
		// One on another backend, or with shared state on another machine, cannot replace it.
		peers = peers && other.Of.Spec.Backend.Plugin == s.Of.Spec.Backend.Plugin && other.Of.Scope == s.Of.Scope
		// One with more steps may have been made from it.
		peers = peers && len(other.Of.Spec.Setup) <= len(s.Of.Spec.Setup)
		return other.Kind == model.SnapshotSetup && other.Phase == model.PhaseReady && other.Of.Project == s.Of.Project && peers && other.CreatedAt.After(s.UsedAt)
	}
	idle := time.Since(s.UsedAt)
	for _, other := range all {
		if s.Steps > 0 && other.Of.Project == s.Of.Project && other.Key.Extends(s.Key) {
			idle = min(idle, time.Since(other.UsedAt))
		}
	}
	switch abandoned := snapshot.Abandoned(s); {
	case abandoned != "" || s.Name != "" || idle < c.Grace:
		return abandoned
	case s.Kind == model.SnapshotSaved:
		if !slices.ContainsFunc(records, func(r model.Record) bool { return r.Instance == s.Of.Instance && r.Address == s.Of.Address }) {
			return "it has no name, and its sandbox is gone"
		}
	case s.Kind == model.SnapshotBase:
		return "the next run makes its base again"
	case idle >= model.SetupLifetime:
		return "it has not been used for 7 days"
	case slices.ContainsFunc(all, supersedes):
		return "a later setup has taken its place"
	}
	return ""
}

func (c *collector) collectUnrecordedSnapshots(ctx context.Context, b *engine.Backend) error {
	listed, err := b.Snapshots(ctx, sdk.ListRequest{Owner: c.store.Owner()})
	if err != nil {
		return fmt.Errorf("listing the snapshots of %s: %w", b.Plugin, err)
	}
	recorded, err := c.store.AllSnapshots(ctx) // after the listing, as in collectUnrecorded
	if err != nil {
		return err
	}
	for _, found := range listed {
		if slices.ContainsFunc(recorded, func(s model.Snapshot) bool { return s.ID == found.ID }) || time.Since(found.CreatedAt) < c.Grace {
			continue
		}
		// The backend refuses while a sandbox depends on the snapshot.
		if removeErr := c.removeUnrecordedSnapshot(ctx, b, found.ID, c.store.Owner()); sdk.CodeOf(removeErr) != sdk.CodeDenied {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}

func (c *collector) removeUnrecordedSnapshot(ctx context.Context, b *engine.Backend, id, owner string) error {
	if !c.DryRun {
		if err := b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: owner}); err != nil {
			return fmt.Errorf("removing the snapshot %s of %s: %w", id, b.Plugin, err)
		}
	}
	c.removed(b.Plugin, "snapshot "+id, noRecord, id)
	return nil
}
