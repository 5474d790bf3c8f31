package view

import (
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// Garbage lists what a collection removed, or would.
func (v *View) Garbage(result gc.Result, dryRun bool, problems diag.List) {
	problems = slices.Concat(result.Warnings, problems)
	if v.JSON {
		v.emitWith(problems, struct {
			DryRun      bool         `json:"dry_run"`
			Removed     []gc.Garbage `json:"removed"`
			Diagnostics diag.List    `json:"diagnostics"`
		}{dryRun, jsonout.OrEmpty(result.Garbage), jsonout.OrEmpty(problems)})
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
