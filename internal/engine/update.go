package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// update also serves a start, which is an update with nothing to change.
func (t *task) update(ctx context.Context, have *model.Observed) error {
	want, err := t.desire(ctx, have, t.desires[t.address].declared.Pending)
	if err != nil {
		return err
	}
	change := plan.Decide(want.Desired, have)
	if change.Creates() {
		return sdk.Errorf(sdk.CodeInvalid, "now that its values are known, it needs replacing, which the plan did not show; apply again")
	}
	if t.action == plan.Update {
		if err := t.prepareSync(ctx, want, have); err != nil {
			return err
		}
		// Rules that sbx itself enforces hold from the first write, whatever follows.
		t.record.Spec.Policy.Exec = want.Spec.Policy.Exec
		from, to := want.held.manifest, want.offered.manifest
		if err := t.save(ctx, model.PhaseUpdating, noted(workspace.Interrupted(from, to), want.held.notes.Syncing(from, to))); err != nil {
			return err
		}
	}
	if err := t.bringUp(ctx, want, have); err != nil {
		return err
	}
	// A new port has its address only now.
	t.resolver.cfg.SetFacts(t.address, factsOf(t.record))
	if want.declared.UsesSelf {
		if want, err = t.desire(ctx, have, true); err != nil {
			return err
		}
	}
	if want.declared.UsesSelf || change.Restarts {
		// The files to send, or those in the sandbox, may have changed since.
		if err := t.prepareSync(ctx, want, have); err != nil {
			return err
		}
	}
	if err := t.fill(ctx, want); err != nil {
		return err
	}
	from := want.held.manifest
	holds := want.files.with(want.held.notes.Syncing(from, want.offered.manifest).Synced(from, want.files.manifest))
	if want.Unseals() {
		if err := t.reshape(ctx, want.backend, want.Spec.ForBackend()); err != nil {
			return err
		}
	}
	if err := t.giveSecrets(ctx, want, have.Spec.Secrets); err != nil {
		return err
	}
	// The sandbox is whole from here on, and is let in to see why a service fails.
	before := t.record.Spec.Services
	t.record.Spec = want.Spec
	if err := t.runServices(ctx, want, before); err != nil {
		return errors.Join(err, t.save(ctx, model.PhaseUpdating, holds))
	}
	return t.save(ctx, model.PhaseReady, holds)
}

// prepareSync chooses the files that the sandbox gets, and saves the work that they
// would overwrite.
func (t *task) prepareSync(ctx context.Context, want *desire, have *model.Observed) error {
	box := t.sandbox(want.backend)
	if want.mayHoldBack() {
		foreseen, moved := len(want.notSynced()) > 0, false
		err := box.readLocked(ctx, func(runtime sdk.Runtime) (err error) {
			moved, err = want.hasOwnBranch(ctx, runtime)
			return err
		})
		if err != nil {
			return fmt.Errorf("reading its git repository: %w", err)
		}
		if want.files = want.offered; moved {
			// What is held back may arrive by a rebase, and is then no change of the sandbox's.
			want.files = want.heldBack(workspace.Interrupted(want.held.manifest, want.offered.manifest), have.Spec)
		}
		if !foreseen {
			t.project.noticeWarnings(want.notSynced())
		}
	}
	if want.held.manifest.Equal(want.files.manifest) {
		return nil
	}
	sync := &overwrite{from: want.held, to: want.files, offered: want.offered, notes: want.held.notes.Discarding(want.held.manifest, want.files.manifest)}
	_, err := box.saveWork(ctx, recovery.Sync, sync)
	want.held = want.held.with(sync.notes)
	return err
}

// bringUp leaves the sandbox running under its new spec, and open to a sync.
func (t *task) bringUp(ctx context.Context, want *desire, have *model.Observed) error {
	switch {
	case want.Unseals():
		return t.reshape(ctx, want.backend, want.under(writable(want.Spec.Policy)))
	case have.Unsettled || !want.Spec.ForBackend().Equal(have.Spec.ForBackend()):
		return t.reshape(ctx, want.backend, want.Spec.ForBackend())
	case have.Status == model.StatusStopped || have.Impaired != "":
		sandbox, err := want.backend.Start(ctx, t.ref())
		if err != nil {
			return err
		}
		return t.adopt(want.backend, sandbox)
	default:
		return nil
	}
}
