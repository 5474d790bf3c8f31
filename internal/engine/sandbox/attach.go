package sandbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	startsTerminalJob = "`sbx exec -t --detach` and `sbx shell --detach` start a job that has one."
	candidateWidth    = 60
)

// FindTerminalJob returns the id of a job to attach to: the given one, or if that is empty, the
// only running job that has a terminal.
func (s *Sandbox) FindTerminalJob(ctx context.Context, id string) (string, error) {
	address := s.Record.Address
	if err := s.Backend.Require(ctx, sdk.CapJobTerminal); err != nil {
		return "", diag.Failed("attach to a job of", address, err)
	}
	if s.ServiceIndex(id) >= 0 {
		return "", diag.Errorf(sdk.CodeInvalid, id+" is a service", "It has no terminal. `sbx logs` shows its output.")
	}
	if id != "" {
		job, err := s.ReadJob(ctx, sdk.ReadJobRequest{ID: id})
		if err == nil && !job.Terminal {
			err = diag.Errorf(sdk.CodeInvalid, "Job "+id+" has no terminal", "`sbx logs -F` follows its output. %s", startsTerminalJob)
		}
		return id, err
	}
	jobs, err := s.listJobs(ctx)
	if err != nil {
		return "", diag.Failed("list the jobs of", address, s.explain(ctx, err))
	}
	var candidates []string
	for _, job := range jobs {
		if job.Terminal && job.Status == sdk.JobRunning {
			id, candidates = job.ID, append(candidates, "  "+job.ID+"  "+termtext.Truncate(job.Command, candidateWidth))
		}
	}
	switch len(candidates) {
	case 0:
		return "", diag.Errorf(sdk.CodeNotFound, "No job to attach to", "No running job of %s has a terminal. %s `sbx ps` lists those that have ended.", address, startsTerminalJob)
	case 1:
		return id, nil
	default:
		return "", diag.Errorf(sdk.CodeInvalid, fmt.Sprintf("%s has %d jobs with a terminal", address, len(candidates)), "Give the id of one:\n%s", strings.Join(candidates, "\n"))
	}
}

// AttachJob joins a job's terminal, and returns the job once it has ended or the attachment has
// left. One that was lost is an error.
func (s *Sandbox) AttachJob(ctx context.Context, id string, output func(sdk.JobOutput) error, attachment sdk.Attachment) (Job, error) {
	return refuseLost(s.ReadJob(ctx, sdk.ReadJobRequest{ID: id, Output: output, Attach: &attachment}))
}
