package engine

import (
	"context"
	"errors"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// update also serves a start, which is an update with nothing to change.
func (t *task) update(ctx context.Context, have *model.Observed) error {
	want, err := t.desire(ctx, have, t.desires[t.address].declared.Pending)
	if err != nil {
		return err
	}
	if plan.Decide(want.Desired, have).Creates() {
		return sdk.Errorf(sdk.CodeInvalid, "now that its values are known, it needs replacing, which the plan did not show; apply again")
	}
	if t.action == plan.Update {
		// Rules that sbx itself enforces hold from the first write, whatever follows.
		t.record.Spec.Policy.Exec = want.Spec.Policy.Exec
		if err := t.save(ctx, model.PhaseUpdating, newContents(workspace.Interrupted(want.held.manifest, want.files.manifest))); err != nil {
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
	if err := t.fill(ctx, want); err != nil {
		return err
	}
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
		return errors.Join(err, t.save(ctx, model.PhaseUpdating, want.files))
	}
	return t.save(ctx, model.PhaseReady, want.files)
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
