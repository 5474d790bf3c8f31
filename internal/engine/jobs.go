package engine

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const jobIDLength = 8

// StartedJob is a command that was detached, and where it runs.
type StartedJob struct {
	ID       string
	Address  model.Address
	Instance string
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

// checkDetachable refuses a job under exec.serialize, since a turn is a lock
// that ends with the sbx that holds it.
func checkDetachable(address model.Address, rules model.ExecRules) error {
	if !rules.Serialize {
		return nil
	}
	return RefusedError{problemWith(address, sdk.CodeDenied, "The policy of "+address.String()+" refuses detached commands",
		"It has exec.serialize, and only a command with an sbx attached can hold its turn. Leave out --detach, or turn serialize off.")}
}

func (s *Sandbox) startJob(ctx context.Context, c Command) (Result, error) {
	rules := s.record.Spec.Policy.Exec
	if err := checkCommand(s.record.Address, rules, c.Command); err != nil {
		return Result{}, err
	}
	if err := checkDetachable(s.record.Address, rules); err != nil {
		return Result{}, err
	}
	req := sdk.JobRequest{
		ID:          newID()[:jobIDLength],
		Process:     s.request(Command{Command: c.Command, Dir: c.Dir, User: c.User, Env: c.Env, Timeout: ceiling(rules.Timeout, c.Timeout)}),
		OutputLimit: ceiling(rules.OutputLimit, c.OutputLimit),
	}
	// A start that is cut off could leave a job whose id nobody was told.
	ctx = context.WithoutCancel(ctx)
	if err := s.withSecrets(ctx, func(runtime sdk.Runtime) error { return jobsOf(runtime).StartJob(ctx, req) }); err != nil {
		return Result{}, err
	}
	return Result{Job: &StartedJob{ID: req.ID, Address: s.record.Address, Instance: s.record.Key}}, nil
}

// jobsOf holds for the client of every plugin.
func jobsOf(runtime sdk.Runtime) sdk.JobRunner { return runtime.(sdk.JobRunner) }

// Processes lists the sandbox's jobs, the oldest first, and its services.
func (s *Sandbox) Processes(ctx context.Context) (all Processes, err error) {
	err = s.Files(ctx, func(runtime sdk.Runtime) error {
		jobs, err := jobsOf(runtime).Jobs(ctx)
		for _, job := range jobs {
			all.Jobs = append(all.Jobs, s.explainJob(job))
		}
		return err
	})
	if err == nil {
		all.Services, err = s.Services(ctx)
	}
	return all, failure("list the jobs of", s.record.Address, err)
}

// ReadJob passes on a job's output, and says how the job is.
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
	job, err := s.ReadJob(ctx, sdk.ReadJobRequest{ID: id, Follow: true})
	if err == nil && job.Status == sdk.JobLost {
		err = diag.Errorf(sdk.CodeDied, "Job "+id+" has no exit code", "%s `sbx logs` has what it wrote.", sentence(job.Notice))
	}
	return job, err
}

// SignalJob reports whether the job was still running.
func (s *Sandbox) SignalJob(ctx context.Context, id string, signal sdk.Signal) (running bool, err error) {
	err = s.withJob(ctx, id, func(jobs sdk.JobRunner) error {
		job, err := jobs.ReadJob(ctx, sdk.ReadJobRequest{ID: id})
		if running = job.Status == sdk.JobRunning; err != nil || !running {
			return err
		}
		return jobs.SignalJob(ctx, sdk.SignalJobRequest{ID: id, Signal: signal})
	})
	return running, err
}

// withJob tells a job that is missing from a sandbox that is.
func (s *Sandbox) withJob(ctx context.Context, id string, call func(sdk.JobRunner) error) error {
	return s.Files(ctx, func(runtime sdk.Runtime) error {
		err := call(jobsOf(runtime))
		if code := sdk.CodeOf(err); code != sdk.CodeNotFound && code != sdk.CodeInvalid {
			return err
		}
		jobs, listErr := jobsOf(runtime).Jobs(ctx)
		var names []string
		for _, job := range jobs {
			names = append(names, job.ID)
		}
		if listErr != nil || slices.Contains(names, id) {
			return err
		}
		for _, service := range s.record.Spec.Services {
			names = append(names, service.Name)
		}
		return diag.Errorf(sdk.CodeNotFound, "No such job", "%s has no job or service %q. `sbx ps` lists them.%s", s.record.Address, id, diag.DidYouMean(id, names))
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
		return Job{job, limitNotice(s.record.Spec.Policy.Limits, job.Result.Limit)}
	}
}
