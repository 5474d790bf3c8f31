package engine

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A sandbox with commits or a branch of its own gets the host's commits, but not its
// files: those would be uncommitted changes there, and stand in the way of a rebase.

// mayHoldBack reports whether the sandbox's HEAD decides what an update does.
func (d *desire) mayHoldBack() bool {
	return d.repository != nil && d.sent != model.Head{} && d.Contents.Differs
}

func (d *desire) hasOwnBranch(ctx context.Context, runtime sdk.Runtime) (bool, error) {
	standing, err := history.ReadRefState(ctx, runtime, d.sent, d.repository.Head)
	return standing.Moved, err
}

// heldBack is the host's files, but with those of the source as they are in held. File
// blocks are still written, and what is excluded is still removed.
func (d *desire) heldBack(held workspace.Manifest, had model.Spec) *contents {
	excluded := gitignore.Excludes(d.Spec.Workspace.Exclude)
	return newContents(d.offered.manifest.Keeping(held, func(path string) bool {
		_, declared := d.Spec.Files[path]
		_, recorded := had.Files[path]
		return !declared && !recorded && !excluded(path)
	}))
}

// planOwnBranch leaves out of a plan what the sandbox's own branch keeps it from
// getting. It is only for the plan: the apply looks again.
func (r *resolver) planOwnBranch(ctx context.Context, d *desire, have *model.Observed) {
	if d.offered = d.files; have == nil || !intact(have) || !d.mayHoldBack() {
		return
	}
	var moved bool
	box := &Sandbox{project: r.project, record: have.Record, backend: d.backend, ref: refOf(r.store.Owner(), have.Record)}
	err := box.read(ctx, func(runtime sdk.Runtime) (err error) {
		moved, err = d.hasOwnBranch(ctx, runtime)
		return err
	})
	if err != nil || !moved {
		return
	}
	if d.sent != d.repository.Head {
		d.warn("the sandbox has commits or a branch of its own, so its HEAD stays; git there will know the new commit as `host`")
	}
	d.files = d.heldBack(d.held.manifest, have.Spec)
	sendsHistory := d.Contents.History
	d.Contents = compareContents(d.held, d.files)
	d.Contents.History, d.Contents.Differs = sendsHistory, sendsHistory || d.Contents.Differs
}

// notSynced warns if the sandbox does not get all of the host's files.
func (d *desire) notSynced() diag.List {
	if d.files == d.offered || d.files.manifest.Equal(d.offered.manifest) {
		return nil
	}
	problems := problemWith(d.Address, codeConflict, "The host's files are not synced to "+d.Address.String(),
		"It has commits or a branch of its own. Commit on the host and apply, and `git rebase host` there brings that in. "+
			"Syncing goes on once it is back on the host's branch with no commit that the host lacks.")
	problems[0].Severity = diag.Warning
	return problems
}
