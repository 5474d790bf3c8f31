package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// sync copies in the files and the history that the workspace lacks.
func (t *task) sync(ctx context.Context, want *desired) error {
	if err := t.syncFiles(ctx, want); err != nil || !want.Contents.History {
		return err
	}
	return t.syncHistory(ctx, want)
}

// syncFiles leaves in want.files what the workspace then holds.
func (t *task) syncFiles(ctx context.Context, want *desired) error {
	// A cache may hold what other sandboxes built from other versions of the files, so
	// files need new timestamps for build tools to notice.
	hasCaches := len(want.Spec.Caches) > 0
	outdated := want.olderThanCaches()
	if !want.Contents.Differs && len(outdated) == 0 {
		return nil
	}
	t.progress("copying files")
	err := t.box.WithRuntime(ctx, func(runtime engine.Runtime) error {
		dir := cmp.Or(want.checkout, want.declared.Spec.Workspace.Source)
		options := workspace.SyncOptions{Exact: t.exact, Keep: want.held.Notes.OldVersions()}
		options.Touch = hasCaches || t.action != plan.Create || want.from != nil
		held, err := want.held.Manifest.Resending(ctx, runtime, outdated)
		if err != nil {
			return err
		}
		sent, err := t.project.Engine.Baseline(t.id).Sync(ctx, runtime, dir, held, want.files.Manifest, options)
		if err == nil && !sent.Equal(want.files.Manifest) {
			changes := workspace.Diff(want.files.Manifest, sent)
			want.files, want.drifted = engine.NewContents(sent), slices.Concat(changes.Changed, changes.Removed)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("copying files in: %w", err)
	}
	return nil
}

// olderThanCaches lists the files of a cached setup that another sandbox may have edited, and built into a cache.
// The inputs keep their times, so that what setup made of them stays up to date.
func (d *desired) olderThanCaches() []string {
	if d.from == nil || d.keys == nil || !mayCacheBuildsByTime(d.Spec) {
		return nil
	}
	var paths []string
	for before, after := range workspace.Pairs(d.held.Manifest, d.files.Manifest) {
		if workspace.IsFile(before) && workspace.IsFile(after) && !d.isInput(after.Path) {
			paths = append(paths, after.Path)
		}
	}
	return paths
}

func (t *task) syncHistory(ctx context.Context, want *desired) error {
	t.progress("copying the git history")
	refs, err := t.readRepository(ctx, want)
	if err != nil {
		return fmt.Errorf("reading its git repository: %w", err)
	}
	refs.KeepIndex = want.keepsIndex
	pack, err := t.resolver.packs.Get(packKey{want.repository, want.files, refs}, func() (history.Pack, error) {
		return t.project.Engine.Clones().BuildPack(ctx, want.repository, refs, want.withheld())
	})
	if err == nil {
		err = t.box.WithRuntime(ctx, func(runtime engine.Runtime) error { return pack.Send(ctx, runtime) })
	}
	if err != nil {
		return fmt.Errorf("copying the git history in: %w", err)
	}
	return nil
}

// readRepository finds what the sandbox's repository has. From one that came with a
// cached setup or a base, it first removes the history that this sandbox is not to have.
func (t *task) readRepository(ctx context.Context, want *desired) (refs history.RefState, err error) {
	if want.sent == (model.Head{}) {
		return refs, nil
	}
	err = t.box.WithRuntime(ctx, func(runtime engine.Runtime) (err error) {
		if want.from != nil || want.base != nil {
			refs, err = want.repository.Inherit(ctx, runtime, want.sent, want.hasStaleTags())
		} else {
			refs, err = history.ReadRefState(ctx, runtime, want.sent, want.repository.Head)
		}
		return err
	})
	return refs, err
}

// packKey is all that a pack depends on.
type packKey struct {
	repository *history.Repository
	files      *engine.Contents
	refs       history.RefState
}
