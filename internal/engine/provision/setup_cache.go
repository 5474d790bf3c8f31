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
	"github.com/sbx-provisioner/sbx/internal/exported"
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
	key, unknown := setupKey(d, r.project.Source.Root, len(d.Spec.Setup))
	switch refusal := snapshot.CheckSupported(d.Host, d.Spec, setupHasSecrets(d.declared)); {
	case len(d.Spec.Setup) == 0:
		d.SetupCache = &plan.SetupCache{Reason: "it has no setup steps"}
	case refusal != nil:
		d.SetupCache = &plan.SetupCache{Reason: refusal.Error()}
	case d.Review.OwnPaths:
		d.SetupCache = &plan.SetupCache{Reason: "on this host each sandbox has paths of its own, so what setup makes would not work in another"}
	case d.copiesIntoMount():
		d.SetupCache = &plan.SetupCache{Reason: "some of its files are copied into a mount, which no snapshot holds"}
	case unknown != "":
		d.SetupCache = &plan.SetupCache{Reason: unknown + " is known only after apply"}
	default:
		for steps := 1; steps < len(d.Spec.Setup); steps++ {
			first, _ := setupKey(d, r.project.Source.Root, steps)
			d.keys = append(d.keys, first)
		}
		d.keys = append(d.keys, key)
		var err error
		if d.tags, err = d.identifyTags(ctx); err != nil {
			return err
		}
		verdict, err := r.setups.Get(fmt.Sprint(key, d.Review.Fingerprints, d.Spec.Workspace.Head), func() (plan.SetupCache, error) {
			return r.describeSetupCache(ctx, d)
		})
		d.SetupCache = &verdict
		return err
	}
	return nil
}

// copiesIntoMount reports whether a snapshot would lack some of the files that the workspace is sent.
func (d *desired) copiesIntoMount() bool {
	return slices.ContainsFunc(d.Review.Mounted, func(at string) bool { return d.files.Manifest.Find(at) != nil })
}

func (r *resolver) describeSetupCache(ctx context.Context, d *desired) (plan.SetupCache, error) {
	found, reason, err := r.findSetup(ctx, d, d.Review.Fingerprints)
	if found != nil {
		var exists bool
		if exists, err = d.backend.HasSnapshot(ctx, r.store.Owner(), found.ID); !exists {
			found, reason = nil, "its backend no longer has the snapshot"
		}
	}
	if err != nil {
		return plan.SetupCache{}, err
	}
	unverified := func(ctx context.Context, s exported.Setup) (func(), error) { return s.Hold(ctx) } // the apply reads its files
	if setup, release := r.findExported(ctx, d, found, unverified); setup != nil {
		release()
		if found = setup.Snapshot(); d.isWholeSetup(found) {
			reason = ""
		} else {
			reason = "it has not run yet"
		}
	}
	if found == nil {
		return plan.SetupCache{Reason: reason}, nil
	}
	verdict := plan.SetupCache{Hit: d.isWholeSetup(found), Reason: reason}
	if !verdict.Hit {
		for _, step := range found.Of.Spec.Setup {
			verdict.CachedSteps = append(verdict.CachedSteps, step.Name)
		}
	}
	return verdict, nil
}

func (d *desired) isWholeSetup(cached *model.Snapshot) bool {
	return cached != nil && len(cached.Of.Spec.Setup) == len(d.Spec.Setup)
}

// findSetup returns the snapshot that has the most of a sandbox's steps, if any, and
// why none has them all.
func (r *resolver) findSetup(ctx context.Context, d *desired, fingerprints map[string]string) (found *model.Snapshot, reason string, _ error) {
	snapshots, err := r.store.Snapshots(ctx, r.project.Instance.Project)
	snapshots = slices.DeleteFunc(snapshots, func(s model.Snapshot) bool { return s.Kind != model.SnapshotSetup || s.Phase != model.PhaseReady })
	if err == nil {
		found, reason, err = r.matchSetup(ctx, d, snapshots, d.keys[len(d.keys)-1], fingerprints)
	}
	for steps := len(d.keys) - 1; steps > 0 && found == nil && err == nil; steps-- {
		resumable := slices.DeleteFunc(slices.Clone(snapshots), func(s model.Snapshot) bool { return s.Steps != steps })
		found, _, err = r.matchSetup(ctx, d, resumable, d.keys[steps-1], fingerprints)
	}
	return found, reason, err
}

