package conformance

import (
	"context"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// job is a job that a check has started.
type job struct {
	*box
	id string
}

// untilFile waits in a job for the check to make a file.
func untilFile(name string) string { return "until [ -e " + name + " ]; do " + nap + "; done; " }

func (b *box) jobs() sdk.JobRunner { return as[sdk.JobRunner](b.trial, b.rt) }

func (b *box) tryDetach(req sdk.JobRequest) (job, error) {
	if req.ID == "" {
		req.ID = strings.TrimPrefix(newName(), "cf-")
	}
	if req.Process.Dir == "" {
		req.Process.Dir = b.dir
	}
	return job{b, req.ID}, b.jobs().StartJob(b.ctx, req)
}

func (b *box) detach(req sdk.JobRequest) job {
	b.relyOn(jobsWork)
	j, err := b.tryDetach(req)
	b.ok("StartJob", err)
	b.cleanup(func(ctx context.Context) error {
		if b.dir == "" {
			return nil // it goes with its sandbox
		}
		// Through a connection of its own, since the check may have ended its plugin.
		rt, err := b.plugin.Connect(ctx, b.ref)
		if err != nil {
			return err
		}
		defer rt.Close()
		runner, ok := rt.(sdk.JobRunner)
		if !ok {
			return fmt.Errorf("a %T cannot signal jobs", rt)
		}
		return runner.SignalJob(ctx, sdk.SignalJobRequest{ID: j.id, Signal: sdk.SignalKill})
	})
	return j
}

func (b *box) detachScript(script string) job {
	return b.detach(sdk.JobRequest{Process: shell(script)})
}

// log is what a ReadJob gave.
type log struct {
	sdk.Job
	text    string // with stderr in upper case
	dropped int64
}

// reading starts a ReadJob, which fails unless each piece begins where the last ended.
func (j job) reading(ctx context.Context, offset int64, follow bool, text *output) func() (log, error) {
	runner := j.jobs()
	return async(j.trial, "ReadJob", func() (l log, err error) {
		l.Job, err = runner.ReadJob(ctx, sdk.ReadJobRequest{ID: j.id, Offset: offset, Follow: follow, Output: func(piece sdk.JobOutput) error {
			if piece.Offset != offset {
				return fmt.Errorf("a piece is at offset %d, where %d was due", piece.Offset, offset)
			}
			if offset, l.dropped = piece.End(), l.dropped+piece.Dropped; piece.Stderr {
				piece.Data = []byte(strings.ToUpper(string(piece.Data)))
			}
			return errorOf(text.Write(piece.Data))
		}})
		l.text = text.String()
		return l, err
	})
}

func (j job) read(offset int64, follow bool) log {
	l, err := j.reading(j.ctx, offset, follow, &output{})()
	j.ok("ReadJob", err)
	return l
}

func (j job) await(text string) job {
	j.eventually(fmt.Sprintf("the job to print %q", text), func() bool { return strings.Contains(j.read(0, false).text, text) })
	return j
}

// ends requires an exit status, and returns the output.
func (j job) ends(code int, reason sdk.ExitReason) string {
	l := j.read(0, true)
	if l.Status != sdk.JobEnded || l.Result.ExitCode != code || l.Result.Reason != reason {
		j.failf("expected the job to end with %d (%s), but it is %s with %d (%s), and wrote %.300q", code, reason, l.Status, l.Result.ExitCode, l.Result.Reason, l.text)
	}
	return l.text
}

func (j job) signal(signal sdk.Signal) {
	j.ok("SignalJob", j.jobs().SignalJob(j.ctx, sdk.SignalJobRequest{ID: j.id, Signal: signal}))
}

func (j job) wantStatus(want sdk.JobStatus) {
	equal(j.trial, "the job's status", j.read(0, false).Status, want)
}

// wantJobs takes "id status" lines.
func (b *box) wantJobs(want ...string) {
	jobs, err := b.jobs().Jobs(b.ctx)
	b.ok("Jobs", err)
	var lines []string
	for _, j := range jobs {
		lines = append(lines, j.ID+" "+string(j.Status))
	}
	equalLists(b.trial, "the jobs", lines, want)
}
