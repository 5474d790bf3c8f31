package view

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// wording is how an action is shown.
type wording struct {
	symbol                string
	color                 termtext.Style
	future, present, past string
}

func wordingOf(action plan.Action) wording {
	switch action {
	case plan.Create:
		return wording{"+", termtext.Green, "will be created", "Creating", "Created"}
	case plan.Update:
		return wording{"~", termtext.Yellow, "will be updated in place", "Updating", "Updated"}
	case plan.Replace:
		return wording{"-/+", termtext.Red, "must be replaced", "Replacing", "Replaced"}
	case plan.Start:
		return wording{"~", termtext.Green, "will be started", "Starting", "Started"}
	case plan.Delete:
		return wording{"-", termtext.Red, "will be destroyed", "Destroying", "Destroyed"}
	case plan.Move:
		return wording{" ", termtext.Green, "will be moved", "Moving", "Moved"}
	default:
		return wording{" ", termtext.Faint, "is unchanged", "Checking", "Checked"}
	}
}

type planJSON struct {
	Changes     []changeJSON     `json:"changes"`
	Moves       []provision.Move `json:"moves,omitempty"`
	Outputs     []string         `json:"changed_outputs,omitempty"`
	Diagnostics diag.List        `json:"diagnostics,omitempty"`
}

type changeJSON struct {
	Address    model.Address    `json:"address"`
	Action     plan.Action      `json:"action"`
	Reason     string           `json:"reason"`
	Attributes []plan.Attribute `json:"attributes"`
	Warnings   []string         `json:"warnings,omitempty"`

	Files      filesJSON        `json:"files,omitzero"`
	SetupCache *plan.SetupCache `json:"setup_cache,omitempty"`

	Work         plan.Work `json:"work,omitzero"`
	LostServices []string  `json:"lost_services,omitempty"`
}

type filesJSON struct {
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Removed int `json:"removed"`
}

func newPlanJSON(p *provision.Plan) planJSON {
	object := planJSON{Changes: []changeJSON{}, Moves: p.Moves, Diagnostics: p.Warnings}
	for _, change := range p.Changes {
		files := filesJSON{change.Contents.Added, change.Contents.Changed, change.Contents.Removed}
		object.Changes = append(object.Changes, changeJSON{
			change.Address, change.Action, change.Reason, jsonout.OrEmpty(change.Attributes), change.Warnings, files, change.SetupCache, change.Work, change.LostServices(),
		})
	}
	for _, output := range p.Outputs {
		object.Outputs = append(object.Outputs, output.Name)
	}
	return object
}

// Plan shows what an apply, or a destroy, would do.
func (v *View) Plan(p *provision.Plan, destroy bool) {
	if v.JSON {
		v.emitWith(p.Warnings, newPlanJSON(p))
		return
	}
	fmt.Fprint(v.Out, termtext.Fold(formatPlan(p, destroy, v.palette(v.Out)), v.Out.Width()))
	v.diagnostics(p.Warnings)
}

func formatPlan(p *provision.Plan, destroy bool, colors termtext.Palette) string {
	switch {
	case p.Empty() && destroy:
		return colors.Paint(termtext.Green, "No changes.") + " There is nothing to destroy.\n"
	case p.Empty():
		return colors.Paint(termtext.Green, "No changes.") + " The sandboxes match the configuration.\n"
	}
	w := planWriter{colors: colors}
	if len(p.Changes)+len(p.Moves) > 0 {
		w.WriteString("sbx will perform the following actions:\n\n")
	}
	for _, move := range p.Moves {
		fmt.Fprintf(&w, "  %s will be moved to %s\n  # (it keeps its id, %s, and all that it has)\n\n",
			colors.Paint(termtext.Bold, "# "+termtext.Escape(move.From.String())), colors.Paint(termtext.Bold, termtext.Escape(move.To.String())), termtext.Escape(move.ID))
	}
	for _, change := range p.Changes {
		w.change(change)
	}
	if len(p.Outputs) > 0 {
		w.WriteString("Changes to outputs:\n")
		w.attributes("  ", outputAttributes(p.Outputs))
		w.WriteString("\n")
	}
	fmt.Fprintf(&w, "%s %s.\n", colors.Paint(termtext.Bold, "Plan:"), planTotal(p))
	return w.String()
}

func planTotal(p *provision.Plan) string {
	total := tallies(
		tally{p.Counts.Move, "to move"}, tally{p.Counts.Create, "to create"}, tally{p.Counts.Update, "to update"}, tally{p.Counts.Replace, "to replace"},
		tally{p.Counts.Start, "to start"}, tally{p.Counts.Delete, "to destroy"},
	)
	return cmp.Or(total, "only outputs change")
}

type planWriter struct {
	strings.Builder
	colors termtext.Palette
}

const bodyIndent = "      "

