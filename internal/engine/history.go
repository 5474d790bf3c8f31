package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (e *Engine) clones() history.Cache {
	dir := filepath.Join(e.home, "git")
	return history.Cache{Dir: dir, Lock: func(ctx context.Context, name string) (func(), error) {
		return state.LockFolder(ctx, e.home, filepath.Join(dir, name))
	}}
}

// openRepository finds the commit that a workspace with history is to have.
func (r *resolver) openRepository(ctx context.Context, d *desire, have *model.Observed) (err error) {
	w := &d.Spec.Workspace
	if !w.History || have != nil && plan.Ignores(d.declared.Ignore, model.FieldWorkspace, "") {
		return nil
	}
	d.repository, err = r.repositories.Get(repositoryKey{w.Source, w.Git, len(w.Include) > 0}, func() (*history.Repository, error) {
		if w.Git.URL != "" {
			return r.project.engine.clones().Fetch(ctx, w.Git)
		}
		repository, err := history.Open(ctx, w.Source)
		if err == nil && len(w.Include) > 0 {
			repository.ShareIgnoreRules()
		}
		return repository, err
	})
	if err != nil {
		return err
	}
	if w.Head = d.repository.Head; w.Git.URL != "" {
		d.checkout = d.repository.WorkTree
	}
	return nil
}

type repositoryKey struct {
	source   string
	git      model.GitSource
	includes bool
}

// compareHistory notes whether there is history to send to a sandbox that has had.
// Its index marks the excluded files, so that is sent again when they change.
func (d *desire) compareHistory(had model.Workspace) {
	if d.sent = had.Head; d.repository == nil {
		return
	}
	w := &d.Spec.Workspace
	w.Checkout = d.repository.Checkout(func(path string) string {
		digest, _, _ := d.files.manifest.Lookup(path)
		return digest
	})
	d.keepsIndex = d.repository.Head == had.Head && slices.Equal(had.Exclude, w.Exclude) && had.Checkout.Marks == w.Checkout.Marks
	if !d.keepsIndex || had.Checkout != w.Checkout {
		d.Contents.History, d.Contents.Differs = true, true
	}
}

// withheld reports whether the host has, or could have, a file that the sandbox does not get.
func (d *desire) withheld() func(path string) bool {
	excluded := gitignore.Excludes(d.Spec.Workspace.Exclude)
	return func(path string) bool {
		if _, _, copied := d.files.manifest.Lookup(path); copied {
			return false
		}
		_, err := os.Lstat(filepath.Join(d.repository.WorkTree, path))
		return err == nil || excluded(path)
	}
}

// reviewHistory warns of what the history gives away.
func (r *resolver) reviewHistory(ctx context.Context, d *desire, have *model.Observed) error {
	if d.repository == nil || !d.Contents.History && have != nil {
		return nil
	}
	exposed, err := r.exposures.Get(parcelKey{repository: d.repository, files: d.files}, func() ([]string, error) {
		paths, err := d.repository.Paths(ctx)
		withheld := d.withheld()
		return slices.DeleteFunc(paths, func(path string) bool { return !withheld(path) }), err
	})
	if err != nil {
		return err
	}
	if len(exposed) > 0 {
		d.warn("the sandbox can read excluded files from the git history: " + someOf(exposed))
	}
	return nil
}

func (d *desire) warn(warning string) {
	d.Review.Warnings = append(slices.Clip(d.Review.Warnings), warning)
}

// standing reads the sandbox's repository. One from a cached setup is first rid
// of history that this sandbox is not to have.
func (d *desire) standing(ctx context.Context, ref sdk.Ref) (standing history.RefState, err error) {
	if d.sent == (model.Head{}) {
		return standing, nil
	}
	err = d.backend.withRuntime(ctx, ref, func(runtime sdk.Runtime) (err error) {
		if d.from != nil {
			standing, err = d.repository.Inherit(ctx, runtime, d.sent)
		} else {
			standing, err = history.ReadRefState(ctx, runtime, d.sent, d.repository.Head)
		}
		return err
	})
	return standing, err
}

// parcelKey is all that a parcel depends on.
type parcelKey struct {
	repository *history.Repository
	files      *contents
	standing   history.RefState
}

// fill copies in the files and the history that the workspace lacks.
func (t *task) fill(ctx context.Context, want *desire) error {
	if err := t.copyFiles(ctx, want); err != nil || !want.Contents.History {
		return err
	}
	t.progress("copying the git history")
	standing, err := want.standing(ctx, t.ref())
	if err != nil {
		return fmt.Errorf("reading its git repository: %w", err)
	}
	standing.KeepIndex = want.keepsIndex
	parcel, err := t.resolver.parcels.Get(parcelKey{want.repository, want.files, standing}, func() (history.Pack, error) {
		return t.project.engine.clones().BuildPack(ctx, want.repository, standing, want.withheld())
	})
	if err == nil {
		err = want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error { return parcel.Send(ctx, runtime) })
	}
	if err != nil {
		return fmt.Errorf("copying the git history in: %w", err)
	}
	return nil
}

func (g *collector) collectClones(ctx context.Context, e *Engine) error {
	removed, err := e.clones().Collect(ctx, cacheLifetime, g.DryRun)
	for _, dir := range removed {
		g.result.Garbage = append(g.result.Garbage, Garbage{Backend: "git", What: "the clone " + dir, Reason: "it has not been used for 30 days"})
	}
	return err
}
