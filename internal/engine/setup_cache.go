package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planSetupCache gives a new sandbox its key, if its setup can be cached, and
// tells the plan whether there is a snapshot for it.
func (r *resolver) planSetupCache(ctx context.Context, d *desire) error {
	if d.Spec.Lifecycle.Snapshot != model.AfterSetup || d.from != nil {
		return nil
	}
	key, unknown := setupKey(d, r.project.source.Root)
	switch refusal := snapshotRefusal(d.Host, d.Spec, setupHasSecrets(d.declared)); {
	case len(d.Spec.Setup) == 0:
		d.SetupCache = &plan.SetupCache{Reason: "it has no setup steps"}
	case refusal != nil:
		d.SetupCache = &plan.SetupCache{Reason: refusal.Error()}
	case d.Review.OwnPaths:
		d.SetupCache = &plan.SetupCache{Reason: "on this host each sandbox has paths of its own, so what setup makes would not work in another"}
	case unknown != "":
		d.SetupCache = &plan.SetupCache{Reason: unknown + " is known only after apply"}
	default:
		d.key = key
		verdict, err := r.setups.Get(fmt.Sprint(key, d.Review.Fingerprints, d.Spec.Workspace.Head), func() (plan.SetupCache, error) {
			found, reason, err := r.findSetup(ctx, d, d.Review.Fingerprints)
			if err == nil && found != nil {
				var exists bool
				if exists, err = d.backend.snapshotExists(ctx, r.store.Owner(), found.ID); !exists {
					reason = "its backend no longer has the snapshot"
				}
			}
			return plan.SetupCache{Hit: reason == "", Reason: reason}, err
		})
		d.SetupCache = &verdict
		return err
	}
	return nil
}

// findSetup returns the snapshot for a desire's key, or else why there is none.
func (r *resolver) findSetup(ctx context.Context, d *desire, fingerprints map[string]string) (_ *model.Snapshot, reason string, _ error) {
	snapshots, err := r.store.Snapshots(ctx, r.project.instance.Project)
	var nearest []string
	var least int // of the parts of the key that differ
	for _, snapshot := range slices.Backward(snapshots) {
		if snapshot.Kind != model.SnapshotSetup || snapshot.Phase != model.PhaseReady {
			continue
		}
		parts := differences(snapshot, d.key, fingerprints)
		distance := len(parts)
		if distance == 0 {
			if parts, err = r.undone(ctx, d, snapshot); err != nil {
				return nil, "", err
			}
		}
		if len(parts) == 0 {
			return &snapshot, "", nil
		}
		if snapshot.Of.Address.Block == d.Address.Block && (nearest == nil || distance < least) {
			nearest, least = parts, distance
		}
	}
	if nearest == nil {
		return nil, "it has not run yet", err
	}
	return nil, "of a change to " + someOf(nearest), err
}

// undone names what a cached setup changed, and a sync would change again.
func (r *resolver) undone(ctx context.Context, d *desire, cached model.Snapshot) (parts []string, _ error) {
	if cached.Pinned && cached.Of.Spec.Workspace.Head != d.Spec.Workspace.Head {
		return []string{"the commit (setup moves git's HEAD)"}, nil
	}
	if len(cached.Altered) == 0 {
		return nil, nil
	}
	held, err := r.storedContents(ctx, cached.Of.Manifest)
	if err != nil {
		return nil, err
	}
	for _, path := range held.manifest.Differing(d.files.manifest, cached.Altered) {
		parts = append(parts, path+" (setup changes it)")
	}
	return parts, nil
}