func (w *planWriter) change(c plan.Change) {
	words := wordingOf(c.Action)
	fmt.Fprintf(w, "  %s %s\n", w.colors.Paint(termtext.Bold, "# "+termtext.Escape(c.Address.String())), words.future)
	if c.Reason != "" {
		fmt.Fprintf(w, "  # (because %s)\n", termtext.Escape(c.Reason))
	}
	fmt.Fprintf(w, "%s sandbox %q {\n", w.colors.Paint(words.color, fmt.Sprintf("%3s", words.symbol)), c.Address.Path().Sandbox.Name)
	w.attributes(bodyIndent, append(identity(c), c.Attributes...))
	if notes := w.notes(c); len(notes) > 0 {
		w.WriteString("\n" + bodyIndent + strings.Join(notes, "\n"+bodyIndent) + "\n")
	}
	w.WriteString("    }\n\n")
}

// identity is the line that shows what happens to the sandbox's id.
func identity(c plan.Change) []plan.Attribute {
	id := plan.Attribute{Path: "id", Unknown: c.Creates()}
	if c.Before != nil {
		id.Before = json.RawMessage(jsonout.Encode(c.Before.ID, ""))
	}
	if !c.Creates() && !c.Deletes() {
		id.After = id.Before
	}
	return []plan.Attribute{id}
}

func (w *planWriter) notes(c plan.Change) []string {
	var notes []string
	files := tallies(tally{c.Contents.Added, "to add"}, tally{c.Contents.Changed, "to change"}, tally{c.Contents.Removed, "to remove"})
	if files != "" || c.Contents.Differs && !c.Contents.History {
		notes = append(notes, "# Files: "+cmp.Or(files, "only folders change"))
	}
	if cache := c.SetupCache; cache != nil && cache.Hit {
		notes = append(notes, "# Setup: from cache")
	} else if cache != nil && len(cache.CachedSteps) > 0 {
		last := cache.CachedSteps[len(cache.CachedSteps)-1]
		notes = append(notes, termtext.Escape(fmt.Sprintf("# Setup: from cache up to %q. The rest is not, because %s", last, cache.Reason)))
	} else if cache != nil {
		notes = append(notes, "# Setup: not cached, because "+termtext.Escape(cache.Reason))
	}
	if c.Restarts {
		notes = append(notes, w.colors.Paint(termtext.Yellow, "# Its processes will be restarted; its files are kept."))
	}
	if c.Action == plan.Update && !c.After.Hooks[model.OnUpdate].IsZero() {
		notes = append(notes, `# Then hook "on_update" runs.`)
	}
	if len(c.Enforcement) > 0 {
		notes = append(notes, "# Policy in force:")
	}
	width := 0
	for _, rule := range c.Enforcement {
		width = max(width, termtext.Length(rule.Name))
	}
	for _, rule := range c.Enforcement {
		notes = append(notes, "#   "+termtext.Escape(termtext.Pad(rule.Name, width)+"  "+rule.EnforcedBy))
	}
	for _, warning := range c.Warnings {
		notes = append(notes, w.colors.Paint(termtext.Yellow, "# Warning: "+termtext.Escape(warning)))
	}
	return notes
}

func (w *planWriter) attributes(indent string, attributes []plan.Attribute) {
	width := 0
	for _, a := range attributes {
		width = max(width, termtext.Length(termtext.Escape(a.Path)))
	}
	for _, a := range attributes {
		symbol, value := w.difference(a, indent+"  ")
		fmt.Fprintf(w, "%s%s %s = %s", indent, symbol, termtext.Pad(termtext.Escape(a.Path), width), value)
		if a.ForcesReplacement {
			w.WriteString(w.colors.Paint(termtext.Red, " # forces replacement"))
		}
		if a.Widens {
			w.WriteString(w.colors.Paint(termtext.Yellow, " # widens the policy"))
		}
		w.WriteString("\n")
	}
}

func (w *planWriter) difference(a plan.Attribute, indent string) (symbol, value string) {
	before, after := formatValue(a.Before, indent), formatValue(a.After, indent)
	// Either side alone may be the sensitive one, as when a variable becomes a secret.
	if masked := `"` + sensitiveText + `"`; a.Sensitive {
		before, after = strings.Replace(before, masked, sensitiveText, 1), strings.Replace(after, masked, sensitiveText, 1)
	}
	if a.Unknown {
		after = unknownText
	}
	switch {
	case before == "":
		return w.colors.Paint(termtext.Green, "+"), after
	case after == "":
		return w.colors.Paint(termtext.Red, "-"), before
	case a.Path == "id" && before == after && !a.Sensitive:
		return " ", before
	default:
		return w.colors.Paint(termtext.Yellow, "~"), before + w.colors.Paint(termtext.Yellow, " -> ") + after
	}
}

func outputAttributes(changes []provision.OutputChange) []plan.Attribute {
	attributes := make([]plan.Attribute, len(changes))
	for i, change := range changes {
		a := plan.Attribute{Path: change.Name}
		side := func(output *model.Output) json.RawMessage {
			switch {
			case output == nil:
				return nil
			case output.Sensitive:
				a.Sensitive = true
				return json.RawMessage(`"` + sensitiveText + `"`)
			default:
				return output.Value
			}
		}
		a.Before, a.After = side(change.Before), side(change.After)
		a.Unknown = change.After != nil && a.After == nil
		attributes[i] = a
	}
	return attributes
}
