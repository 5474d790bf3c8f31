package view

import (
	"cmp"
	"fmt"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

const commandWidth = 60

type jobJSON struct {
	ID        string         `json:"id"`
	Command   string         `json:"command"`
	Status    sdk.JobStatus  `json:"status"`
	StartedAt time.Time      `json:"started_at,omitzero"`
	EndedAt   time.Time      `json:"ended_at,omitzero"`
	ExitCode  *int           `json:"exit_code"`
	Reason    sdk.ExitReason `json:"reason,omitempty"`
	Limit     sdk.Capability `json:"limit,omitempty"`
	Terminal  bool           `json:"terminal,omitempty"`
}

func newJobJSON(j sandbox.Job) jobJSON {
	object := jobJSON{ID: j.ID, Command: j.Command, Status: j.Status, StartedAt: j.StartedAt.UTC(), Terminal: j.Terminal}
	if j.Status == sdk.JobEnded {
		object.EndedAt, object.ExitCode, object.Reason, object.Limit = j.EndedAt.UTC(), &j.Result.ExitCode, j.Result.Reason, j.Result.Limit
	}
	return object
}

type serviceJSON struct {
	Name     string `json:"name"`
	Status   string `json:"status"`
	ExitCode *int   `json:"exit_code"`
}

func newServiceJSON(s sandbox.Service) serviceJSON {
	switch {
	case !s.Started:
		return serviceJSON{s.Name, "not_started", nil}
	case s.Running:
		return serviceJSON{s.Name, string(sdk.JobRunning), nil}
	default:
		return serviceJSON{s.Name, string(sdk.JobEnded), &s.ExitCode}
	}
}

func (v *View) jobStarted(job sandbox.StartedJob) {
	fmt.Fprintln(v.Out, job.ID)
	instance := ""
	if job.Instance != model.DefaultInstance {
		instance = " --instance " + job.Instance
	}
	if job.Terminal {
		v.Notice(fmt.Sprintf("Detached. Join it with `sbx attach %s %s%s`.", job.Address.Dotted(), job.ID, instance))
		return
	}
	v.Notice(fmt.Sprintf("Detached. Follow it with `sbx logs %s %s -F%s`.", job.Address.Dotted(), job.ID, instance))
}

// Processes lists a sandbox's jobs and services.
func (v *View) Processes(all sandbox.Processes) {
	jobs, services := []jobJSON{}, []serviceJSON{}
	rows := [][]string{{"ID", "KIND", "STATUS", "EXIT", "AGE", "COMMAND"}}
	for _, j := range all.Jobs {
		object, started := newJobJSON(j), "-"
		if !j.StartedAt.IsZero() {
			started = age(time.Since(j.StartedAt))
		}
		kind := "job"
		if j.Terminal {
			kind = "terminal"
		}
		jobs = append(jobs, object)
		rows = append(rows, []string{j.ID, kind, string(j.Status), formatExit(object.ExitCode, object.Reason), started, termtext.Truncate(j.Command, commandWidth)})
	}
	for _, s := range all.Services {
		object, command := newServiceJSON(s), cmp.Or(string(s.Declared.Preset)+formatCommand(s.Declared.Command), "-")
		services = append(services, object)
		rows = append(rows, []string{s.Name, "service", object.Status, formatExit(object.ExitCode, ""), "-", termtext.Truncate(command, commandWidth)})
	}
	switch {
	case v.JSON:
		v.emit(jsonout.Field("jobs", jobs), jsonout.Field("services", services))
	case len(rows) == 1:
		v.Notice("No jobs and no services. `sbx exec --detach` starts a job.")
	default:
		termtext.WriteTable(v.Out, "", rows)
	}
}

func formatExit(code *int, reason sdk.ExitReason) string {
	switch {
	case code == nil:
		return "-"
	case reason == "" || reason == sdk.ExitNormal:
		return strconv.Itoa(*code)
	default:
		return fmt.Sprintf("%d (%s)", *code, reason)
	}
}

type logJSON struct {
	Type       string `json:"type"`
	Stream     string `json:"stream,omitempty"`
	Offset     int64  `json:"offset"`
	NextOffset int64  `json:"next_offset"`
	Text       string `json:"text,omitempty"`
	Base64     []byte `json:"base64,omitempty"` // if Text cannot be exact
	*jobJSON
}

// JobOutput passes on a piece of a job's output, or says that it is gone.
func (v *View) JobOutput(piece sdk.JobOutput) error {
	stream, name := v.Out, "stdout"
	if piece.Stderr {
		stream, name = v.Err, "stderr"
	}
	object := logJSON{Type: "dropped", Offset: piece.Offset, NextOffset: piece.End()}
	switch {
	case v.JSON:
		if piece.Dropped == 0 {
			object.Type, object.Stream, object.Text = "output", name, string(piece.Data)
		}
		if !utf8.Valid(piece.Data) {
			object.Base64 = piece.Data
		}
		v.emit(object)
	case piece.Dropped > 0:
		v.Notice(fmt.Sprintf("sbx: %d bytes of output were dropped from the journal here; it goes on at offset %d", piece.Dropped, piece.End()))
	default:
		_, _ = stream.Write(piece.Data) // the stream remembers a failure
	}
	return cmp.Or(v.Out.Failure(), v.Err.Failure())
}

// EndOfJobOutput reports a job's status once its output has been read up to next.
func (v *View) EndOfJobOutput(job sandbox.Job, next int64) {
	if v.JSON {
		v.emit(logJSON{Type: "status", Offset: next, NextOffset: next, jobJSON: new(newJobJSON(job))})
	} else if job.Notice != "" {
		v.Notice("sbx: " + job.Notice)
	}
}

// JobEnded reports a job that was waited for.
func (v *View) JobEnded(job sandbox.Job) {
	if v.JSON {
		v.emit(newJobJSON(job))
	} else if job.Notice != "" {
		v.Notice("sbx: " + job.Notice)
	}
}

// ServiceOutput shows the last output of a service.
func (v *View) ServiceOutput(s sandbox.Service) {
	switch {
	case v.JSON:
		v.emit(jsonout.Field("type", "service"), newServiceJSON(s), jsonout.Field("text", s.Output))
	case !s.Started && s.SandboxFailed:
		v.Notice(fmt.Sprintf("Service %q was not started, since its sandbox's creation failed. `sbx apply` replaces the sandbox.", s.Name))
	case !s.Started:
		v.Notice(fmt.Sprintf("Service %q has not been started. `sbx service start` does that.", s.Name))
	default:
		fmt.Fprint(v.Out, s.Output)
	}
}
