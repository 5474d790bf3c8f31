package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A base is a snapshot of a workspace that nothing has run in. A run starts from
// one, and is sent only the difference. Costs are in bytes, as [workspace.SyncCost] counts them.
const (
	minBaseCost = 32 << 20 // below which copying is as fast
	maxDrift    = 5        // a base is replaced once a sync from it costs a fifth of a whole copy

	baseRetry = time.Hour // after a backend could not make one, since trying costs a copy
)

func (t *task) wantsBase(want *desired) bool {
	switch {
	case !t.box.Record.DestroyAfterRun || want.from != nil || want.keys != nil:
		return false
	case !want.Host.Support(sdk.CapSnapshotBase).Available || want.Review.OwnPaths:
		return false
	case want.Spec.Workspace.Path != "": // the image's files and repository are dealt with around a first copy
		return false
	case len(want.Spec.Caches) > 0: // every file must be newer than what other runs have built there
		return false
	case want.copiesIntoMount():
		return false
	}
	return workspace.SyncCost(workspace.Manifest{}, want.source.Manifest) >= minBaseCost
}

// createFromBase has the backend make the sandbox from a base, which it first makes
// if there is none. It returns nil, and has made no sandbox, if there can be no base now.
func (t *task) createFromBase(ctx context.Context, want *desired) (*desired, error) {
	key, err := baseKey(ctx, want, t.project.Source.Root)
	if err != nil {
		return nil, err
	}
	base, err := t.findBase(ctx, want, key)
	if base == nil && err == nil {
		base, err = t.makeBase(ctx, want, key)
	}
	if base == nil || base.Phase != model.PhaseReady || err != nil {
		return nil, err
	}
	unlock, err := t.store.Lock(ctx, state.LockRequest{Name: state.SnapshotLock(base.ID), Shared: true, Operation: "snapshot"})
	if err != nil {
		return nil, unlessLocked(err) // it is being removed
	}
	defer unlock()
	if now, err := t.resolver.bases(ctx); !slices.ContainsFunc(now, func(s model.Snapshot) bool { return s.ID == base.ID && s.Phase == model.PhaseReady }) {
		return nil, err
	}
	if want, err = t.fromBase(ctx, want, base); err != nil {
		return nil, err
	}
	if err := t.createOnBackend(ctx, want); sdk.CodeOf(err) != sdk.CodeNotFound {
		return want, err
	}
	base.Phase = model.PhaseDestroying
	return nil, t.store.PutSnapshot(ctx, *base, nil)
}

func unlessLocked(err error) error {
	if _, locked := errors.AsType[*state.LockedError](err); locked {
		return nil
	}
	return err
}

// bases returns the project's, the last used first.
func (r *resolver) bases(ctx context.Context) ([]model.Snapshot, error) {
	snapshots, err := r.store.Snapshots(ctx, r.project.Instance.Project)
	slices.SortStableFunc(snapshots, model.LastUsedFirst)
	return slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return s.Kind != model.SnapshotBase }), err
}

// findBase returns one that is close enough to the source, or else the record of a recent failure to make one.
func (t *task) findBase(ctx context.Context, want *desired, key model.SetupKey) (*model.Snapshot, error) {
	bases, err := t.resolver.bases(ctx)
	whole := workspace.SyncCost(workspace.Manifest{}, want.source.Manifest)
	for _, base := range bases {
		if len(differences(base, key, want.Review.Fingerprints)) > 0 {
			continue
		}
		if base.Phase != model.PhaseReady {
			if base.Phase == model.PhaseFailed && time.Since(base.CreatedAt) < baseRetry {
				return &base, nil
			}
			continue
		}
		// Another sbx may have just removed it.
		held, err := t.resolver.storedContents(ctx, base.Of.Manifest)
		if err != nil || mayUncover(base, held.Manifest, want.source.Manifest) {
			continue
		}
		if workspace.SyncCost(want.resending(held.Manifest, want.source.Manifest), want.source.Manifest) <= whole/maxDrift {
			return &base, nil
		}
	}
	return nil, err
}

// mayUncover reports whether the host has deleted something that may cover a file of the image. A first copy
// would have the image's, which a sync cannot bring back.
func mayUncover(base model.Snapshot, held, to workspace.Manifest) bool {
	if len(base.Provided) == 0 {
		return false
	}
	for before, after := range workspace.Pairs(held, to) {
		if after != nil {
			continue
		}
		if top, _, _ := strings.Cut(before.Path, "/"); slices.Contains(base.Provided, top) {
			return true
		}
	}
	return false
}

