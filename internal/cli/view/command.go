package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// Result reports how a command ended, or that it was detached.
func (v *View) Result(r engine.Result) {
	if v.JSON {
		v.emit(jsonout.NewCommand(r))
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
			fmt.Fprintln(v.Out, termtext.Escape(name), member.Job.ID)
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
		object := jsonout.Command{Header: jsonout.NewHeader()}
		if member.Err == nil {
			object = jsonout.NewCommand(member.Result)
		}
		object.Sandbox, object.Diagnostics = &jsonout.Member{ID: member.ID, Action: member.Action, Address: member.Address}, diag.From(member.Err)
		if i == len(members)-1 {
			object.Diagnostics = append(object.Diagnostics, problems...)
		}
		v.emitWith(object.Diagnostics, object)
	}
}
