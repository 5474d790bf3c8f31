package view

import (
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine/install"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

func lockChangesJSON(plan *install.Plan) any {
	return jsonout.Field("changes", jsonout.OrEmpty(plan.Changes()))
}

// Locked reports what `sbx lock` has written.
func (v *View) Locked(plan *install.Plan) {
	switch pinned := plan.Pinned(); {
	case v.JSON:
		v.emit(lockChangesJSON(plan), jsonout.Field("modules", jsonout.OrEmpty(pinned.Modules)), jsonout.Field("plugins", jsonout.OrEmpty(pinned.Plugins)))
	case len(plan.Changes()) > 0:
		v.lockChanges("Wrote "+config.LockFile, plan)
	case len(pinned.Modules)+len(pinned.Plugins) > 0:
		v.say("%s is up to date.\n", config.LockFile)
	default:
		v.say("The configuration has no git module and no plugin with a source, so there is nothing to pin.\n")
	}
	if missing, _ := plan.Missing(); len(missing) > 0 && !v.JSON {
		v.say("Next: sbx plugin install\n")
	}
}

func (v *View) lockChanges(title string, plan *install.Plan) {
	fmt.Fprintf(v.Out, "%s:\n", title)
	for _, c := range plan.Changes() {
		if c.Kind == "module" {
			c.From, c.To = fmt.Sprintf("%.12s", c.From), fmt.Sprintf("%.12s", c.To)
		}
		mark, pin := "~", c.From+" -> "+c.To
		switch {
		case c.From == "":
			mark, pin = "+", c.To
		case c.To == "":
			mark, pin = "-", c.From
		case c.From == c.To:
			pin = c.To + ", on more platforms"
		}
		fmt.Fprintf(v.Out, "  %s %s %s: %s\n", mark, strings.TrimSpace(c.Kind+" "+c.Name), termtext.Escape(c.Source), pin)
	}
}

// ToInstall shows what `plugin install` is about to do. No source is ever shortened.
func (v *View) ToInstall(plan *install.Plan, missing []model.Release) {
	if v.JSON {
		v.emit(jsonout.Field("install", jsonout.OrEmpty(missing)), lockChangesJSON(plan))
		return
	}
	if len(plan.Changes()) > 0 {
		v.lockChanges("Changes to "+config.LockFile, plan)
	}
	if len(missing) > 0 {
		v.say("To install, and to run with all of your privileges:\n")
	}
	for _, release := range missing {
		fmt.Fprintf(v.Out, "  + %s\n      source: %s\n      digest: %s\n", release, termtext.Escape(release.Source), release.Digest())
	}
}

// Installed ends `plugin install`.
func (v *View) Installed(plan *install.Plan, installed []model.Release) {
	if v.JSON {
		v.emit(jsonout.Field("installed", jsonout.OrEmpty(installed)))
		return
	}
	for _, release := range installed {
		v.say("Installed %s.\n", release)
	}
	if len(installed) == 0 {
		v.say("There is nothing to install.\n")
	}
	if len(plan.Changes()) > 0 {
		v.say("Wrote %s.\n", config.LockFile)
	}
}

// Uninstalled ends `plugin uninstall`.
func (v *View) Uninstalled(removed []model.Release) {
	if v.JSON {
		v.emit(jsonout.Field("uninstalled", removed))
		return
	}
	for _, release := range removed {
		v.say("Uninstalled %s, from %s.\n", termtext.Escape(release.String()), termtext.Escape(release.Source))
	}
}
