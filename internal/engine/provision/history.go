package provision

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// openRepository finds the commit that a workspace with history is to have.
func (r *resolver) openRepository(ctx context.Context, d *desired, have *model.Observed) (err error) {
	w := &d.Spec.Workspace
	if !w.History || have != nil && plan.Ignores(d.declared.Ignore, model.FieldWorkspace, "") {
		return nil
	}
	d.repository, err = r.repositories.Get(repositoryKey{w.Source, w.Git, len(w.Include) > 0}, func() (*history.Repository, error) {
		if w.Git.URL != "" {
			return r.project.Engine.Clones().Fetch(ctx, w.Git)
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

// compareHistory works out whether there is history to send, given what the sandbox had.
// Git's index marks the excluded files, so it is sent again when those change.
func (d *desired) compareHistory(had model.Workspace) {
	if d.sent = had.Head; d.repository == nil {
		return
	}
	w := &d.Spec.Workspace
	w.Checkout = d.repository.Checkout(func(path string) string {
		digest, _, _ := d.files.Manifest.Lookup(path)
		return digest
	})
	d.keepsIndex = d.repository.Head == had.Head && slices.Equal(had.Exclude, w.Exclude) && had.Checkout.Marks == w.Checkout.Marks
	if !d.keepsIndex || had.Checkout != w.Checkout {
		d.Contents.History, d.Contents.Differs = true, true
	}
}

// withheld reports whether the host has, or could have, a file that the sandbox does not get.
func (d *desired) withheld() func(path string) bool {
	excluded := gitignore.Excludes(d.Spec.Workspace.Exclude)
	return func(path string) bool {
		if _, _, copied := d.files.Manifest.Lookup(path); copied {
			return false
		}
		_, err := os.Lstat(filepath.Join(d.repository.WorkTree, path))
		return err == nil || excluded(path)
	}
}

// reviewHistory warns if the history has files that the workspace excludes.
func (r *resolver) reviewHistory(ctx context.Context, d *desired, have *model.Observed) error {
	if d.repository == nil || !d.Contents.History && have != nil {
		return nil
	}
	exposed, err := r.exposures.Get(packKey{repository: d.repository, files: d.files}, func() ([]string, error) {
		paths, err := d.repository.Paths(ctx)
		withheld := d.withheld()
		return slices.DeleteFunc(paths, func(path string) bool { return !withheld(path) }), err
	})
	if err != nil {
		return err
	}
	if len(exposed) > 0 {
		d.warn("the sandbox can read excluded files from the git history: " + diag.SomeOf(exposed))
	}
	return nil
}
