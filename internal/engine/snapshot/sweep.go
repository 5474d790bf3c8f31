package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
)

// Sweep removes the snapshots that are no longer needed, and skips any that is locked.
type Sweep struct {
	List func(context.Context) ([]model.Snapshot, error)

	// Unneeded says why one of the listed snapshots can go, or is "" to keep it.
	Unneeded func(snapshot model.Snapshot, all []model.Snapshot) string

	DryRun bool
}

// Swept is a snapshot that a sweep removed, or would.
type Swept struct {
	model.Snapshot
	Reason string
}

// Run does the sweep. It goes on after a failure.
func (s Sweep) Run(ctx context.Context, p *project.Project) (removed []Swept, _ error) {
	sweepOne := func(id string) error {
		unlock, err := p.Engine.Lock(ctx, state.LockRequest{Name: state.SnapshotLock(id), Operation: "gc"})
		if _, busy := errors.AsType[*state.LockedError](err); busy {
			return nil
		}
		if err != nil {
			return err
		}
		defer unlock()
		// It may have been finished or used before the lock was free.
		now, err := s.List(ctx)
		i := slices.IndexFunc(now, func(snapshot model.Snapshot) bool { return snapshot.ID == id })
		if i < 0 {
			return err
		}
		reason := s.Unneeded(now[i], now)
		gone := reason != ""
		if gone && !s.DryRun {
			gone, err = removeLocked(ctx, p, now[i])
		}
		if gone {
			removed = append(removed, Swept{now[i], reason})
		}
		return err
	}
	snapshots, err := s.List(ctx)
	errs := []error{err}
	for _, snapshot := range snapshots {
		if s.Unneeded(snapshot, snapshots) == "" {
			continue
		}
		if err := sweepOne(snapshot.ID); err != nil {
			errs = append(errs, fmt.Errorf("removing the snapshot %s: %w", snapshot.Label(), err))
		}
	}
	return removed, errors.Join(errs...)
}

// Abandoned says why a snapshot that nobody has locked cannot be used, or is "".
func Abandoned(snapshot model.Snapshot) string {
	switch {
	case snapshot.Phase == model.PhaseCreating:
		return "sbx was interrupted while taking it"
	case snapshot.Phase == model.PhaseDestroying || snapshot.Kind == model.SnapshotFork:
		return "nothing needs it any more"
	default:
		return ""
	}
}

// SweepAbandoned follows a destroy, which may have removed the last sandbox that
// depended on a snapshot. It ignores cancellation, and only reports a failure.
func SweepAbandoned(ctx context.Context, p *project.Project) {
	sweep := Sweep{List: p.Snapshots, Unneeded: func(s model.Snapshot, _ []model.Snapshot) string { return Abandoned(s) }}
	if _, err := sweep.Run(context.WithoutCancel(ctx), p); err != nil {
		p.Notice("A snapshot is left for `sbx gc`: %v", err)
	}
}
