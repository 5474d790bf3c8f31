package view

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type sandboxJSON struct {
	Address       model.Address `json:"address"`
	Project       string        `json:"project"`
	Instance      string        `json:"instance"`
	Backend       string        `json:"backend"`
	ID            string        `json:"id"`
	Status        model.Status  `json:"status"`
	WorkspacePath string        `json:"workspace_path"`
	HostPath      string        `json:"host_path"`
	CreatedAt     time.Time     `json:"created_at"`
	ExpiresAt     *time.Time    `json:"expires_at"`
	Impaired      string        `json:"impaired,omitempty"`
	Failure       string        `json:"failure,omitempty"`
	Unpulled      *unpulledJSON `json:"unpulled,omitempty"`
}

type unpulledJSON struct {
	Files   int    `json:"files"`
	Commits int    `json:"commits"`
	Error   string `json:"error,omitempty"`
}

func newUnpulledJSON(u work.Unpulled) *unpulledJSON {
	object := &unpulledJSON{Files: u.Files, Commits: u.Commits}
	if u.Err != nil {
		object.Error = u.Err.Error()
	}
	return object
}

func formatUnpulled(u work.Unpulled) string {
	if u.Err != nil {
		return strings.TrimSpace(u.String() + " ?")
	}
	return cmp.Or(u.String(), "-")
}

func newSandboxJSON(s model.Observed) sandboxJSON {
	object := sandboxJSON{
		Address: s.Address, Project: s.Project, Instance: s.Key, Backend: s.Spec.Backend.Name, ID: s.ID,
		Status: s.Status, WorkspacePath: s.WorkspacePath, HostPath: s.HostPath, CreatedAt: s.CreatedAt.UTC(), Impaired: s.Impaired,
	}
	object.Failure = s.Failure
	if !s.ExpiresAt.IsZero() {
		object.ExpiresAt = new(s.ExpiresAt.UTC())
	}
	return object
}

type detailJSON struct {
	sandboxJSON
	BackendID string    `json:"backend_id"`
	Cause     sdk.Cause `json:"cause"`
	Detail    string    `json:"detail"`
	Spec      specJSON  `json:"spec"`

	Refusals []refusalJSON           `json:"refusals,omitempty"`
	Ports    map[string]sdk.Endpoint `json:"ports,omitempty"`
	Caches   map[string]string       `json:"caches,omitempty"`
}

func newDetailJSON(s model.Observed) detailJSON {
	return detailJSON{newSandboxJSON(s), s.BackendID, s.Cause, s.Detail, newSpecJSON(s.Spec), each(s.Refusals, newRefusalJSON), s.Ports, s.Caches}
}

// specJSON replaces the digests of secrets with their names, and leaves out those of credentials.
type specJSON struct {
	model.Spec
	Secrets     []string      `json:"secrets,omitempty"`
	Credentials []sdk.Binding `json:"credentials,omitempty"`
}

func newSpecJSON(spec model.Spec) specJSON {
	spec.Services = slices.Clone(spec.Services)
	for i, service := range spec.Services {
		spec.Services[i].Secrets = maps.Clone(service.Secrets)
		for name := range service.Secrets {
			spec.Services[i].Secrets[name] = sensitiveText
		}
	}
	return specJSON{spec, slices.Sorted(maps.Keys(spec.Secrets)), model.Bindings(spec.Credentials)}
}

