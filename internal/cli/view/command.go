package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

type commandJSON struct {
	header
	*resultJSON
	Job         string      `json:"id,omitempty"`
	Instance    string      `json:"instance,omitempty"` // of the job
	Sandbox     *memberJSON `json:"sandbox,omitempty"`
	Diagnostics diag.List   `json:"diagnostics,omitempty"`
}

type resultJSON struct {
	ExitCode      int            `json:"exit_code"`
	Reason        sdk.ExitReason `json:"reason"`
	Stdout        string         `json:"stdout"`
	Stderr        string         `json:"stderr"`
	DurationMS    int64          `json:"duration_ms"`
	Limit         sdk.Capability `json:"limit,omitempty"`
	PartialStdout *string        `json:"partial_stdout,omitempty"`
	PartialStderr *string        `json:"partial_stderr,omitempty"`
	*snippetJSON
}

type memberJSON struct {
	ID      string        `json:"id"`
	Action  plan.Action   `json:"action"`
	Address model.Address `json:"address"`
}

func newResultJSON(r engine.Result) *resultJSON {
	object := &resultJSON{ExitCode: r.ExitCode, Reason: r.Reason, Stdout: r.Stdout, Stderr: r.Stderr, DurationMS: r.Duration.Milliseconds(), Limit: r.Limit}
	object.snippetJSON = newSnippetJSON(r)
	if r.Cut() {
		object.PartialStdout, object.PartialStderr = &r.PartialStdout, &r.PartialStderr
	}
	return object
}

func newCommandJSON(r engine.Result) commandJSON {
	if r.Job != nil {
		return commandJSON{header: newHeader(), Job: r.Job.ID, Instance: r.Job.Instance}
	}
	return commandJSON{header: newHeader(), resultJSON: newResultJSON(r)}
}

// CapturedJSON is a command's result as --json gives it.
func CapturedJSON(r engine.Result) string { return inline(newCommandJSON(r)) }

// Result reports how a command ended, or that it was detached.
func (v *View) Result(r engine.Result) {
	if v.JSON {
		v.emit(newCommandJSON(r))
		return
	}
	if r.Job != nil {
		v.jobStarted(*r.Job)
	}
	v.snippet("", r.Snippet)
	if r.Notice != "" {
		v.Notice("sbx: " + r.Notice)
	}
}

// RunResult reports on the members of a run, of which there is at least one,
// and on what went wrong with the run as a whole.
func (v *View) RunResult(members []engine.MemberResult, problems diag.List) {
	if v.JSON {
		v.runJSON(members, problems)
		return
	}
	var failures diag.List
	for _, member := range members {
		failures = append(failures, diag.From(member.Err)...)
		if len(members) > 1 {
			v.snippet(member.Address.Short()+": ", member.Snippet)
		}
		switch name := member.Address.Short(); {
		case len(members) == 1:
			v.Result(member.Result)
		case member.Job != nil:
			fmt.Fprintln(v.Out, escape(name), member.Job.ID)
		case member.Notice != "":
			v.Notice(name + ": " + member.Notice)
		case member.ExitCode != 0:
			v.Notice(fmt.Sprintf("%s: exit code %d", name, member.ExitCode))
		}
	}
	v.diagnostics(append(failures, problems...))
}

func (v *View) runJSON(members []engine.MemberResult, problems diag.List) {
	for i, member := range members {
		object := commandJSON{header: newHeader()}
		if member.Err == nil {
			object = newCommandJSON(member.Result)
		}
		object.Sandbox, object.Diagnostics = &memberJSON{member.ID, member.Action, member.Address}, diag.From(member.Err)
		if i == len(members)-1 {
			object.Diagnostics = append(object.Diagnostics, problems...)
		}
		v.emitWith(object.Diagnostics, object)
	}
}
