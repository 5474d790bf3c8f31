package view

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Outcome is how a command ended, or the job that was started for it.
type Outcome struct {
	sandbox.Output
	Job *sandbox.StartedJob
}

func (o Outcome) json() jsonout.Command {
	if o.Job != nil {
		return jsonout.NewJob(*o.Job)
	}
	return jsonout.NewExactCommand(o.Output)
}

// Outcome reports how a command ended, or that it was detached.
func (v *View) Outcome(r Outcome) {
	if v.JSON {
		v.emit(r.json())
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
// and on what went wrong with the run itself. Outcomes are by sandbox id.
func (v *View) RunResult(members []run.Member, outcomes map[string]Outcome, problems diag.List) {
	if v.JSON {
		v.runJSON(members, outcomes, problems)
		return
	}
	var failures diag.List
	detached := false
	for _, member := range members {
		if len(members) == 1 || !errors.Is(member.Err, run.ErrNotStarted) {
			failures = append(failures, diag.From(member.Err)...)
		}
		outcome := outcomes[member.ID]
		if len(members) > 1 {
			v.snippet(member.Address.Short()+": ", outcome.Snippet)
		}
		switch name := member.Address.Short(); {
		case len(members) == 1:
			v.Outcome(outcome)
		case outcome.Job != nil:
			fmt.Fprintln(v.Out, termtext.Escape(name), outcome.Job.ID)
		case outcome.Notice != "":
			v.Notice(name + ": " + outcome.Notice)
		case member.ExitCode != 0:
			v.Notice(fmt.Sprintf("%s: exit code %d", name, member.ExitCode))
		}
		detached = detached || outcome.Job != nil
	}
	v.diagnostics(append(failures, problems...))
	if len(members) > 1 && !detached {
		v.runTable(members, outcomes)
	}
}

// runTable goes to stderr, since stdout is the commands' own.
func (v *View) runTable(members []run.Member, outcomes map[string]Outcome) {
	rows := [][]string{{"NAME", "RESULT", "EXIT", "TIME"}}
	for _, member := range members {
		result, code, took := "failed", strconv.Itoa(member.ExitCode), elapsed(member.Elapsed)
		switch reason := outcomes[member.ID].Reason; {
		case errors.Is(member.Err, run.ErrNotStarted):
			result, code, took = "not started", "-", "-"
		case member.Err != nil:
			result, code = "error", "-"
		case reason == sdk.ExitTimeout:
			result = "timeout"
		case reason == sdk.ExitOutputLimit:
			result = "output limit"
		case member.ExitCode == 0:
			result = "ok"
		}
		rows = append(rows, []string{member.Address.Short(), result, code, took})
	}
	fmt.Fprintln(v.Err)
	termtext.WriteTable(v.Err, "", rows)
}

func (v *View) runJSON(members []run.Member, outcomes map[string]Outcome, problems diag.List) {
	for i, member := range members {
		object := jsonout.Command{}
		if member.Err == nil {
			object = outcomes[member.ID].json()
		}
		object.Sandbox, object.Diagnostics = &jsonout.Member{ID: member.ID, Action: member.Action, Address: member.Address}, diag.From(member.Err)
		if i == len(members)-1 {
			object.Diagnostics = append(object.Diagnostics, problems...)
		}
		v.emitWith(object.Diagnostics, object)
	}
}

// snippet shows a snippet's results after its output, each line behind a prefix.
func (v *View) snippet(prefix string, s *sandbox.SnippetResult) {
	if s == nil {
		return
	}
	prefixed := func(text string) string {
		return prefix + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+prefix)
	}
	images := false
	for _, result := range s.Results {
		images = images || len(result.PNG)+len(result.JPEG)+len(result.SVG)+len(result.PDF) > 0
		if text := cmp.Or(result.Text, result.Markdown, string(result.JSON), result.HTML, result.LaTeX); text != "" {
			fmt.Fprintln(v.Out, termtext.EscapeLines(prefixed(text)))
		}
	}
	for _, file := range s.Files {
		v.Notice(prefix + "Saved " + file)
	}
	if images && len(s.Files) == 0 {
		v.Notice(prefix + "sbx: there are images among the results; --out DIR saves them")
	}
	if s.Error != nil {
		// Jupyter colours its tracebacks.
		traceback := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(s.Error.Traceback, "")
		if !strings.Contains(traceback, s.Error.Name) {
			traceback = strings.TrimLeft(strings.TrimRight(traceback, "\n")+"\n"+s.Error.Name+": "+s.Error.Value, "\n")
		}
		v.Notice(prefixed(traceback))
	}
}