// matchSetup returns the newest snapshot for a key, or else why there is none.
func (r *resolver) matchSetup(ctx context.Context, d *desired, snapshots []model.Snapshot, key model.SetupKey, fingerprints map[string]string) (_ *model.Snapshot, reason string, err error) {
	var nearest []string
	var least int // of the parts of the key that differ
	for _, cached := range slices.Backward(snapshots) {
		if key.Extends(cached.Key) { // it differs only by what it has not run
			continue
		}
		parts := differences(cached, key, fingerprints)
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
		return nil, "it has not run yet", nil
	}
	return nil, "of a change to " + diag.SomeOf(nearest), nil
}

// conflicts names what a cached setup changed that a sync would overwrite.
func (r *resolver) conflicts(ctx context.Context, d *desired, cached model.Snapshot) (parts []string, _ error) {
	if cached.Pinned && cached.Of.Spec.Workspace.Head != d.Spec.Workspace.Head {
		return []string{"the commit (setup moves git's HEAD)"}, nil
	}
	if cached.Pinned && cached.Tags != d.tags {
		return []string{"the tags (setup moves git's HEAD)"}, nil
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

// lockSetup returns the sandbox's cached setup, if any, with a shared lock on it. If steps are left
// to run, it also takes the setup lock, for which all others with the same key then wait.
func (t *task) lockSetup(ctx context.Context, want *desired) (found *model.Snapshot, release func(), err error) {
	if want.keys == nil {
		return nil, func() {}, nil
	}
	if found, release, err = t.lockCachedSetup(ctx, want, want.Review.Fingerprints); want.isWholeSetup(found) || err != nil {
		return found, release, err
	}
	release()
	name := fmt.Sprint(t.project.Instance.Project, want.keys[len(want.keys)-1])
	unlock, err := t.store.Lock(ctx, state.LockRequest{
		Name: state.SetupLock(name), Operation: "setup", Timeout: state.Forever,
		Waiting: func(holder string) { t.progress("waiting for the same setup in " + holder) },
	})
	if err != nil {
		return nil, nil, err
	}
	// Whoever went first may have pulled the image, which has a fingerprint only now.
	review, err := want.backend.Review(ctx, sdk.ReviewRequest{Spec: want.Spec.ForBackend(), Current: new(want.Spec.ForBackend())})
	var releaseSnapshot func()
	if err == nil {
		found, releaseSnapshot, err = t.lockCachedSetup(ctx, want, review.Fingerprints)
	}
	if want.isWholeSetup(found) || err != nil {
		unlock()
		return found, releaseSnapshot, err
	}
	if _, tried := t.resolver.setupsTried.LoadOrStore(name, true); tried {
		// The first member failed. Let the others try in parallel, not one after another.
		unlock()
	}
	return found, func() { releaseSnapshot(); unlock() }, nil
}

// lockCachedSetup finds a cached setup, and keeps it from being removed.
func (t *task) lockCachedSetup(ctx context.Context, want *desired, fingerprints map[string]string) (_ *model.Snapshot, release func(), _ error) {
	for {
		found, _, err := t.resolver.findSetup(ctx, want, fingerprints)
		if found == nil {
			return nil, func() {}, err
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
	from.from, from.stepsDone = cached, len(cached.Of.Spec.Setup)
	from.Contents = plan.Contents{Differs: from.held.Manifest.Digest() != from.files.Manifest.Digest()}
	from.compareHistory(cached.Of.Spec.Workspace)
	if from.hasStaleTags() {
		from.Contents.History, from.Contents.Differs = true, true
	}
	return &from, nil
}

func (d *desired) hasStaleTags() bool { return d.from != nil && d.tags != "" && d.tags != d.from.Tags }

// cacheSetup takes a snapshot after the last of these steps, given what only its caller knows of it.
// The sandbox works without that, so a failure is only reported.
func (t *task) cacheSetup(ctx context.Context, want *desired, steps []model.Step, cached model.Snapshot, holds *engine.Contents) {
	if drifted := slices.DeleteFunc(slices.Clone(want.drifted), func(path string) bool { return !want.inKey(path) }); len(drifted) > 0 {
		t.project.Notice("%s: its setup is not cached, since %s changed after the plan", t.address, diag.SomeOf(drifted))
		return
	}
	t.progress("caching the setup")
	cached.ID, cached.Kind, cached.Tags = engine.NewID(), model.SnapshotSetup, want.tags
	var err error
	if !readsAll(steps) { // or else the key covers all of the workspace
		err = t.noteAlterations(ctx, want, &cached)
	}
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
	if err == nil {
		t.exportSetup(ctx, want, len(steps), cached, holds)
	}
}

// noteAlterations records which of the files that sbx copied in were changed by setup.
func (t *task) noteAlterations(ctx context.Context, want *desired, cached *model.Snapshot) error {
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
