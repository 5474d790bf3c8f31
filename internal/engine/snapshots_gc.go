package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// setupLifetime is how long a cached setup is kept with no sandbox made from it.
const setupLifetime = 7 * 24 * time.Hour

// abandoned says why a snapshot that nobody holds the lock of can only be litter.
func abandoned(snapshot model.Snapshot) string {
	switch {
	case snapshot.Phase == model.PhaseCreating:
		return "sbx was cut off while taking it"
	case snapshot.Phase == model.PhaseDestroying || snapshot.Kind == model.SnapshotFork:
		return "nothing needs it any more"
	default:
		return ""
	}
}

// sweepSnapshots removes those that judge gives a reason for, passing over any that is in use.
func (p *Project) sweepSnapshots(ctx context.Context, list func() ([]model.Snapshot, error), judge func(model.Snapshot, []model.Snapshot) string, dryRun bool) (removed []Garbage, _ error) {
	sweep := func(id string) error {
		unlock, err := p.engine.lock(ctx, state.LockRequest{Name: state.SnapshotLock(id), Operation: "gc"})
		if _, busy := errors.AsType[*state.LockedError](err); busy {
			return nil
		}
		if err != nil {
			return err
		}
		defer unlock()
		// It may have been finished or used before the lock was free.
		now, err := list()
		i := slices.IndexFunc(now, func(s model.Snapshot) bool { return s.ID == id })
		if i < 0 || judge(now[i], now) == "" {
			return err
		}
		snapshot, gone := now[i], true
		if !dryRun {
			gone, err = p.dropSnapshot(ctx, snapshot)
		}
		if gone {
			what := fmt.Sprintf("snapshot %s of %s of %s", snapshot.Label(), snapshot.Of.Address, snapshot.Of.Project)
			removed = append(removed, Garbage{snapshot.Of.Spec.Backend.Name, what, judge(snapshot, now), id})
		}
		return err
	}
	snapshots, err := list()
	errs := []error{err}
	for _, snapshot := range snapshots {
		if judge(snapshot, snapshots) == "" {
			continue
		}
		if err := sweep(snapshot.ID); err != nil {
			errs = append(errs, fmt.Errorf("removing the snapshot %s: %w", snapshot.Label(), err))
		}
	}
	return removed, errors.Join(errs...)
}

// sweepAbandoned follows a destroy, which may have ended the last copy of a snapshot.
func (p *Project) sweepAbandoned(ctx context.Context) {
	list := func() ([]model.Snapshot, error) { return p.Snapshots(ctx, "") }
	if _, err := p.sweepSnapshots(ctx, list, func(s model.Snapshot, _ []model.Snapshot) string { return abandoned(s) }, false); err != nil {
		p.notice("A snapshot is left for `sbx gc`: %v", err)
	}
}

func (g *collector) collectSnapshots(ctx context.Context, p *Project) error {
	records, err := g.store.All(ctx)
	if err != nil {
		return err
	}
	list := func() ([]model.Snapshot, error) { return g.store.AllSnapshots(ctx) }
	removed, err := p.sweepSnapshots(ctx, list, func(s model.Snapshot, all []model.Snapshot) string { return g.unused(s, all, records) }, g.DryRun)
	g.result.Garbage = append(g.result.Garbage, removed...)
	if err != nil {
		g.warn(err) // as for a sandbox that cannot be reached
	}
	return nil
}

// unused judges a snapshot. One that the user has named is theirs to remove.
func (g *collector) unused(s model.Snapshot, all []model.Snapshot, records []model.Record) string {
	supersedes := func(other model.Snapshot) bool {
		// Any member of a count may be the one that runs their setup.
		mine, theirs := s.Of.Address, other.Of.Address
		peers := mine == theirs || mine.Block == theirs.Block && mine.Kind == model.IndexKey
		// Another backend's, or with shared state another machine's, is of no use in its place.
		peers = peers && other.Of.Spec.Backend.Plugin == s.Of.Spec.Backend.Plugin && other.Of.Scope == s.Of.Scope
		return other.Kind == model.SnapshotSetup && other.Phase == model.PhaseReady && other.Of.Project == s.Of.Project && peers && other.CreatedAt.After(s.UsedAt)
	}
	switch idle := time.Since(s.UsedAt); {
	case abandoned(s) != "" || s.Name != "" || idle < g.Grace:
		return abandoned(s)
	case s.Kind == model.SnapshotSaved:
		if !slices.ContainsFunc(records, func(r model.Record) bool { return r.Instance == s.Of.Instance && r.Address == s.Of.Address }) {
			return "it has no name, and its sandbox is gone"
		}
	case idle >= setupLifetime:
		return "it has not been used for 7 days"
	case slices.ContainsFunc(all, supersedes):
		return "a later setup has taken its place"
	}
	return ""
}

// collectUnrecordedSnapshots reads the records last, for the reason that collectBackend does.
func (g *collector) collectUnrecordedSnapshots(ctx context.Context, b *backend) error {
	listed, err := b.Snapshots(ctx, sdk.ListRequest{Owner: g.store.Owner()})
	if err != nil {
		return fmt.Errorf("listing the snapshots of %s: %w", b.plugin, err)
	}
	recorded, err := g.store.AllSnapshots(ctx)
	if err != nil {
		return err
	}
	for _, found := range listed {
		if slices.ContainsFunc(recorded, func(s model.Snapshot) bool { return s.ID == found.ID }) || time.Since(found.CreatedAt) < g.Grace {
			continue
		}
		err = errors.Join(err, g.removeUnrecordedSnapshot(ctx, b, found.ID, g.store.Owner()))
	}
	return err
}

// removeUnrecordedSnapshot passes over one that its backend needs for a copy, unless it was asked for by name.
func (g *collector) removeUnrecordedSnapshot(ctx context.Context, b *backend, id, owner string) (err error) {
	if !g.DryRun {
		err = b.RemoveSnapshot(ctx, sdk.RemoveSnapshotRequest{ID: id, Owner: owner})
	}
	if err == nil {
		g.result.Garbage = append(g.result.Garbage, Garbage{b.plugin, "snapshot " + id, "it has no record", id})
	} else if sdk.CodeOf(err) != sdk.CodeDenied || g.Owner != "" {
		return fmt.Errorf("removing the snapshot %s of %s: %w", id, b.plugin, err)
	}
	return nil
}