// makeBase copies the source into a sandbox that has this one's id, and so is found by its record after a kill.
// The backend makes the base of that. It returns nil if another run is doing so.
func (t *task) makeBase(ctx context.Context, want *desired, key model.SetupKey) (*model.Snapshot, error) {
	unlockKey, err := t.store.Lock(ctx, state.LockRequest{Name: state.SetupLock(fmt.Sprint(t.project.Instance.Project, key)), Operation: "run"})
	if err != nil {
		return nil, unlessLocked(err)
	}
	defer unlockKey()

	// File blocks may hold secrets, so they stay out, as does a git index that would depend on them.
	first := *want
	first.files = want.source
	if len(want.declared.Files) > 0 {
		first.Contents.History, first.Spec.Workspace.Head, first.Spec.Workspace.Checkout = false, model.Head{}, model.Checkout{}
	}
	seed := *t
	seed.box = sandbox.New(t.project, t.store, want.backend, t.box.Record)
	seed.box.Record.Spec = first.Spec
	if err := seed.createOnBackend(ctx, &first); err != nil {
		t.box.Record.Unsettled = seed.box.Record.Unsettled
		return nil, err
	}
	provided, err := seed.listWorkspace(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the workspace: %w", err)
	}
	if err := seed.sync(ctx, &first); err != nil {
		return nil, err
	}
	base := &model.Snapshot{ID: engine.NewID(), Kind: model.SnapshotBase, Key: key, Provided: provided, Size: first.files.Manifest.Size()}
	unlock, err := snapshot.Lock(ctx, t.project, base.ID)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := snapshot.Take(ctx, seed.box, base, first.files); err != nil {
		t.project.Engine.Logger.Debug("making a base", "error", err)
		base.ID, base.Phase, base.Unsettled, base.Size, base.Of.Manifest = engine.NewID(), model.PhaseFailed, false, 0, ""
		if err := t.store.PutSnapshot(ctx, *base, nil); err != nil {
			return nil, err
		}
	}
	snapshot.TrimBases(ctx, t.project, *base)
	return base, want.backend.Destroy(ctx, sdk.DestroyRequest{Ref: seed.box.Ref(), Name: seed.box.Record.Name})
}

// listWorkspace names the entries at its top.
func (t *task) listWorkspace(ctx context.Context) (names []string, _ error) {
	err := t.box.WithRuntime(ctx, func(runtime engine.Runtime) error {
		entries, err := runtime.ReadDir(ctx, sdk.PathRequest{Path: "."})
		for _, entry := range entries {
			names = append(names, entry.Name)
		}
		return err
	})
	return names, err
}

// fromBase changes a sandbox to start from a base, and end up as a first copy would.
func (t *task) fromBase(ctx context.Context, want *desired, base *model.Snapshot) (*desired, error) {
	held, err := t.resolver.storedContents(ctx, base.Of.Manifest)
	if err != nil {
		return nil, err
	}
	from := *want
	from.base, from.held = base, engine.NewContents(want.resending(held.Manifest, want.files.Manifest))
	from.Contents = plan.Contents{Differs: !from.held.Manifest.Equal(from.files.Manifest)}
	from.compareHistory(base.Of.Spec.Workspace)
	return &from, nil
}

// resending returns a base's manifest such that a sync also sends the entries whose time alone differs.
// Those of a git source have the time of their checkout, which means nothing.
func (d *desired) resending(held, to workspace.Manifest) workspace.Manifest {
	if d.checkout != "" {
		return held
	}
	return held.Doubting(held.Mistimed(to))
}

// lastScan returns a manifest of the source that spares a new sandbox's scan from reading every file, if there is one.
func (r *resolver) lastScan(ctx context.Context, d *desired) workspace.Manifest {
	snapshots, _ := r.store.Snapshots(ctx, r.project.Instance.Project) // without them the scan is only slower
	slices.SortStableFunc(snapshots, model.LastUsedFirst)
	for _, s := range snapshots {
		if w := s.Of.Spec.Workspace; s.Kind.IsCache() && s.Of.Address.Block == d.Address.Block && w.Source == d.Spec.Workspace.Source && w.Git == d.Spec.Workspace.Git {
			if held, err := r.storedContents(ctx, s.Of.Manifest); err == nil {
				return held.Manifest
			}
		}
	}
	return workspace.Manifest{}
}