// claimSetup returns a snapshot of the sandbox's setup, or else the turn to make
// it, for which all others that have the same key then wait. Either lasts
// until release is called.
func (t *task) claimSetup(ctx context.Context, want *desire) (_ *model.Snapshot, release func(), _ error) {
	if want.key == nil {
		return nil, func() {}, nil
	}
	if found, release, err := t.holdSetup(ctx, want, want.Review.Fingerprints); found != nil || err != nil {
		return found, release, err
	}
	name := fmt.Sprint(t.project.instance.Project, want.key)
	unlock, err := t.store.Lock(ctx, state.LockRequest{
		Name: state.SetupLock(name), Operation: "setup", Timeout: state.Forever,
		Waiting: func(holder string) { t.progress("waiting for the same setup in " + holder) },
	})
	if err != nil {
		return nil, nil, err
	}
	// Whoever went first may have pulled the image, which has a fingerprint only now.
	review, err := want.backend.Review(ctx, sdk.ReviewRequest{Spec: want.Spec.ForBackend(), Current: new(want.Spec.ForBackend())})
	var found *model.Snapshot
	if err == nil {
		found, release, err = t.holdSetup(ctx, want, review.Fingerprints)
	}
	if found != nil || err != nil {
		unlock()
		return found, release, err
	}
	if _, tried := t.resolver.setupsTried.LoadOrStore(name, true); tried {
		// The first member failed. The others should not do so one by one.
		unlock()
	}
	return nil, unlock, nil
}

// holdSetup finds a cached setup, and keeps it from being removed.
func (t *task) holdSetup(ctx context.Context, want *desire, fingerprints map[string]string) (_ *model.Snapshot, release func(), _ error) {
	for {
		found, _, err := t.resolver.findSetup(ctx, want, fingerprints)
		if found == nil {
			return nil, nil, err
		}
		if release, err = t.project.lockSnapshot(ctx, found.ID, true); err != nil {
			return nil, nil, err
		}
		// Until now, it could be removed.
		still, _, err := t.resolver.findSetup(ctx, want, fingerprints)
		if still != nil && still.ID == found.ID {
			var exists bool
			if exists, err = want.backend.snapshotExists(ctx, t.store.Owner(), found.ID); exists {
				return found, release, nil
			}
			if err == nil {
				found.Phase = model.PhaseDestroying
				err = t.store.PutSnapshot(ctx, *found, nil)
			}
		}
		if release(); err != nil {
			return nil, nil, err
		}
	}
}

// cached returns the desire for a sandbox that starts from a cached setup, and
// then has its workspace synced.
func (t *task) cached(ctx context.Context, want *desire, snapshot *model.Snapshot) (_ *desire, err error) {
	from := *want
	if from.held, err = t.resolver.storedContents(ctx, snapshot.Of.Manifest); err != nil {
		return nil, err
	}
	from.from = snapshot
	from.Contents = plan.Contents{Differs: from.held.manifest.Digest() != from.files.manifest.Digest()}
	from.compareHistory(snapshot.Of.Spec.Workspace)
	return &from, nil
}

// saveSetup caches a setup that has just run. The sandbox is of use without
// that, so a failure is only reported.
func (t *task) saveSetup(ctx context.Context, want *desire, key model.SetupKey) {
	if drifted := slices.DeleteFunc(slices.Clone(want.drifted), func(path string) bool { return !want.inKey(path) }); len(drifted) > 0 {
		t.project.notice("%s: its setup is not cached, since %s changed after the plan", t.address, someOf(drifted))
		return
	}
	t.progress("caching the setup")
	snapshot := model.Snapshot{ID: newID(), Kind: model.SnapshotSetup, Key: key}
	manifest, err := want.files.encoded(), t.noteAlterations(ctx, want, &snapshot)
	var unlock func()
	if err == nil {
		unlock, err = t.project.lockSnapshot(ctx, snapshot.ID, false)
	}
	if err == nil {
		defer unlock()
		box := t.sandbox(want.backend)
		box.record.Manifest = manifest.key
		err = t.project.takeSnapshot(ctx, box, &snapshot, manifest.data)
	}
	if err != nil && ctx.Err() == nil {
		t.project.notice("%s: its setup could not be cached: %v", t.address, err)
	}
}

// noteAlterations records what setup did to that which sbx had copied in.
func (t *task) noteAlterations(ctx context.Context, want *desire, snapshot *model.Snapshot) error {
	if slices.ContainsFunc(want.Spec.Setup, func(step model.Step) bool { return len(step.Inputs) == 0 }) {
		return nil // the key covers all of it
	}
	return want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) (err error) {
		snapshot.Altered, err = t.project.engine.copyIn(t.record, runtime, want.files).Altered(ctx)
		if err != nil || want.repository == nil {
			return err
		}
		untouched, err := history.HeadUnchanged(ctx, runtime, want.repository.Head)
		snapshot.Pinned = !untouched
		return err
	})
}
