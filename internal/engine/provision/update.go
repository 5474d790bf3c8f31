package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// update also serves a start, which is an update with nothing to change.
func (t *task) update(ctx context.Context, have *model.Observed) error {
	want, err := t.planned(ctx, have)
	if err != nil {
		return err
	}
	change := plan.Decide(want.Desired, have)
	if change.Creates() {
		return sdk.Errorf(sdk.CodeInvalid, "now that its values are known, it needs replacing, which the plan did not show; apply again")
	}
	t.box = sandbox.New(t.project, t.store, want.backend, have.Record)
	t.box.Record.DataSeed = cmp.Or(have.DataSeed, want.dataSeed)
	if t.action == plan.Update {
		if err := t.prepareSync(ctx, want, have); err != nil {
			return err
		}
		// The new exec rules hold from the first save, even if the rest fails.
		t.box.Record.Spec.Policy.Exec = want.Spec.Policy.Exec
		t.box.Record.Failure = ""
		t.box.Record.Spec.HomeFiles = unsettleHome(have.Spec.HomeFiles, want.Spec.HomeFiles)
		from, to := want.held.Manifest, want.offered.Manifest
		if err := t.box.Save(ctx, model.PhaseUpdating, engine.NotedContents(workspace.Interrupted(from, to), want.held.Notes.Syncing(from, to))); err != nil {
			return err
		}
	}
	if err := t.updateOnBackend(ctx, want, have); err != nil {
		return err
	}
	t.publishFacts() // a new port has its address only now
	if want.declared.UsesSelf {
		if want, err = t.resolveAgain(ctx, have); err != nil {
			return err
		}
	}
	if want.declared.UsesSelf || change.Restarts {
		// The files to send, or those in the sandbox, may have changed since.
		if err := t.prepareSync(ctx, want, have); err != nil {
			return err
		}
	}
	if err := t.sync(ctx, want); err != nil {
		return err
	}
	if err := t.syncHome(ctx, want, have.Record); err != nil {
		return err
	}
	from := want.held.Manifest
	holds := want.files.With(want.held.Notes.Syncing(from, want.offered.Manifest).Synced(from, want.files.Manifest))
	if want.Unseals() {
		if err := t.box.Update(ctx, want.Spec.ForBackend()); err != nil {
			return err
		}
	}
	if err := t.installCredentials(ctx, want); err != nil {
		return err
	}
	if err := t.sendSecrets(ctx, want, have.Spec.Secrets); err != nil {
		return err
	}
	// Before the files are recorded, after which nothing would show that a service has the old ones.
	if err := t.box.InterruptServices(ctx, want.staleServices()); err != nil {
		return err
	}
	// If a service fails, the rest is recorded, so that the user can run commands to see why.
	t.box.Record.Spec = want.Spec
	if err := t.box.ReconcileServices(ctx, have.Spec.Services, want.declared, t.progress); err != nil {
		return errors.Join(err, t.box.Save(ctx, model.PhaseUpdating, holds))
	}
	if err := t.runUpdateHook(ctx, want, holds); err != nil {
		return err
	}
	return t.box.Save(ctx, model.PhaseReady, holds)
}

// runUpdateHook runs on_update while the record says that the update is unfinished, so that
// after a failure or a kill the next apply runs it again. The rest is recorded first.
func (t *task) runUpdateHook(ctx context.Context, want *desired, holds *engine.Contents) error {
	command, declared := want.Spec.Hooks[model.OnUpdate]
	if !declared || t.action != plan.Update {
		return nil
	}
	if err := t.box.Save(ctx, model.PhaseUpdating, holds); err != nil {
		return err
	}
	began := time.Now()
	err := t.runStep(ctx, want, `hook "on_update"`, sandbox.Command{Command: command, Timeout: hookTimeout}, want.Spec)
	if err == nil || ctx.Err() != nil {
		return err
	}
	t.box.Record.Failure = summaryOf(err)
	if want.Spec.Policy.Network.Mode == sdk.NetworkAllowlist {
		if refusals := t.box.DescribeRefusals(ctx, began, "policy", sandbox.SecretValues(want.declared)); refusals != "" {
			err = fmt.Errorf("%w\n%s", err, refusals)
		}
	}
	err = sdk.Errorf(sdk.CodeOf(err), "%w\nThe rest of the update is done, and the next apply runs the hook again.", err)
	return errors.Join(err, t.box.Save(ctx, model.PhaseUpdating, nil))
}

// prepareSync chooses the files that the sandbox gets, and saves the work that they
// would overwrite.
func (t *task) prepareSync(ctx context.Context, want *desired, have *model.Observed) error {
	if want.mayHoldBack() {
		warnedInPlan := len(want.notSynced()) > 0
		own, err := want.hasOwnBranch(ctx, t.box, sandbox.StartLocked)
		if err != nil {
			return fmt.Errorf("reading its git repository: %w", err)
		}
		if want.files = want.offered; own {
			// A file that is held back may arrive by a rebase, and must then not count as a change.
			want.files = want.heldBack(workspace.Interrupted(want.held.Manifest, want.offered.Manifest), have.Spec)
		}
		if !warnedInPlan {
			t.project.Warn(want.notSynced())
		}
	}
	if want.held.Manifest.Equal(want.files.Manifest) {
		return nil
	}
	notes, err := work.SaveOverwritten(ctx, t.box, want.sync())
	want.held = want.held.With(notes)
	return err
}

// updateOnBackend leaves the sandbox running under its new spec, and writable if there
// are files to sync.
func (t *task) updateOnBackend(ctx context.Context, want *desired, have *model.Observed) error {
	switch {
	case want.Unseals():
		return t.box.Update(ctx, want.under(writable(want.Spec.Policy)))
	case have.Unsettled || have.LacksPorts || want.changesBackend(have.Spec):
		return t.box.Update(ctx, want.Spec.ForBackend())
	case have.Status == model.StatusStopped || have.Impaired != "":
		return t.box.Start(ctx)
	default:
		return nil
	}
}
