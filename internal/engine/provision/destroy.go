package provision

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// destroy saves a sandbox's work, runs on_destroy, and removes it.
func (a *applier) destroy(ctx context.Context, record model.Record, reason recovery.Reason) error {
	box, err := sandbox.Reach(ctx, a.project, a.route, record)
	if err != nil {
		return sdk.Errorf(sdk.CodeOf(err), "%w\nIts record is kept.", err)
	}
	// Files that an interrupted pull left in the source would count as already pulled, and
	// so not be saved.
	if err := work.RepairSource(ctx, a.project, record.Spec.Workspace.Source); err != nil {
		a.project.Notice("Warning: %v.", err)
	}
	if record.Phase.Usable() {
		box.Record.Throwaway = record.Throwaway || a.options.Throwaway
		if err := saveAndRunHook(ctx, box, reason); err != nil {
			return err
		}
		// The phase keeps a half-destroyed sandbox from being taken for a stopped one. If it
		// cannot be written, destroying may be what frees the disk, so go on unless the
		// lock is lost.
		if err := box.Save(ctx, model.PhaseDestroying, nil); err != nil && a.store.CheckLocks(ctx) != nil {
			return err
		}
	}
	return box.Remove(ctx)
}

// saveAndRunHook saves a second time if the first save or the hook took time, in which
// a process may have written more.
func saveAndRunHook(ctx context.Context, box *sandbox.Sandbox, reason recovery.Reason) error {
	saved, err := work.SaveAll(ctx, box, reason)
	if err != nil || box.Record.Phase == model.PhaseFailed { // on_destroy is for one that was ready
		return err
	}
	box.RunHook(ctx, model.OnDestroy, nil)
	if _, hasHook := box.Record.Spec.Hooks[model.OnDestroy]; saved || hasHook {
		_, err = work.SaveAll(ctx, box, reason)
	}
	return err
}