// Sandboxes lists sandboxes: with all, those of several projects. Unpulled is nil, or has an entry for each.
func (v *View) Sandboxes(sandboxes []model.Observed, all bool, unpulled []work.Unpulled) {
	if v.JSON {
		objects := each(sandboxes, newSandboxJSON)
		for i, u := range unpulled {
			objects[i].Unpulled = newUnpulledJSON(u)
		}
		v.emit(jsonout.Field("sandboxes", objects))
		return
	}
	if len(sandboxes) == 0 {
		hint := "No sandboxes in this instance. `sbx apply` creates them, and `sbx ls --all` looks in every project."
		if all {
			hint = "No sandboxes."
		}
		v.Notice(hint)
		return
	}
	rows := [][]string{{"NAME", "STATUS", "BACKEND", "ID", "AGE", "EXPIRES", "INSTANCE", "PROJECT"}}
	for _, s := range sandboxes {
		rows = append(rows, []string{s.Address.Short(), string(s.Status), s.Spec.Backend.Name, s.ID, age(time.Since(s.CreatedAt)), timeLeft(s), s.Key, s.Project})
	}
	if !all {
		for i, row := range rows {
			rows[i] = row[:len(row)-2]
		}
	}
	if unpulled != nil {
		for i, cell := range append([]string{"UNPULLED"}, each(unpulled, formatUnpulled)...) {
			rows[i] = append(rows[i], cell)
		}
	}
	if slices.ContainsFunc(sandboxes, func(s model.Observed) bool { return s.Impaired != "" }) {
		rows[0] = append(rows[0], "PROBLEM")
		for i, s := range sandboxes {
			rows[i+1] = append(rows[i+1], cmp.Or(termtext.Truncate(s.Impaired, commandWidth), "-"))
		}
	}
	termtext.WriteTable(v.Out, "", rows)
	for i, u := range unpulled {
		if u.Err != nil {
			v.Notice(fmt.Sprintf("%s (%s): its work is not known in full: %v", sandboxes[i].Address.Short(), sandboxes[i].ID, u.Err))
		}
	}
	shown := map[string]bool{} // one outage gives many sandboxes the same detail
	for _, s := range sandboxes {
		if (s.Status == model.StatusUnreachable || s.Status == model.StatusRunning) && s.Detail != "" && !shown[s.Detail] {
			shown[s.Detail] = true
			v.Notice(s.Address.Short() + ": " + s.Detail)
		}
		if s.Kept() {
			v.Notice(fmt.Sprintf("%s: its creation failed: %s. %s", s.Address.Short(), s.Failure, sandbox.DescribeKept(s.Record)))
		} else if s.Failure != "" && s.Exists() {
			v.Notice(fmt.Sprintf("%s: %s. `sbx apply` runs it again.", s.Address.Short(), s.Failure))
		}
		if s.Impaired != "" {
			v.Notice(s.Address.Short() + ": " + s.Impaired)
		}
	}
}

func timeLeft(s model.Observed) string {
	if s.ExpiresAt.IsZero() || s.Ended() {
		return "-"
	}
	return "in " + remaining(time.Until(s.ExpiresAt))
}

// Details shows all that is known of each sandbox.
func (v *View) Details(sandboxes []model.Observed) {
	if v.JSON {
		v.emit(jsonout.Field("sandboxes", each(sandboxes, newDetailJSON)))
		return
	}
	for i, s := range sandboxes {
		if i > 0 {
			fmt.Fprintln(v.Out)
		}
		fmt.Fprintln(v.Out, v.palette(v.Out).Paint(termtext.Bold, termtext.Escape(s.Address.String())))
		termtext.WriteTable(v.Out, "  ", detailRows(s))
		v.refusals(s.Refusals)
	}
}

// Ended says how a sandbox ended.
func (v *View) Ended(s model.Observed) {
	if v.JSON {
		v.emit(jsonout.Field("sandboxes", []detailJSON{newDetailJSON(s)}))
		return
	}
	how := "has ended, for a reason that its backend cannot tell"
	switch {
	case s.Status == model.StatusGone:
		how = "was removed"
	case s.Status == model.StatusExpired:
		how = "has expired"
	case s.Cause == sdk.CauseRequested:
		how = "was stopped on request"
	case s.Cause == sdk.CauseCrashed:
		how = "crashed"
	case s.Cause == sdk.CauseOutOfMemory:
		how = "ran out of memory"
	}
	if s.Detail != "" {
		how += " (" + s.Detail + ")"
	}
	v.say("%s\n", termtext.Escape(s.Address.String()+" "+how+"."))
}

