package sandbox

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// These answers hold for as long as the caller has the instance's lock.

// RunUsing describes a run that holds a sandbox's use lock, or is "" if none does.
func RunUsing(ctx context.Context, e *engine.Engine, record model.Record) (string, error) {
	unlock, err := e.Lock(ctx, state.LockRequest{Name: state.UseLock(record.ID), Operation: "run"})
	if locked, ok := errors.AsType[*state.LockedError](err); ok {
		return locked.Holder, nil
	}
	if err == nil {
		unlock()
	}
	return "", err
}

// UsedBy describes a run or a running job that restarting or removing a sandbox
// would interrupt, or is "" if there is none.
func UsedBy(ctx context.Context, p *project.Project, record model.Record) (string, error) {
	user, err := RunUsing(ctx, p.Engine, record)
	if user != "" || err != nil || record.Private && record.DestroyAfterRun || !record.Phase.Usable() {
		return user, err
	}
	s, err := FromRecord(ctx, p, record)
	if err != nil {
		return "", err
	}
	jobs, _ := s.listJobs(ctx) // a sandbox that does not answer runs no job
	if i := slices.IndexFunc(jobs, func(job sdk.Job) bool { return job.Status == sdk.JobRunning }); i >= 0 {
		return "job " + jobs[i].ID, nil
	}
	return "", nil
}
