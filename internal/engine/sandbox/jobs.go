package sandbox

import (
	"cmp"
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const jobIDLength = 8

// StartedJob is a command that was detached, and where it runs.
type StartedJob struct {
	ID       string
	Address  model.Address
	Instance string
	Terminal bool
}

// Job is what a sandbox says of a detached command.
type Job struct {
	sdk.Job

	// Notice explains a job that was lost, or that a limit ended.
	Notice string
}

// Processes is what runs, or has run, in a sandbox with no sbx attached.
type Processes struct {
	Jobs     []Job
	Services []Service // all that are declared
}

// StartJob starts a command that goes on after sbx exits.
func (s *Sandbox) StartJob(ctx context.Context, command Command) (StartedJob, error) {
	return s.StartTerminalJob(ctx, command, nil)
}

// StartTerminalJob is StartJob with a terminal of that size, unless it is nil.
func (s *Sandbox) StartTerminalJob(ctx context.Context, command Command, terminal *sdk.WindowSize) (StartedJob, error) {
	address, spec := s.Record.Address, s.Record.Spec
	if err := cmp.Or(CheckCommand(address, spec.Policy.Exec, command), CheckDetachable(address, spec.Policy.Exec)); err != nil {
		return StartedJob{}, err
	}
	req := sdk.JobRequest{
		ID:          engine.NewID()[:jobIDLength],
		Process:     s.request(command, spec, Input{Terminal: terminal}, nil, nil),
		OutputLimit: lowerLimit(spec.Policy.Exec.OutputLimit, command.OutputLimit),
	}
	// An interrupted start could leave a job whose id nobody was told.
	ctx = context.WithoutCancel(ctx)
	err := s.useWithSecrets(ctx, func(runtime engine.Runtime) error { return runtime.StartJob(ctx, req) })
	return StartedJob{ID: req.ID, Address: address, Instance: s.Record.Key, Terminal: terminal != nil}, err
}

func (s *Sandbox) listJobs(ctx context.Context) (jobs []sdk.Job, err error) {
	err = s.WithRuntime(ctx, func(runtime engine.Runtime) (err error) {
		jobs, err = runtime.Jobs(ctx)
		return err
	})
	return jobs, err
}

// Processes lists the sandbox's jobs, the oldest first, and its services.
func (s *Sandbox) Processes(ctx context.Context) (all Processes, err error) {
	jobs, err := s.listJobs(ctx)
	for _, job := range jobs {
		all.Jobs = append(all.Jobs, s.explainJob(job))
	}
	if err = s.explain(ctx, err); err == nil {
		all.Services, err = s.Services(ctx)
	}
	return all, diag.Failed("list the jobs of", s.Record.Address, err)
}

// ReadJob passes on a job's output, and returns its status.
func (s *Sandbox) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (Job, error) {
	var job sdk.Job
	err := s.withJob(ctx, req.ID, func(jobs sdk.JobRunner) (err error) {
		job, err = jobs.ReadJob(ctx, req)
		return err
	})
	return s.explainJob(job), err
}

// WaitForJob returns a job that has ended. One that was lost is an error.
func (s *Sandbox) WaitForJob(ctx context.Context, id string) (Job, error) {
	if s.ServiceIndex(id) >= 0 {
		return Job{}, diag.Errorf(sdk.CodeInvalid, id+" is a service", "Only a job can be waited for. `sbx ps` shows how a service is.")
	}
	return refuseLost(s.ReadJob(ctx, sdk.ReadJobRequest{ID: id, Follow: true}))
}

func refuseLost(job Job, err error) (Job, error) {
	if err == nil && job.Status == sdk.JobLost {
		err = diag.Errorf(sdk.CodeDied, "Job "+job.ID+" has no exit code", "%s `sbx logs` has what it wrote.", diag.Sentence(job.Notice))
	}
	return job, err
}

// SignalJob reports whether the job was still running. With no signal it sends TERM, or to a
// job with a terminal HUP, since an interactive shell ignores TERM.
func (s *Sandbox) SignalJob(ctx context.Context, id string, signal sdk.Signal) (running bool, err error) {
	err = s.withJob(ctx, id, func(jobs sdk.JobRunner) error {
		job, err := jobs.ReadJob(ctx, sdk.ReadJobRequest{ID: id})
		if running = job.Status == sdk.JobRunning; err != nil || !running {
			return err
		}
		usual := sdk.SignalTerminate
		if job.Terminal {
			usual = sdk.SignalHangup
		}
		return jobs.SignalJob(ctx, sdk.SignalJobRequest{ID: id, Signal: cmp.Or(signal, usual)})
	})
	return running, err
}

// withJob makes a call about one job, and explains if there is no such job.
func (s *Sandbox) withJob(ctx context.Context, id string, call func(sdk.JobRunner) error) error {
	return s.Use(ctx, func(runtime engine.Runtime) error {
		err := call(runtime)
		if code := sdk.CodeOf(err); code != sdk.CodeNotFound && code != sdk.CodeInvalid {
			return err
		}
		jobs, listErr := runtime.Jobs(ctx)
		var names []string
		for _, job := range jobs {
			names = append(names, job.ID)
		}
		if listErr != nil || slices.Contains(names, id) {
			return err
		}
		names = append(names, s.serviceNames()...)
		return diag.Errorf(sdk.CodeNotFound, "No such job", "%s has no job or service %q. `sbx ps` lists them.%s", s.Record.Address, id, diag.DidYouMean(id, names))
	})
}

func (s *Sandbox) explainJob(job sdk.Job) Job {
	switch {
	case job.Status == sdk.JobLost:
		return Job{job, "the job was lost: nothing saw it end, as when its sandbox is stopped or restarted while it runs"}
	case job.Result.Reason == sdk.ExitTimeout:
		return Job{job, "the job was stopped at its timeout"}
	case job.Result.Reason == sdk.ExitOutputLimit:
		return Job{job, "the job was stopped at its output limit"}
	default:
		return Job{job, limitNotice(s.Record.Spec.Policy.Limits, job.Result.Limit)}
	}
}
