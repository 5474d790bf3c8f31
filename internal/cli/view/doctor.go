package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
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
			OK          bool            `json:"ok"`
			State       stateJSON       `json:"state"`
			Backends    []backendJSON   `json:"backends"`
			Diagnostics diag.List       `json:"diagnostics"`
			Leftovers   []leftoversJSON `json:"leftovers"`
		}{!c.Problems.HasErrors(), stateJSON{c.State, errorText(c.StateErr)}, backends, jsonout.OrEmpty(c.Problems), newLeftoversJSON(c.Leftovers)})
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

// Plugins lists the installed plugins, with what each can do here.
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
		rows = append(rows, []string{
			plugin.Name, cmp.Or(plugin.Version, "-"), cmp.Or(plugin.Path, "built in"),
			cmp.Or(strings.Join(available, " "), "none here; see `sbx doctor`"),
		})
	}
	termtext.WriteTable(v.Out, "", rows)
}
