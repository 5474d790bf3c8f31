package view

import (
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

type garbageJSON struct {
	Backend string `json:"backend"`
	What    string `json:"what"`
	Reason  string `json:"reason"`
	ID      string `json:"id,omitempty"`
}

// Garbage lists what a collection removed, or would.
func (v *View) Garbage(result gc.Result, dryRun bool, problems diag.List) {
	problems = slices.Concat(result.Warnings, problems)
	if v.JSON {
		removed := make([]garbageJSON, len(result.Garbage))
		for i, g := range result.Garbage {
			removed[i] = garbageJSON(g)
		}
		v.emitWith(problems, struct {
			DryRun      bool          `json:"dry_run"`
			Removed     []garbageJSON `json:"removed"`
			Diagnostics diag.List     `json:"diagnostics"`
		}{dryRun, removed, jsonout.OrEmpty(problems)})
		return
	}
	verb := "Removed"
	if dryRun {
		verb = "Would remove"
	}
	for _, g := range result.Garbage {
		v.say("%s\n", termtext.Escape(fmt.Sprintf("%s %s (%s): %s.", verb, g.What, g.Backend, g.Reason)))
	}
	if len(result.Garbage) == 0 && !problems.HasErrors() {
		fmt.Fprintln(v.Out, "Nothing to remove.")
	}
	v.diagnostics(problems)
}
