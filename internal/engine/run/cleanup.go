package run

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
)

// cleanUp destroys what ends with the run. It releases every lock first and takes
// them anew, so that it also works after state was unreachable for a while.
func (r *run) cleanUp(ctx context.Context) error {
	r.locks.release()
	var errs []error
	done := map[*project.Project]bool{}
	for _, s := range slices.Backward(r.stages) {
		if !done[s.project] {
			done[s.project] = true
			errs = append(errs, r.cleanUpIn(ctx, s.project))
		}
	}
	return errors.Join(errs...)
}

func (r *run) cleanUpIn(ctx context.Context, p *project.Project) error {
	ends := func(record model.Record) bool {
		if p == r.private {
			return record.DestroyAfterRun && !r.kept[record.ID] || !record.Phase.Usable()
		}
		_, used := r.actions[record.ID]
		return used && !r.kept[record.ID] && r.destroys(p, record.Spec)
	}
	if p == r.shared && !slices.ContainsFunc(r.ready, func(record model.Record) bool { return record.Instance == p.Instance && ends(record) }) {
		return nil
	}
	unlock, err := p.Lock(ctx, "run")
	if err != nil {
		return err
	}
	defer unlock()
	records, err := p.Records(ctx)
	if err != nil {
		return err
	}
	if p == r.private && slices.ContainsFunc(records, func(record model.Record) bool { return !ends(record) }) {
		p.Notice("Kept. Reach it with --instance %s, and remove it with `sbx destroy --instance %[1]s`.", p.Instance.Key)
	}
	var deletes []plan.Change
	for _, record := range records {
		if !ends(record) {
			continue
		}
		// Of several runs that share a sandbox, the last to finish destroys it.
		user, err := sandbox.UsedBy(ctx, p, record)
		if err != nil {
			return err
		}
		if user == "" {
			deletes = append(deletes, plan.Remove(&model.Observed{Record: record}, ""))
		}
	}
	throwaway := p == r.private && r.reason == recovery.Run
	_, err = provision.NewRemoval(p, r.reason, deletes).Apply(ctx, provision.ApplyOptions{Throwaway: throwaway})
	if err != nil && p == r.private && !throwaway {
		err = errors.Join(err, r.keepUnsaved(ctx))
	}
	return err
}

// keepUnsaved keeps the private sandboxes whose work could not be saved.
func (r *run) keepUnsaved(ctx context.Context) error {
	records, err := r.private.Records(ctx)
	for _, record := range records {
		if record.DestroyAfterRun && record.Phase.Provisioned() {
			err = errors.Join(err, diag.Failed("keep", record.Address, r.keepAfterRun(ctx, record)))
			r.private.Notice("%s is kept. Reach it with --instance %s.", record.Address, record.Key)
		}
	}
	return err
}

// keepAfterRun makes a sandbox stay after its run, with the keep_alive that was declared
// in place of its lease. It needs the instance's lock.
func (r *run) keepAfterRun(ctx context.Context, record model.Record) error {
	p, declared := r.projectOf(record), r.keepAlive[record.Address]
	// Only a lease needs the backend, whose outage may be why the sandbox is kept.
	if record.Leased() && record.Spec.Lifecycle.KeepAlive != declared {
		record.DestroyAfterRun, record.Spec.Lifecycle.KeepAlive = false, declared
		box, err := sandbox.FromRecord(ctx, p, record)
		if err == nil {
			err = box.Update(ctx, record.Spec.ForBackend())
		}
		if err != nil {
			return err
		}
		record = box.Record
	}
	record.DestroyAfterRun = false
	return p.Engine.Save(ctx, &record, nil)
}
