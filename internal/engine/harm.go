package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// checkHarmless refuses changes that nobody has approved if they would interrupt
// another run, or discard what was done in a sandbox's workspace.
func (p *Project) checkHarmless(ctx context.Context, planned planWork, changes []plan.Change, wayOn string) error {
	var problems diag.List
	refuse := func(change plan.Change, summary, detail string) {
		problems = append(problems, problemWith(change.Address, codeConflict, summary,
			"A pending %s of %s %s. `sbx plan` shows the change, and %s goes on with it.", change.Action, change.Address, detail, wayOn)...)
	}
	for _, change := range changes {
		if change.Before == nil || !intact(change.Before) {
			continue
		}
		if change.Loses() || change.Restarts {
			user, err := p.workerIn(ctx, change.Before.Record)
			if err != nil {
				return err
			}
			if user != "" {
				refuse(change, "Another run would be interrupted", "would end the command of "+user)
				continue
			}
		}
		var lost []string
		err := p.withWorkAtRisk(ctx, planned, change, (*Sandbox).readLocked, func(w *work) {
			all := w.summary()
			lost = slices.Concat(w.files.Unpulled(), all.FileBlocks, all.Unreadable, all.Refs)
		})
		if err != nil {
			return failure("look for changes in", change.Address, err)
		}
		if len(lost) > 0 {
			refuse(change, "Changes in the sandbox would be lost", "would discard what was done there to "+someOf(lost))
		}
	}
	return problems.Err()
}

// workerIn is userOf, but also counts a job that is running.
func (p *Project) workerIn(ctx context.Context, record model.Record) (string, error) {
	user, err := p.engine.userOf(ctx, record)
	if user != "" || err != nil || record.Private && record.DestroyAfterRun || !record.Phase.Provisioned() {
		return user, err
	}
	s, err := p.open(ctx, record)
	if err != nil {
		return "", err
	}
	var jobs []sdk.Job
	// A sandbox that does not answer has no job that could be saved.
	_ = s.backend.withRuntime(ctx, s.ref, func(runtime sdk.Runtime) (err error) {
		jobs, err = jobsOf(runtime).Jobs(ctx)
		return err
	})
	for _, job := range jobs {
		if job.Status == sdk.JobRunning {
			return "job " + job.ID, nil
		}
	}
	return "", nil
}

// userOf describes a run that is using a sandbox, or is "" if none is. The
// answer holds for as long as the caller has the instance's lock.
func (e *Engine) userOf(ctx context.Context, record model.Record) (string, error) {
	unlock, err := e.lock(ctx, state.LockRequest{Name: state.UseLock(record.ID), Operation: "run"})
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		return locked.Holder, nil
	}
	if err == nil {
		unlock()
	}
	return "", err
}
