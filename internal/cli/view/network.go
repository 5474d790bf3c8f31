package view

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type networkEntryJSON struct {
	Address  model.Address        `json:"address"`
	Time     time.Time            `json:"time"`
	Kind     sdk.NetworkEntryKind `json:"kind"`
	Target   string               `json:"target"`
	Allowed  bool                 `json:"allowed"`
	Outdated bool                 `json:"outdated"`
	Reason   string               `json:"reason"`
	Add      []string             `json:"add"`
	Count    int                  `json:"count"`
}

// networkEntries merges logs, newest last.
func networkEntries(logs []sandbox.NetworkLog) []networkEntryJSON {
	entries := []networkEntryJSON{}
	for _, log := range logs {
		for _, e := range log.Entries {
			entries = append(entries, networkEntryJSON{log.Record.Address, e.Time.UTC(), e.Kind, e.Target, !e.Refused, e.Outdated, e.Reason, jsonout.OrEmpty(e.Add), e.Count})
		}
	}
	slices.SortStableFunc(entries, func(a, b networkEntryJSON) int { return a.Time.Compare(b.Time) })
	return entries
}

func (e networkEntryJSON) row(when string, named bool) []string {
	outcome, note := "refused", e.Reason
	if e.Allowed {
		outcome = "allowed"
	}
	if e.Outdated {
		note = "under earlier rules"
	}
	row := []string{when, outcome, string(e.Kind), e.Target, strconv.Itoa(e.Count) + "×", note}
	if named {
		return slices.Insert(row, 0, e.Address.Short())
	}
	return row
}

// NetworkLogs lists what sandboxes have asked to reach.
func (v *View) NetworkLogs(logs []sandbox.NetworkLog) {
	entries := networkEntries(logs)
	if v.JSON {
		dropped := 0
		for _, log := range logs {
			dropped += log.Dropped
		}
		allow := jsonout.OrEmpty(slices.Sorted(maps.Keys(coverOf(logs))))
		v.emit(jsonout.Field("entries", entries), jsonout.Field("dropped", dropped), jsonout.Field("allow", allow))
		return
	}
	rows := [][]string{{"LAST", "OUTCOME", "KIND", "TARGET", "COUNT", "REASON"}}
	if len(logs) > 1 {
		rows[0] = slices.Insert(rows[0], 0, "NAME")
	}
	for _, e := range entries {
		rows = append(rows, e.row(age(time.Since(e.Time))+" ago", len(logs) > 1))
	}
	if len(entries) > 0 {
		termtext.WriteTable(v.Out, "", rows)
	} else {
		v.Notice("Nothing has been logged.")
	}
	v.noticeGaps(logs)
}

// NetworkFollower returns a function that shows entries as they come, one to a line.
func (v *View) NetworkFollower() func([]sandbox.NetworkLog) error {
	begun := false
	return func(logs []sandbox.NetworkLog) error {
		if !begun {
			begun = true
			v.noticeGaps(logs)
		}
		for _, e := range networkEntries(logs) {
			if v.JSON {
				v.emit(e)
			} else {
				line := strings.Join(e.row(e.Time.Local().Format(time.TimeOnly), len(logs) > 1), "  ")
				fmt.Fprintln(v.Out, termtext.Escape(strings.TrimSpace(line)))
			}
		}
		return v.Out.Failure()
	}
}

// AllowList prints the rules that cover logs, as HCL.
func (v *View) AllowList(logs []sandbox.NetworkLog) {
	notes := coverOf(logs)
	width := 0
	for rule, note := range notes {
		if note != "" {
			width = max(width, len(strconv.QuoteToASCII(rule)+","))
		}
	}
	var lines strings.Builder
	for _, rule := range slices.Sorted(maps.Keys(notes)) {
		line := strconv.QuoteToASCII(rule) + ","
		if notes[rule] != "" {
			line = fmt.Sprintf("%-*s # %s", width, line, notes[rule])
		}
		lines.WriteString("\n  " + line)
	}
	if len(notes) > 0 {
		lines.WriteString("\n")
	}
	fmt.Fprintf(v.Out, "allow = [%s]\n", &lines)
	v.noticeGaps(logs)
}

// coverOf returns the rules that cover logs, each with what to know before trusting it.
func coverOf(logs []sandbox.NetworkLog) map[string]string {
	var all sdk.NetworkLog
	for _, log := range logs {
		all.Entries = append(all.Entries, log.Entries...)
	}
	byRule := map[string][]sdk.NetworkEntry{}
	for _, e := range all.Covered() {
		for _, rule := range e.Cover {
			byRule[rule] = append(byRule[rule], e)
		}
	}
	cover := map[string]string{}
	for rule, entries := range byRule {
		var notes []string
		note := func(text string, holds func(sdk.NetworkEntry) bool) {
			if !slices.ContainsFunc(entries, func(e sdk.NetworkEntry) bool { return !holds(e) }) {
				notes = append(notes, text)
			}
		}
		note("was refused", func(e sdk.NetworkEntry) bool { return e.Refused })
		note("only under earlier rules", func(e sdk.NetworkEntry) bool { return e.Outdated && !e.Refused })
		note("only looked up, so on every port", func(e sdk.NetworkEntry) bool { return e.Kind == sdk.NetworkLookup })
		if address, err := netip.ParseAddrPort(rule); err == nil && (address.Addr().IsPrivate() || !address.Addr().IsGlobalUnicast()) {
			notes = append(notes, "on this machine or its network")
		}
		cover[rule] = strings.Join(notes, "; ")
	}
	return cover
}

// noticeGaps says what the logs do not show.
func (v *View) noticeGaps(logs []sandbox.NetworkLog) {
	for _, log := range logs {
		name, spec := log.Record.Address, log.Record.Spec
		if log.Dropped > 0 {
			v.Notice(fmt.Sprintf("Warning: the log of %s was full, and has dropped its %d oldest entries.", name, log.Dropped))
		}
		switch mode := spec.Policy.Network.Mode; {
		case mode == sdk.NetworkOpen, mode == sdk.NetworkNone && len(log.Entries) == 0 && spec.SetupPolicy == nil:
			v.Notice(fmt.Sprintf(`%s has mode = %q, under which nothing is logged. To learn what it needs, use mode = "allowlist" and allow = ["*"].`, name, mode))
		case spec.SetupPolicy != nil && spec.SetupPolicy.Network.Mode == sdk.NetworkOpen:
			v.Notice(fmt.Sprintf(`The setup of %s has mode = "open", under which nothing is logged.`, name))
		}
	}
}
