package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type capabilityJSON struct {
	Name      sdk.Capability `json:"name"`
	Available bool           `json:"available"`
	Detail    string         `json:"detail"`
	Fix       string         `json:"fix,omitempty"`
}

type probeJSON struct {
	Error        string           `json:"error,omitempty"`
	Capabilities []capabilityJSON `json:"capabilities"`
}

type backendJSON struct {
	Name    string `json:"name"`
	Plugin  string `json:"plugin"`
	Summary string `json:"summary"`
	probeJSON
}

type pluginJSON struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Summary string `json:"summary"`
	Builtin bool   `json:"builtin"`
	Path    string `json:"path"`
	probeJSON
}

type stateJSON struct {
	Location string `json:"location"`
	Error    string `json:"error,omitempty"`
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func newProbeJSON(report engine.BackendReport) probeJSON {
	probe := probeJSON{errorText(report.Err), []capabilityJSON{}}
	if report.Err == nil {
		for _, capability := range sdk.Capabilities() {
			support := report.Host.Support(capability)
			probe.Capabilities = append(probe.Capabilities, capabilityJSON{capability, support.Available, support.Detail, support.Fix})
		}
	}
	return probe
}

// Doctor shows what works on this host, and the fix for what does not.
func (v *View) Doctor(c doctor.Checkup) {
	backends := make([]backendJSON, len(c.Backends))
	for i, report := range c.Backends {
		backends[i] = backendJSON{report.Backend.Name, report.Backend.Plugin, report.Host.Summary, newProbeJSON(report)}
	}
	if v.JSON {
		v.emitWith(c.Problems, struct {
			OK          bool           `json:"ok"`
			State       stateJSON      `json:"state"`
			Backends    []backendJSON  `json:"backends"`
			Diagnostics diag.List      `json:"diagnostics"`
			Leftovers   []gc.Leftovers `json:"leftovers"`
		}{!c.Problems.HasErrors(), stateJSON{c.State, errorText(c.StateErr)}, backends, jsonout.OrEmpty(c.Problems), jsonout.OrEmpty(c.Leftovers)})
		return
	}
	colors, health := v.palette(v.Out), "ok"
	if c.StateErr != nil {
		health = "unusable"
	}
	v.say("%s %s (%s)\n", colors.Paint(termtext.Bold, "State:"), termtext.Escape(c.State), health)
	for _, backend := range backends {
		title := "Backend " + backend.Name
		if backend.Plugin != backend.Name {
			title += " (plugin " + backend.Plugin + ")"
		}
		if backend.Error != "" {
			backend.Summary = "unusable: " + backend.Error
		}
		v.say("\n%s %s\n", colors.Paint(termtext.Bold, termtext.Escape(title)+":"), termtext.EscapeLines(backend.Summary))
		termtext.WriteTable(v.Out, "  ", capabilityRows(backend.Capabilities))
	}
	v.leftovers(c.Leftovers)
	if len(c.Problems) > 0 {
		fmt.Fprintln(v.Out)
		v.diagnostics(c.Problems)
	}
}

// Repair shows what doctor --fix is about to run.
func (v *View) Repair(repair doctor.Repair) {
	if v.JSON {
		v.emit(jsonout.Field("repair", repair))
		return
	}
	v.say("%s, by running this as root:\n\n", termtext.Escape(repair.Summary))
	fmt.Fprint(v.Out, termtext.EscapeLines(repair.Script)) // neither wrapped nor indented, so that it can be copied
	if repair.Warning != "" {
		v.say("\n%s %s\n", v.palette(v.Out).Paint(termtext.Bold, "Warning:"), termtext.Escape(repair.Warning))
	}
}

// Repaired ends doctor --fix.
func (v *View) Repaired(changed bool) {
	switch {
	case v.JSON:
		v.emit(jsonout.Field("changed", changed))
	case changed:
		v.say("\nDone. `sbx doctor` shows what each backend can do now.\n")
	default:
		v.say("This host needs no change that --fix can make. `sbx doctor` shows what each backend can do here.\n")
	}
}

func capabilityRows(capabilities []capabilityJSON) [][]string {
	var rows [][]string
	for _, c := range capabilities {
		answer := "no"
		if c.Available {
			answer = "yes"
		}
		rows = append(rows, []string{answer, string(c.Name), c.Detail})
		if c.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + c.Fix})
		}
	}
	return rows
}

// Plugins lists the installed plugins, with what each can do here, or why that is not known.
func (v *View) Plugins(reports []engine.PluginReport) {
	plugins := make([]pluginJSON, len(reports))
	for i, r := range reports {
		plugins[i] = pluginJSON{r.Backend.Plugin, r.Description.Version, r.Description.Summary, r.Path == "", r.Path, newProbeJSON(r.BackendReport)}
	}
	if v.JSON {
		v.emit(jsonout.Field("plugins", plugins))
		return
	}
	rows := [][]string{{"NAME", "VERSION", "SOURCE", "CAPABILITIES"}}
	for _, plugin := range plugins {
		var available []string
		for _, c := range plugin.Capabilities {
			if c.Available {
				available = append(available, string(c.Name))
			}
		}
		unprobed, _, _ := strings.Cut(plugin.Error, "\n")
		rows = append(rows, []string{
			plugin.Name, cmp.Or(plugin.Version, "-"), cmp.Or(plugin.Path, "built in"),
			cmp.Or(strings.Join(available, " "), unprobed, "none here; see `sbx doctor`"),
		})
	}
	termtext.WriteTable(v.Out, "", rows)
}

func (v *View) leftovers(all []gc.Leftovers) {
	for _, l := range all {
		whose := "They have another state's label. That state may have been deleted, or be in use by another user, machine, $SBX_HOME or $SBX_STATE: sbx cannot tell. If nobody needs them, remove them with:"
		if l.Own {
			whose = "They have this state's label, as after `sbx state rm`. Remove them with:"
		}
		v.say("\n%s\n", v.palette(v.Out).Paint(termtext.Bold, "Not in this state, of owner "+termtext.Escape(l.Owner)+":"))
		var rows [][]string
		for _, thing := range l.Things {
			since := "-"
			if !thing.CreatedAt.IsZero() {
				since = age(time.Since(thing.CreatedAt))
			}
			var backendID string
			if thing.BackendID != thing.ID {
				backendID = thing.BackendID
			}
			about := slices.DeleteFunc([]string{thing.Name, backendID, thing.Detail}, func(text string) bool { return text == "" })
			rows = append(rows, []string{thing.Backend, string(thing.Kind), cmp.Or(thing.ID, "-"), cmp.Or(string(thing.Status), "-"), since, strings.Join(about, "; ")})
		}
		termtext.WriteTable(v.Out, "  ", rows)
		v.say("%s\n  %s\n", whose, termtext.Escape(l.Remove))
	}
}