func detailRows(s model.Observed) [][]string {
	var rows [][]string
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	add("id", s.ID)
	add("status", string(s.Status))
	add("cause", string(s.Cause))
	add("detail", s.Detail)
	add("failure", s.Failure)
	add("impaired", s.Impaired)
	add("project", s.Project)
	add("instance", s.Key)
	add("backend", s.Spec.Backend.Name)
	add("backend_id", s.BackendID)
	add("created_at", s.CreatedAt.Local().Format(time.RFC3339))
	if !s.ExpiresAt.IsZero() {
		add("expires_at", s.ExpiresAt.Local().Format(time.RFC3339))
	}
	add("workspace_path", s.WorkspacePath)
	add("host_path", s.HostPath)
	add("workspace.source", s.Spec.Workspace.Source)
	add("workspace.hidden", strings.Join(s.Spec.Workspace.Guarded(sdk.GuardHidden), ", "))
	add("workspace.read_only", strings.Join(s.Spec.Workspace.Guarded(sdk.GuardReadOnly), ", "))
	add("policy.level", string(s.Spec.Policy.Level))
	add("policy.network", string(s.Spec.Policy.Network.Mode))
	add("policy.network.allow", strings.Join(s.Spec.Policy.Network.Allow, ", "))
	add("policy.network.deny", strings.Join(s.Spec.Policy.Network.Deny, ", "))
	add("policy.network.ca_files", strings.Join(s.Spec.Policy.CASummaries(), ", "))
	add("policy.exec.allow", strings.Join(s.Spec.Policy.Exec.Allow, ", "))
	add("policy.exec.deny", strings.Join(s.Spec.Policy.Exec.Deny, ", "))
	rows = append(rows, limitRows(s.Spec.Policy)...)
	add("command", formatCommand(s.Spec.Command))
	add("path", strings.Join(s.Spec.Path, ":"))
	rows = appendMap(rows, "config", s.Spec.Settings, func(value json.RawMessage) string { return string(value) })
	rows = appendMap(rows, "env", s.Spec.Env, strconv.Quote)
	rows = appendMap(rows, "secrets", s.Spec.Secrets, func(string) string { return sensitiveText })
	for _, c := range s.Spec.Credentials {
		add("credential."+c.Name, strings.Join(slices.Concat(c.Methods, c.Hosts, c.Paths), " "))
	}
	rows = appendMap(rows, "labels", s.Spec.Labels, strconv.Quote)
	add("files", strings.Join(slices.Sorted(maps.Keys(s.Spec.Files)), ", "))
	add("home_files", strings.Join(slices.Sorted(maps.Keys(s.Spec.HomeFiles)), ", "))
	for _, step := range s.Spec.Setup {
		add("setup."+step.Name, formatCommand(step.Run))
	}
	rows = append(rows, attachmentRows(s)...)
	add("depends_on", strings.Join(s.Spec.DependsOn, ", "))
	return rows
}

// limitRows formats a policy's limits as a plan does.
func limitRows(p model.Policy) [][]string {
	var rows [][]string
	add := func(set bool, name, value string) {
		if set {
			rows = append(rows, []string{"policy." + name, value})
		}
	}
	add(p.Exec.Timeout > 0, "exec.timeout", p.Exec.Timeout.String())
	add(p.Exec.OutputLimit > 0, "exec.output_limit", units.BytesSize(float64(p.Exec.OutputLimit)))
	add(p.Exec.Serialize, "exec.serialize", "true")
	add(p.Limits.CPU > 0, "limits.cpu", fmt.Sprint(p.Limits.CPU))
	add(p.Limits.Memory > 0, "limits.memory", units.BytesSize(float64(p.Limits.Memory)))
	add(p.Limits.PIDs > 0, "limits.pids", fmt.Sprint(p.Limits.PIDs))
	return rows
}

func appendMap[M ~map[string]V, V any](rows [][]string, name string, values M, format func(V) string) [][]string {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		rows = append(rows, []string{name + "." + key, format(values[key])})
	}
	return rows
}

func formatCommand(command model.Command) string {
	if len(command.Argv) > 0 {
		return jsonout.Inline(command.Argv)
	}
	return command.Line
}

type refusalJSON struct {
	Time   time.Time `json:"time"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
	Add    []string  `json:"add"`
	Count  int       `json:"count"`
}

func newRefusalJSON(r sdk.Refusal) refusalJSON {
	return refusalJSON{r.Time.UTC(), r.Target, r.Reason, jsonout.OrEmpty(r.Add), r.Count}
}

// refusals lists what the network's rules stopped, and the lines that would let it through.
func (v *View) refusals(refusals []sdk.Refusal) {
	if len(refusals) == 0 {
		return
	}
	fmt.Fprint(v.Out, "\n  Recently refused:\n")
	var rows [][]string
	var lines []string
	for _, r := range refusals {
		rows = append(rows, []string{age(time.Since(r.Time)) + " ago", r.Target, strconv.Itoa(r.Count) + "×", r.Reason})
		for _, entry := range r.Add {
			lines = append(lines, "    "+termtext.Escape(strconv.Quote(entry))+",\n")
		}
	}
	termtext.WriteTable(v.Out, "    ", rows)
	if len(lines) > 0 {
		slices.Sort(lines)
		fmt.Fprint(v.Out, "\n  To allow those that you trust, add to network.allow:\n", strings.Join(slices.Compact(lines), ""))
	}
}
