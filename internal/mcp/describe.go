package mcp

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// describeAll says once what several sandboxes have in common entirely.
func describeAll(offers []run.Offer) string {
	var texts []string
	names := map[string][]string{}
	for _, offer := range offers {
		text := describe(offer)
		if names[text] == nil {
			texts = append(texts, text)
		}
		names[text] = append(names[text], offer.Address.Short())
	}
	for i, text := range texts {
		texts[i] = "Sandbox " + strings.Join(names[text], ", ") + ":" + text
	}
	return strings.Join(texts, "\n\n")
}

// describe tells a model what it would otherwise find out by failing. It gives
// no variable's value, and no path of the user's machine but the workspace's own.
func describe(o run.Offer) string {
	var text strings.Builder
	if o.Description != "" {
		text.WriteString(" " + strings.TrimSpace(o.Description))
	}
	line := func(subject string, parts ...string) {
		if parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" }); len(parts) > 0 {
			fmt.Fprintf(&text, "\n- %s: %s.", subject, strings.Join(parts, "; "))
		}
	}
	spec, policy := o.Spec, o.Spec.Policy
	line("System", cmp.Or(o.Environment.System, "whatever the backend "+spec.Backend.Plugin+" gives"))
	line("Shell", o.Environment.Shell)
	line("Workspace", o.Environment.Workspace, contents(spec.Workspace))
	line("Writable", map[sdk.Level]string{
		sdk.LevelReadOnly:       "only the home and the temporary folder, not the workspace",
		sdk.LevelWorkspaceWrite: "only the workspace, the home and the temporary folder",
		sdk.LevelFull:           "whatever the user may write",
	}[policy.Level])
	line("Network", network(policy.Network)...)
	line("Limits", limits(policy)...)
	line("Commands", rules(policy.Exec)...)
	line("Services, on "+model.Loopback, attachments(spec)...)
	for _, c := range spec.Credentials {
		line("$"+c.Name, "a placeholder, which becomes the real key in a header of an HTTPS request to "+strings.Join(c.Hosts, ", "))
	}
	line("Variables", strings.Join(slices.DeleteFunc(slices.Concat(slices.Sorted(maps.Keys(spec.Env)), o.Secrets), func(name string) bool { return name == model.Unknown }), ", "))
	line("Lifetime", lifetime(spec.Lifecycle)...)
	return text.String()
}

func when(condition bool, format string, args ...any) string {
	if !condition {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func contents(w model.Workspace) string {
	switch {
	case w.Mount:
		return "the user's own folder, so changes reach them at once"
	case w.Git.URL != "":
		return "a git clone"
	case w.History:
		return "a copy of the user's project, with its git history"
	case w.Source != "":
		return "a copy of the user's project, without .git"
	default:
		return "it holds no project"
	}
}

func network(n sdk.Network) []string {
	switch {
	case n.Mode == sdk.NetworkOpen:
		return []string{"open"}
	case n.Mode == sdk.NetworkAllowlist && len(n.Allow) > 0:
		return []string{"only " + strings.Join(n.Allow, ", "), when(len(n.Deny) > 0, "never %s", strings.Join(n.Deny, ", "))}
	default:
		return []string{"none, so nothing can be downloaded"}
	}
}

func limits(p model.Policy) []string {
	return []string{
		when(p.Limits.CPU > 0, "%g CPU cores", p.Limits.CPU),
		when(p.Limits.Memory > 0, "%s of memory", units.BytesSize(float64(p.Limits.Memory))),
		when(p.Limits.PIDs > 0, "%d processes", p.Limits.PIDs),
		when(p.Exec.Timeout > 0, "at most %g s a command", p.Exec.Timeout.Seconds()),
		when(p.Exec.OutputLimit > 0, "%s of output", units.BytesSize(float64(p.Exec.OutputLimit))),
	}
}

func rules(e model.ExecRules) []string {
	return []string{
		when(e.Restricted, "only those that match %q", e.Allow),
		when(len(e.Deny) > 0, "none that match %q", e.Deny),
		when(e.Serialize, "one at a time"),
	}
}

func attachments(spec model.Spec) (parts []string) {
	for _, s := range spec.Services {
		variables := slices.Sorted(maps.Keys(s.Variables(model.Seeds{})))
		parts = append(parts, s.Name+when(s.Preset != "", " (%s)", s.Preset)+when(s.Port > 0, " on port %d", s.Port)+
			when(len(variables) > 0, ", in $%s", strings.Join(variables, ", $"))+when(s.OnDemand, ", once you call start_service"))
	}
	for _, link := range spec.Links {
		parts = append(parts, fmt.Sprintf("%s, of another sandbox, on port %d", link.Name, link.Port)+when(link.Address != "", " of the host %s", link.Name))
	}
	return parts
}

func lifetime(l model.Lifecycle) []string {
	stays := "it stays when you disconnect"
	if l.EndsWithRun() {
		stays = "it is destroyed with its files when you disconnect"
	}
	leased := l.EndsWithRun() && l.Reuse != model.ReuseInstance
	return []string{stays, when(l.TTL > 0, "it ends %s after it is made", l.TTL), when(l.KeepAlive > 0 && !leased, "it ends after %s unused", l.KeepAlive)}
}
