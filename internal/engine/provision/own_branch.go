package provision

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/history"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A sandbox with commits or a branch of its own gets the host's commits, but not its
// files: those would be uncommitted changes there, and stand in the way of a rebase.

// mayHoldBack reports whether the sandbox's HEAD decides what an update does.
func (d *desired) mayHoldBack() bool {
	return d.repository != nil && d.sent != model.Head{} && d.Contents.Differs
}

func (d *desired) hasOwnBranch(ctx context.Context, box *sandbox.Sandbox, mode sandbox.StartMode) (own bool, err error) {
	err = box.Peek(ctx, mode, func(runtime sdk.Runtime) error {
		refs, err := history.ReadRefState(ctx, runtime, d.sent, d.repository.Head)
		own = refs.Moved
		return err
	})
	return own, err
}

// heldBack is the host's files, but with those of the source as they are in held. File
// blocks are still written, and what is excluded is still removed.
func (d *desired) heldBack(held workspace.Manifest, had model.Spec) *engine.Contents {
	excluded := gitignore.Excludes(d.Spec.Workspace.Exclude)
	return engine.NewContents(d.offered.Manifest.Keeping(held, func(path string) bool {
		_, declared := d.Spec.Files[path]
		_, recorded := had.Files[path]
		return !declared && !recorded && !excluded(path)
	}))
}

// planOwnBranch leaves the files that are held back out of a plan. The apply checks again.
func (r *resolver) planOwnBranch(ctx context.Context, d *desired, have *model.Observed) {
	if d.offered = d.files; have == nil || !have.Exists() || !d.mayHoldBack() {
		return
	}
	if own, err := d.hasOwnBranch(ctx, sandbox.New(r.project, r.store, d.backend, have.Record), sandbox.NeverStart); err != nil || !own {
		return
	}
	if d.sent != d.repository.Head {
		d.warn("the sandbox has commits or a branch of its own, so its HEAD stays; git there will know the new commit as `host`")
	}
	d.files = d.heldBack(d.held.Manifest, have.Spec)
	sendsHistory := d.Contents.History
	d.Contents = compareContents(d.held, d.files)
	d.Contents.History, d.Contents.Differs = sendsHistory, sendsHistory || d.Contents.Differs
}

// notSynced warns if the sandbox does not get all of the host's files.
func (d *desired) notSynced() diag.List {
	if d.files == d.offered || d.files.Manifest.Equal(d.offered.Manifest) {
		return nil
	}
	return diag.About(d.Address, diag.CodeConflict, "The host's files are not synced to "+d.Address.String(),
		"It has commits or a branch of its own. Commit on the host and apply, and `git rebase host` there brings that in. "+
			"Syncing goes on once it is back on the host's branch with no commit that the host lacks.").AsWarnings()
}
