package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// The types of JSON event that come before and after the engine's.
const (
	eventPlan    engine.EventType = "plan"
	eventSummary engine.EventType = "summary"
)

type eventHeader struct {
	Type engine.EventType `json:"type"`
	Time time.Time        `json:"time"`
}

type eventJSON struct {
	eventHeader
	Address   model.Address `json:"address,omitzero"`
	Action    plan.Action   `json:"action,omitempty"`
	ID        string        `json:"id,omitempty"`
	Message   string        `json:"message,omitempty"`
	ElapsedMS int64         `json:"elapsed_ms,omitempty"`
}

type summaryJSON struct {
	eventHeader
	OK          bool                  `json:"ok"`
	Done        plan.Counts           `json:"done"`
	Failed      int                   `json:"failed"`
	Skipped     int                   `json:"skipped"`
	ElapsedMS   int64                 `json:"elapsed_ms"`
	Outputs     map[string]outputJSON `json:"outputs"`
	Diagnostics diag.List             `json:"diagnostics"`
}

// ApplyEvent is Event for a command whose JSON is a stream of events.
func (v *View) ApplyEvent(e engine.Event) {
	if !v.JSON {
		v.Event(e)
		return
	}
	v.emit(eventJSON{eventHeader{e.Type, e.Time.UTC()}, e.Address, e.Action, e.ID, e.Message, e.Elapsed.Milliseconds()})
}

// ApplyPlan is Plan for a command whose JSON is a stream of events.
func (v *View) ApplyPlan(p *provision.Plan, destroy bool) {
	if !v.JSON {
		v.Plan(p, destroy)
		return
	}
	v.emitWith(p.Warnings, newPlanJSON(p), eventHeader{eventPlan, time.Now().UTC()})
}

// Prompt asks for approval. The caller reads the answer.
func (v *View) Prompt(instance model.Instance, destroy bool) {
	question := "Perform these actions"
	if destroy {
		question = "Destroy these sandboxes, with all their files"
	}
	if instance.Key != model.DefaultInstance {
		question += fmt.Sprintf(", in instance %q", instance.Key)
	}
	v.Ask(question)
}

// Ask asks for a "yes".
func (v *View) Ask(question string) {
	colors := v.palette(v.Err)
	fmt.Fprintf(v.Err, "\n%s\n  Only \"yes\" is accepted.\n\n  %s ", termtext.Wrap(colors.Paint(termtext.Bold, question+"?"), v.Err.Width()), colors.Paint(termtext.Bold, "Enter a value:"))
}

// Summary ends an apply or a destroy, whether or not it succeeded.
func (v *View) Summary(s provision.Summary, destroy bool, problems diag.List) {
	if v.JSON {
		v.emitWith(problems, summaryJSON{
			eventHeader: eventHeader{eventSummary, time.Now().UTC()},
			OK:          !problems.HasErrors(), Done: s.Done, Failed: s.Failed, Skipped: s.Skipped,
			ElapsedMS: s.Elapsed.Milliseconds(), Outputs: newOutputsJSON(s.Outputs), Diagnostics: jsonout.OrEmpty(problems),
		})
		return
	}
	operation := "Apply"
	if destroy {
		operation = "Destroy"
	}
	counts := tallies(
		tally{s.Done.Move, "moved"}, tally{s.Done.Create, "created"}, tally{s.Done.Update, "updated"}, tally{s.Done.Replace, "replaced"},
		tally{s.Done.Start, "started"}, tally{s.Done.Delete, "destroyed"}, tally{s.Failed, "failed"}, tally{s.Skipped, "skipped"},
	)
	colors := v.palette(v.Out)
	if problems.HasErrors() {
		if counts != "" {
			v.say("\n%s %s.\n\n", colors.Paint(termtext.Red, operation+" incomplete:"), counts)
		}
		v.diagnostics(problems)
		return
	}
	v.say("\n%s %s in %s.\n", colors.Paint(termtext.Green, operation+" complete!"), cmp.Or(counts, "No sandbox changed"), elapsed(s.Elapsed))
	if len(s.Outputs) > 0 {
		fmt.Fprintf(v.Out, "\n%s\n\n%s", colors.Paint(termtext.Bold, "Outputs:"), formatOutputs(s.Outputs))
	}
}
