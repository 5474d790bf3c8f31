package provision

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/exported"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (d *desired) exports() exported.Folder { return exported.Folder(d.Host.Exports.Dir) }

func (r *resolver) portableID(ctx context.Context) string {
	id, _ := r.portableIDs.Get(struct{}{}, func() (string, error) { return r.project.PortableIDs(ctx)[0], nil })
	return id
}

// exportKey is the key of the first steps as it is on every machine of one platform.
func (d *desired) exportKey(steps int) model.SetupKey {
	// Setup may have filled the caches, and a checkout at another path has others.
	var caches []string
	for _, cache := range d.Spec.Caches {
		if !slices.ContainsFunc(d.Spec.ServiceCaches(), func(held model.Cache) bool { return held.Key == cache.Key }) {
			caches = append(caches, cache.Key)
		}
	}
	key := maps.Clone(d.keys[steps-1])
	key[backendPart] = keyPart(d.Spec.Backend.Plugin, d.Host.Exports.Platform, caches)
	return key
}

// whyPrivate says how a secret could be in a sandbox's files after its first steps, or is "".
func (d *desired) whyPrivate(steps int) string {
	for i, step := range d.Spec.Setup[:steps] {
		if len(d.declared.Secrets)+len(d.declared.Steps[i].Secrets) > 0 {
			return "it had secrets"
		}
		if len(d.Spec.SetupCredentials(step, d.setupPolicy().Network)) > 0 {
			return "it had credentials"
		}
	}
	switch {
	case len(d.Spec.Files)+len(d.Spec.HomeFiles) > 0:
		return "a file block may hold a secret"
	case len(d.Spec.Workspace.Include) > 0:
		return "an ignored file that the workspace includes may hold a secret"
	default:
		return ""
	}
}

// findExported returns the exported setup that has the most of a sandbox's steps, if that is more
// than local has, and hold accepts it. Whatever goes wrong is a miss.
func (r *resolver) findExported(ctx context.Context, d *desired, local *model.Snapshot, hold func(context.Context, exported.Setup) (func(), error)) (_ *exported.Setup, release func()) {
	if d.exports() == "" || d.keys == nil || d.isWholeSetup(local) {
		return nil, func() {}
	}
	var have int
	if local != nil {
		have = len(local.Of.Spec.Setup)
	}
	setups := d.exports().List()
	for steps := len(d.keys); steps > have; steps-- {
		key := d.exportKey(steps)
		for _, setup := range setups {
			fits := maps.Equal(setup.Key, key) && maps.Equal(setup.Fingerprints, d.Review.Fingerprints) && (setup.Resumable || steps == len(d.keys))
			if !fits || setup.Project != r.portableID(ctx) {
				continue
			}
			release, err := hold(ctx, setup)
			if err != nil {
				continue
			}
			if r.loadExported(setup) == nil {
				if parts, err := r.conflicts(ctx, d, *setup.Snapshot()); err == nil && len(parts) == 0 {
					return &setup, release
				}
			}
			release()
		}
	}
	return nil, func() {}
}

// loadExported lets storedContents find a setup's manifest, which state does not have.
func (r *resolver) loadExported(setup exported.Setup) error {
	data, err := setup.Manifest()
	if err != nil {
		return err
	}
	var manifest workspace.Manifest
	var notes changes.Notes
	if len(data) > 0 {
		if manifest, notes, err = changes.Decode(data); err != nil {
			return err
		}
	}
	_, err = r.stored.Get(setup.ManifestDigest, func() (*engine.Contents, error) { return engine.NotedContents(manifest, notes), nil })
	return err
}

// holdIntact holds a setup that is as it was written, and removes one that is not.
func (t *task) holdIntact(ctx context.Context, setup exported.Setup) (release func(), err error) {
	if release, err = setup.Hold(ctx); err != nil {
		return nil, err
	}
	if err = setup.Verify(ctx); err == nil {
		return release, nil
	}
	if release(); errors.Is(err, exported.ErrDamaged) {
		_, _ = setup.Remove() // or else the next to find it tries
	}
	if ctx.Err() == nil {
		t.project.Notice("%s: the cached setup %s is not used: %v", t.address, setup.Dir, err)
	}
	return nil, err
}

// refillBaseline takes from the host the old contents that a snapshot's baseline would have had.
func (t *task) refillBaseline(want *desired) {
	dir := cmp.Or(want.checkout, want.Spec.Workspace.Source)
	err := t.project.Engine.Baseline(t.id).Add(func(yield func([]byte) bool) {
		for _, entry := range want.files.Manifest.Entries {
			if !workspace.IsFile(&entry) || entry.Size > workspace.MaxBaselineFile {
				continue
			}
			if content, err := os.ReadFile(filepath.Join(dir, entry.Path)); err == nil && !yield(content) {
				return
			}
		}
	})
	if err != nil {
		t.project.Engine.Logger.Debug("filling a baseline", "error", err)
	}
}

// exportSetup copies a snapshot of the first steps, which has just been taken, to the backend's
// folder of exports, if it has one. A failure is only reported.
func (t *task) exportSetup(ctx context.Context, want *desired, steps int, cached model.Snapshot, holds *engine.Contents) {
	folder := want.exports()
	if folder == "" {
		return
	}
	skip := func(reason string) {
		t.project.NoticeOnce("export "+t.address.Block, "%s: its setup is cached for this machine, but not in %s: %s", t.address, folder, reason)
	}
	if reason := want.whyPrivate(steps); reason != "" {
		skip(reason)
		return
	}
	w := cached.Of.Spec.Workspace
	record := exported.Record{
		Project: t.resolver.portableID(ctx), Sandbox: t.address.String(), Key: want.exportKey(steps), Resumable: cached.Steps > 0,
		Altered: cached.Altered, Pinned: cached.Pinned, Tags: cached.Tags, Fingerprints: cached.Of.Fingerprints,
		Head: w.Head, Checkout: w.Checkout, Exclude: w.Exclude,
	}
	for _, step := range want.Spec.Setup[:steps] {
		record.Steps = append(record.Steps, step.Name)
	}
	_, manifest := holds.Encoded()
	err := folder.Add(ctx, record, manifest, func(path string) error {
		_, err := t.box.Backend.Snapshot(ctx, sdk.SnapshotRequest{Ref: t.box.Ref(), ID: cached.ID, ExportFile: path})
		return err
	})
	if err != nil && ctx.Err() == nil {
		skip(err.Error())
	}
	if _, err := folder.Prune(false); err != nil {
		t.project.Notice("Warning: %v.", err)
	}
}
