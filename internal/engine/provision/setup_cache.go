package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planSetupCache gives a new sandbox its key, if its setup can be cached, and
// tells the plan whether there is a snapshot for it.
func (r *resolver) planSetupCache(ctx context.Context, d *desired) error {
	if d.Spec.Lifecycle.Snapshot != model.AfterSetup || d.from != nil {
		return nil
	}
	key, unknown := setupKey(d, r.project.Source.Root)
	switch refusal := snapshot.CheckSupported(d.Host, d.Spec, setupHasSecrets(d.declared)); {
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
				if exists, err = d.backend.HasSnapshot(ctx, r.store.Owner(), found.ID); !exists {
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

// findSetup returns the snapshot for a sandbox's key, or else why there is none.
func (r *resolver) findSetup(ctx context.Context, d *desired, fingerprints map[string]string) (_ *model.Snapshot, reason string, _ error) {
	snapshots, err := r.store.Snapshots(ctx, r.project.Instance.Project)
	var nearest []string
	var least int // of the parts of the key that differ
	for _, cached := range slices.Backward(snapshots) {
		if cached.Kind != model.SnapshotSetup || cached.Phase != model.PhaseReady {
			continue
		}
		parts := differences(cached, d.key, fingerprints)
		distance := len(parts)
		if distance == 0 {
			if parts, err = r.conflicts(ctx, d, cached); err != nil {
				return nil, "", err
			}
		}
		if len(parts) == 0 {
			return &cached, "", nil
		}
		if cached.Of.Address.Block == d.Address.Block && (nearest == nil || distance < least) {
			nearest, least = parts, distance
		}
	}
	if nearest == nil {
		return nil, "it has not run yet", err
	}
	return nil, "of a change to " + diag.SomeOf(nearest), err
}

// conflicts names what a cached setup changed that a sync would overwrite.
func (r *resolver) conflicts(ctx context.Context, d *desired, cached model.Snapshot) (parts []string, _ error) {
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
	for _, path := range held.Manifest.Differing(d.files.Manifest, cached.Altered) {
		parts = append(parts, path+" (setup changes it)")
	}
	return parts, nil
}

// lockSetup returns the sandbox's cached setup with a shared lock on it. If there is
// none, it takes the setup lock, for which all others with the same key then wait.
func (t *task) lockSetup(ctx context.Context, want *desired) (_ *model.Snapshot, release func(), _ error) {
	if want.key == nil {
		return nil, func() {}, nil
	}
	if found, release, err := t.lockCachedSetup(ctx, want, want.Review.Fingerprints); found != nil || err != nil {
		return found, release, err
	}
	name := fmt.Sprint(t.project.Instance.Project, want.key)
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
		found, release, err = t.lockCachedSetup(ctx, want, review.Fingerprints)
	}
	if found != nil || err != nil {
		unlock()
		return found, release, err
	}
	if _, tried := t.resolver.setupsTried.LoadOrStore(name, true); tried {
		// The first member failed. Let the others try in parallel, not one after another.
		unlock()
	}
	return nil, unlock, nil
}

// lockCachedSetup finds a cached setup, and keeps it from being removed.
func (t *task) lockCachedSetup(ctx context.Context, want *desired, fingerprints map[string]string) (_ *model.Snapshot, release func(), _ error) {
	for {
		found, _, err := t.resolver.findSetup(ctx, want, fingerprints)
		if found == nil {
			return nil, nil, err
		}
		if release, err = snapshot.LockShared(ctx, t.project, found.ID); err != nil {
			return nil, nil, err
		}
		// It may have been removed before the lock was taken.
		still, _, err := t.resolver.findSetup(ctx, want, fingerprints)
		if still != nil && still.ID == found.ID {
			var exists bool
			if exists, err = want.backend.HasSnapshot(ctx, t.store.Owner(), found.ID); exists {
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

// fromCache changes a sandbox to start from a cached setup, and then have its workspace synced.
func (t *task) fromCache(ctx context.Context, want *desired, cached *model.Snapshot) (_ *desired, err error) {
	from := *want
	if from.held, err = t.resolver.storedContents(ctx, cached.Of.Manifest); err != nil {
		return nil, err
	}
	from.from = cached
	from.Contents = plan.Contents{Differs: from.held.Manifest.Digest() != from.files.Manifest.Digest()}
	from.compareHistory(cached.Of.Spec.Workspace)
	return &from, nil
}

// cacheSetup takes a snapshot of a setup that has just run. The sandbox works without
// that, so a failure is only reported.
func (t *task) cacheSetup(ctx context.Context, want *desired, key model.SetupKey, holds *engine.Contents) {
	if drifted := slices.DeleteFunc(slices.Clone(want.drifted), func(path string) bool { return !want.inKey(path) }); len(drifted) > 0 {
		t.project.Notice("%s: its setup is not cached, since %s changed after the plan", t.address, diag.SomeOf(drifted))
		return
	}
	t.progress("caching the setup")
	cached := model.Snapshot{ID: engine.NewID(), Kind: model.SnapshotSetup, Key: key}
	err := t.noteAlterations(ctx, want, &cached)
	var unlock func()
	if err == nil {
		unlock, err = snapshot.Lock(ctx, t.project, cached.ID)
	}
	if err == nil {
		defer unlock()
		err = snapshot.Take(ctx, t.box, &cached, holds)
	}
	if err != nil && ctx.Err() == nil {
		t.project.Notice("%s: its setup could not be cached: %v", t.address, err)
	}
}

// noteAlterations records which of the files that sbx copied in were changed by setup.
func (t *task) noteAlterations(ctx context.Context, want *desired, cached *model.Snapshot) error {
	if slices.ContainsFunc(want.Spec.Setup, func(step model.Step) bool { return len(step.Inputs) == 0 }) {
		return nil // the key covers all of it
	}
	return t.box.WithRuntime(ctx, func(runtime engine.Runtime) (err error) {
		cached.Altered, err = work.Copy(t.box, runtime, want.files).Altered(ctx)
		if err != nil || want.repository == nil {
			return err
		}
		untouched, err := history.HeadUnchanged(ctx, runtime, want.repository.Head)
		cached.Pinned = !untouched
		return err
	})
}

func setupHasSecrets(declared config.Sandbox) bool {
	return len(sandbox.SecretValues(declared)) > len(declared.Secrets)
}
