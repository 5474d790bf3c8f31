package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Apply carries out a plan that was made under the lock which the caller still
// holds. When a sandbox fails, those that depend on it are skipped and the
// others finish. Cancelling ctx starts nothing more and undoes half-made
// sandboxes.
func (p *Project) Apply(ctx context.Context, planned *Plan, options ApplyOptions) (Summary, error) {
	began := time.Now()
	store, err := p.engine.store(ctx)
	if err != nil {
		return Summary{}, err
	}
	a := &applier{project: p, store: store, planWork: planned.work}
	if err := a.reprieve(ctx); err != nil {
		return Summary{}, err
	}
	steps := plan.Order(planned.Changes, planned.work.dependsOn)
	outcomes := walk(ctx, steps, cmp.Or(options.Parallelism, DefaultParallelism), func(step plan.Step) error {
		return a.do(ctx, step.Kind, planned.Changes[step.Change])
	})

	destroys := a.resolver == nil
	if destroys || slices.ContainsFunc(planned.Changes, plan.Change.Deletes) {
		p.sweepAbandoned(context.WithoutCancel(ctx))
	}
	if destroys {
		store.Sweep()
	}
	if a.reason == recovery.Destroy {
		p.engine.sweepScratch()
	}
	interrupted := ctx.Err() != nil
	summary, problems := a.report(planned.Changes, steps, outcomes, interrupted)
	if interrupted && summary.Failed+summary.Skipped > 0 {
		problems = append(problems, diag.Errorf(sdk.CodeCanceled, "Interrupted", "What was finished is recorded. Run the command again to go on.")...)
	}
	summary.Outputs, err = a.recordOutputs(context.WithoutCancel(ctx))
	summary.Elapsed = time.Since(began)
	return summary, append(problems, diag.From(err)...).Err()
}

// applier carries out one plan.
type applier struct {
	planWork
	project *Project
	store   *state.Store
}

// reprieve keeps gc from a sandbox that a dead run left, once it is wanted again.
func (a *applier) reprieve(ctx context.Context) error {
	for _, o := range a.doomed {
		if o.DestroyAfterRun = a.transient != nil && a.transient(o.Spec); !o.DestroyAfterRun {
			o.Throwaway = false
			if err := a.store.Put(ctx, o.Record, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// do takes one step and reports it.
func (a *applier) do(ctx context.Context, kind plan.StepKind, change plan.Change) error {
	t := &task{applier: a, address: change.Address, action: change.Action, reason: cmp.Or(a.reason, reasonFor(change))}
	if err := a.store.CheckLocks(ctx); err != nil {
		return failure(string(change.Action), change.Address, err)
	}
	verb := string(change.Action)
	var work func(context.Context) error
	switch {
	case kind == plan.Destroy && change.Action == plan.Create:
		// Sweeping up after a sandbox that is already gone is not news.
		t.record = change.Before.Record
		return failure("clean up after", t.address, t.destroy(ctx))
	case kind == plan.Destroy:
		verb, t.action, t.record, work = "destroy", plan.Delete, change.Before.Record, t.destroy
	case change.CreatesFirst:
		verb, t.action, t.record.ID = "create", plan.Create, newID()
		work = func(ctx context.Context) error { return t.swap(ctx, change.Before) }
	case change.Creates():
		verb, t.action, t.record.ID, work = "create", plan.Create, newID(), t.create
	default:
		t.record = change.Before.Record
		work = func(ctx context.Context) error { return t.update(ctx, change.Before) }
	}

	began := time.Now()
	t.emit(Event{Type: EventStarted})
	if err := work(ctx); err != nil {
		summary, _, _ := strings.Cut(err.Error(), "\n")
		t.emit(Event{Type: EventFailed, Message: summary, Elapsed: time.Since(began)})
		return failure(verb, t.address, err)
	}
	t.emit(Event{Type: EventDone, Elapsed: time.Since(began)})
	return nil
}

// reasonFor is why a change of an apply would save work.
func reasonFor(change plan.Change) recovery.Reason {
	switch {
	case !change.Deletes():
		return recovery.Sync
	case change.Action == plan.Delete:
		return recovery.Removed
	case change.Before.Status == model.StatusExpired:
		return recovery.Expired
	default:
		return recovery.Replace
	}
}

// report folds the steps' outcomes into one for each change.
func (a *applier) report(changes []plan.Change, steps []plan.Step, outcomes []outcome, interrupted bool) (Summary, diag.List) {
	worst, destroyed := make([]outcome, len(changes)), make([]bool, len(changes))
	for i, step := range steps {
		// A change's destroy comes before its apply, and explains it.
		if step.Kind != plan.Barrier && worst[step.Change].succeeded() {
			worst[step.Change] = outcomes[i]
			destroyed[step.Change] = destroyed[step.Change] || step.Kind == plan.Destroy && outcomes[i].succeeded()
		}
	}
	var summary Summary
	var problems diag.List
	for i, change := range changes {
		switch o := worst[i]; {
		case o.err != nil:
			summary.Failed++
			problems = append(problems, slices.DeleteFunc(slices.Clone(diag.From(o.err)), func(d diag.Diagnostic) bool {
				return d.Code == sdk.CodeCanceled // said once, for all
			})...)
		case o.skipped:
			summary.Skipped++
			why := "sbx was interrupted"
			if o.culprit != nil {
				why = changes[o.culprit.Change].Address.String() + " failed"
			}
			if destroyed[i] && change.Action == plan.Replace {
				why += "; the old sandbox was already destroyed"
			}
			a.project.emit(Event{Type: EventSkipped, Address: change.Address, Action: change.Action, Message: why})
		default:
			summary.Done.Add(change.Action)
		}
	}
	if summary.Failed > 0 && len(problems) == 0 && !interrupted {
		problems = diag.From(worst[slices.IndexFunc(worst, func(o outcome) bool { return o.err != nil })].err)
	}
	return summary, problems
}
