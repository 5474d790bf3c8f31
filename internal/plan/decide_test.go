package plan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

func baseSpec() model.Spec {
	return model.Spec{
		Backend:  model.Backend{Name: "test", Plugin: "test"},
		Settings: sdk.Settings{"image": json.RawMessage(`"a"`)},
		Policy:   model.Policy{Policy: sdk.Policy{Level: sdk.LevelWorkspaceWrite, Network: sdk.Network{Mode: sdk.NetworkNone}, Limits: sdk.Limits{Memory: 1 << 20}}},
		Secrets:  map[string]string{"TOKEN": "digest-1"},
		Setup:    []model.Step{{Name: "deps", Run: model.Command{Line: "make"}, Timeout: time.Minute}},
	}
}

func allowing(hosts ...string) sdk.Network {
	return sdk.Network{Mode: sdk.NetworkAllowlist, Allow: hosts}
}

func describe(attributes []plan.Attribute) string {
	var parts []string
	for _, a := range attributes {
		part := fmt.Sprintf("%s:%s>%s", a.Path, a.Before, a.After)
		if a.ForcesReplacement {
			part += " replaces"
		}
		if a.Widens {
			part += " widens"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}

func TestDecide(t *testing.T) {
	type (
		want = *plan.Desired
		have = *model.Observed
	)
	for name, test := range map[string]struct {
		edit               func(want, have)
		action             plan.Action
		attributes, reason string
	}{
		"nothing":         {func(want, have) {}, plan.None, "", ""},
		"empty is absent": {func(w want, _ have) { w.Spec.Env = map[string]string{} }, plan.None, "", ""},
		"env":             {func(w want, _ have) { w.Spec.Env = map[string]string{"A": "1"} }, plan.Update, `env.A:>"1"`, ""},
		"unknown":         {func(w want, _ have) { w.Spec.Env = map[string]string{"A": model.Unknown} }, plan.Update, `env.A:>"(known after apply)"`, ""},
		"spells unknown":  {func(w want, _ have) { w.Spec.Env = map[string]string{"A": `\u0000unknown`} }, plan.Update, `env.A:>"\\u0000unknown"`, ""},
		"rotated secret":  {func(w want, _ have) { w.Spec.Secrets["TOKEN"] = "digest-2" }, plan.Update, `secrets.TOKEN:"(sensitive)">"(sensitive)"`, ""},
		"files":           {func(w want, _ have) { w.Contents.Differs = true }, plan.Update, "", ""},
		"plain setting":   {func(w want, _ have) { w.Spec.Settings["shell"] = json.RawMessage(`"sh"`) }, plan.Update, `config.shell:>"sh"`, ""},
		"marked setting":  {func(w want, _ have) { delete(w.Spec.Settings, "image") }, plan.Replace, `config.image:"a"> replaces`, ""},
		"setup":           {func(w want, _ have) { w.Spec.Setup[0].Run.Line = "go" }, plan.Replace, `setup.deps.run:"make">"go" replaces`, ""},
		"setup's timeout": {func(w want, _ have) { w.Spec.Setup[0].Timeout = time.Hour }, plan.Update, `setup.deps.timeout:"1m0s">"1h0m0s"`, ""},
		"opened network":  {func(w want, _ have) { w.Spec.Policy.Network.Mode = sdk.NetworkOpen }, plan.Update, `policy.network.mode:"none">"open" widens`, ""},
		"stricter level":  {func(w want, _ have) { w.Spec.Policy.Level = sdk.LevelReadOnly }, plan.Update, `policy.level:"workspace-write">"readonly"`, ""},
		"lifted limit":    {func(w want, _ have) { w.Spec.Policy.Limits.Memory = 0 }, plan.Update, `policy.limits.memory:"1MiB"> widens`, ""},
		"new limit":       {func(w want, _ have) { w.Spec.Policy.Limits.PIDs = 9 }, plan.Update, `policy.limits.pids:>9`, ""},
		"allowlist":       {func(w want, _ have) { w.Spec.Policy.Network = allowing("a") }, plan.Update, `policy.network.allow:>["a"]; policy.network.mode:"none">"allowlist" widens`, ""},
		"another host":    {func(w want, h have) { h.Spec.Policy.Network, w.Spec.Policy.Network = allowing("a"), allowing("b") }, plan.Update, `policy.network.allow:["a"]>["b"] widens`, ""},
		"learnt hosts":    {func(w want, h have) { h.Spec.Policy.Network, w.Spec.Policy.Network = allowing("*"), allowing("a.b:1") }, plan.Update, `policy.network.allow:["*"]>["a.b:1"]`, ""},
		"any name":        {func(w want, h have) { h.Spec.Policy.Network, w.Spec.Policy.Network = allowing("a.b"), allowing("*") }, plan.Update, `policy.network.allow:["a.b"]>["*"] widens`, ""},
		"fewer hosts":     {func(w want, h have) { h.Spec.Policy.Network, w.Spec.Policy.Network = allowing("a"), allowing() }, plan.Update, `policy.network.allow:["a"]>[]`, ""},
		"closed":          {func(_ want, h have) { h.Spec.Policy.Network = allowing("a") }, plan.Update, `policy.network.allow:["a"]>; policy.network.mode:"allowlist">"none"`, ""},
		"closed for setup": {func(w want, h have) {
			h.Spec.SetupPolicy, w.Spec.SetupPolicy = new(h.Spec.Policy), new(w.Spec.Policy)
			h.Spec.SetupPolicy.Network = allowing("a")
		}, plan.Replace, `setup_policy.network.allow:["a"]> replaces; setup_policy.network.mode:"allowlist">"none" replaces`, ""},
		"lifted deny":    {func(_ want, h have) { h.Spec.Policy.Exec.Deny = []string{"rm *"} }, plan.Update, `policy.exec.deny:["rm *"]> widens`, ""},
		"lifted allow":   {func(_ want, h have) { h.Spec.Policy.Exec.Restricted = true }, plan.Update, `policy.exec.allow:[]> widens`, ""},
		"mounted":        {func(w want, _ have) { w.Spec.Workspace.Mount = true }, plan.Replace, `workspace.mount:>true replaces`, ""},
		"dead gateway":   {func(_ want, h have) { h.Impaired = "its gateway is down" }, plan.Start, "", "gateway"},
		"stopped":        {func(_ want, h have) { h.Status = model.StatusStopped }, plan.Start, "", "it has stopped"},
		"stopped, why":   {func(_ want, h have) { h.Status, h.Detail = model.StatusStopped, "it was paused" }, plan.Start, "", "it has stopped: it was paused"},
		"cannot start":   {func(w want, h have) { h.Status, w.Host.Capabilities = model.StatusStopped, nil }, plan.Replace, "", "cannot start it"},
		"half updated":   {func(_ want, h have) { h.Phase = model.PhaseUpdating }, plan.Update, "", "did not finish"},
		"half made":      {func(_ want, h have) { h.Phase = model.PhaseCreating }, plan.Replace, "", "did not finish"},
		"forced":         {func(w want, _ have) { w.ForceReplace = true }, plan.Replace, "", "--replace"},
		"another scope":  {func(w want, _ have) { w.Host.Scope = "there" }, plan.Replace, "", "another place"},
		"moved tag":      {func(w want, _ have) { w.Review.Fingerprints = map[string]string{"image": "new"} }, plan.Replace, "", "config.image"},
		"same tag":       {func(w want, _ have) { w.Review.Fingerprints = map[string]string{"image": "old"} }, plan.None, "", ""},
		"plugin says so": {func(w want, _ have) { w.Review = sdk.Review{Impact: sdk.ImpactReplace, Reason: "pods are fixed"} }, plan.Replace, "", "pods are fixed"},
	} {
		t.Run(name, func(t *testing.T) {
			desired := plan.Desired{Spec: baseSpec(), Plugin: testPlugin, Host: testHost}
			observed := model.Observed{Status: model.StatusRunning, Record: model.Record{
				Phase: model.PhaseReady, Scope: testHost.Scope, Spec: baseSpec(), Fingerprints: map[string]string{"image": "old"},
			}}
			test.edit(&desired, &observed)
			change := plan.Decide(desired, &observed)
			if change.Action != test.action || describe(change.Attributes) != test.attributes || !strings.Contains(change.Reason, test.reason) {
				t.Errorf("got %s (%s) because %q\nwant %s (%s) because …%s…", change.Action, describe(change.Attributes), change.Reason, test.action, test.attributes, test.reason)
			}
		})
	}
}

func TestGoneSandboxIsCreatedAndLosesNothing(t *testing.T) {
	gone := &model.Observed{Status: model.StatusGone, Record: model.Record{Phase: model.PhaseReady, Spec: baseSpec()}}
	change := plan.Decide(plan.Desired{Spec: baseSpec(), Host: testHost}, gone)
	if change.Action != plan.Create || !change.Deletes() || change.Loses() {
		t.Errorf("action %s, sweeps %v, loses %v; want a create that sweeps and loses nothing", change.Action, change.Deletes(), change.Loses())
	}
}

func TestWhatIgnoringAllDoesNotKeep(t *testing.T) {
	all := []model.Ignored{{Field: model.FieldAll}}
	have, want := baseSpec(), baseSpec()
	have.Links, want.Links = []model.Link{{Link: sdk.Link{Sandbox: "old"}}}, []model.Link{{Link: sdk.Link{Sandbox: "new"}}}
	want.Policy.Level = sdk.LevelFull
	if kept := plan.KeepIgnored(want, have, all); kept.Links[0].Sandbox != "new" || kept.Policy.Level != have.Policy.Level {
		t.Errorf("the link leads to %q, and the level is %s", kept.Links[0].Sandbox, kept.Policy.Level)
	}
	want.Backend.Plugin = "other"
	if kept := plan.KeepIgnored(want, have, all); kept.Policy.Level != sdk.LevelFull {
		t.Errorf("another plugin is asked for the level %s", kept.Policy.Level)
	}
}
