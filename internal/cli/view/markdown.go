package view

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// Together these keep a plan within the 65,536 characters of a comment on GitHub.
const (
	maxOverview = 12_000
	maxDetail   = 48_000
)

// PlanMarkdown shows a plan as a comment on a pull request: what a reviewer
// must not miss, and then the full plan, collapsed.
func (v *View) PlanMarkdown(p *provision.Plan, instance model.Instance) {
	defer v.diagnostics(p.Warnings)
	title := "sbx plan"
	if instance.Key != model.DefaultInstance {
		title += " for " + codeSpan(instance.Key)
	}
	if p.Empty() {
		fmt.Fprintf(v.Out, "### %s: no changes\n", title)
		return
	}
	var overview []string
	for _, warning := range p.Warnings {
		overview = append(overview, "- **Warning:** "+codeSpan(warning.Summary)+"\n")
	}
	for _, move := range p.Moves {
		overview = append(overview, "- "+codeSpan(move.From.String())+" will be moved to "+codeSpan(move.To.String())+"\n")
	}
	for _, change := range p.Changes {
		overview = append(overview, overviewOf(change))
	}
	// A diff is coloured by the first character of each line.
	marks := regexp.MustCompile(`(?m)^( *)(-/\+|[-+~]) `)
	whole := marks.ReplaceAllStringFunc(formatPlan(p, false, false), func(start string) string {
		mark := strings.TrimSpace(start)
		return strings.Replace(mark, "~", "!", 1) + strings.Repeat(" ", len(start)-len(mark))
	})
	fence := backticks(whole, len("```"))
	fmt.Fprintf(v.Out, "### %s: %s\n\n%s\n<details><summary>The whole plan</summary>\n\n%sdiff\n%s%[4]s\n\n</details>\n",
		title, planTotal(p), fitting(overview, maxOverview, "- …and %d more\n"), fence,
		fitting(slices.Collect(strings.Lines(whole)), maxDetail, "…and %d more lines, which `sbx plan` shows\n"))
}

func overviewOf(c plan.Change) string {
	var text strings.Builder
	fmt.Fprintf(&text, "- %s %s\n", codeSpan(c.Address.String()), wordingOf(c.Action).future)
	if c.Reason != "" {
		fmt.Fprintf(&text, "  - because %s\n", codeSpan(c.Reason))
	}
	for _, a := range c.Attributes {
		if a.ForcesReplacement {
			fmt.Fprintf(&text, "  - %s forces the replacement\n", codeSpan(a.Path))
		}
		if a.Widens {
			fmt.Fprintf(&text, "  - %s **widens the policy**\n", codeSpan(a.Path))
		}
	}
	for _, warning := range c.Warnings {
		fmt.Fprintf(&text, "  - **Warning:** %s\n", codeSpan(warning))
	}
	return text.String()
}

// fitting joins as many parts as there is room for, and counts the rest.
func fitting(parts []string, room int, rest string) string {
	for i, part := range parts {
		if room -= len(part); room < 0 {
			return strings.Join(parts[:i], "") + fmt.Sprintf(rest, len(parts)-i)
		}
	}
	return strings.Join(parts, "")
}

// codeSpan keeps text, which a pull request's author may have chosen, from
// being taken as markup or as a mention.
func codeSpan(text string) string {
	if text = termtext.Escape(text); strings.Contains(text, "`") {
		text = " " + text + " "
	}
	return backticks(text, 1) + text + backticks(text, 1)
}

// backticks returns a run of backticks that does not occur in text.
func backticks(text string, least int) string {
	run := strings.Repeat("`", least)
	for strings.Contains(text, run) {
		run += "`"
	}
	return run
}
