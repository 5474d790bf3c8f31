package provision

import (
	"maps"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

func twoSteps(change func(*desired)) *desired {
	d := &desired{declared: config.Sandbox{Steps: make([]config.Step, 2)}, files: engine.NewContents(workspace.Manifest{})}
	d.Spec.Setup = []model.Step{{Name: "first"}, {Name: "second"}}
	change(d)
	for steps := range 2 {
		key, _ := setupKey(d, "/project", steps+1)
		d.keys = append(d.keys, key)
	}
	return d
}

func TestExportKeyCoversThePlatformAndNotTheMachine(t *testing.T) {
	plain := twoSteps(func(*desired) {}).exportKey(2)
	for name, c := range map[string]struct {
		change func(*desired)
		same   bool
	}{
		"scope":    {func(d *desired) { d.Host.Scope = "other" }, true},
		"platform": {func(d *desired) { d.Host.Exports.Platform = "other" }, false},
		"plugin":   {func(d *desired) { d.Spec.Backend.Plugin = "other" }, false},
	} {
		if same := maps.Equal(twoSteps(c.change).exportKey(2), plain); same != c.same {
			t.Errorf("with another %s, the key is the same: %v", name, same)
		}
	}
	withCache := func(key string) model.SetupKey {
		return twoSteps(func(d *desired) { d.Spec.Caches = []model.Cache{{Cache: sdk.Cache{Key: key, Path: "~/store"}}} }).exportKey(2)
	}
	if maps.Equal(withCache("one"), withCache("two")) {
		t.Error("a setup that filled one cache serves a sandbox that has another")
	}
}

func TestStepsThatMayHaveLeftASecretAreNotExported(t *testing.T) {
	secrets, files := map[string]string{"TOKEN": "value"}, map[string]model.File{"name": {}}
	for name, c := range map[string]struct {
		change   func(*desired)
		exported int
	}{
		"nothing":             {func(*desired) {}, 2},
		"a secret":            {func(d *desired) { d.declared.Secrets = secrets }, 0},
		"the first's secret":  {func(d *desired) { d.declared.Steps[0].Secrets = secrets }, 0},
		"the second's secret": {func(d *desired) { d.declared.Steps[1].Secrets = secrets }, 1},
		"a credential":        {func(d *desired) { d.Spec.Setup[1].Credentials = make([]model.Credential, 1) }, 1},
		"a file":              {func(d *desired) { d.Spec.Files = files }, 0},
		"a file in the home":  {func(d *desired) { d.Spec.HomeFiles = files }, 0},
		"an ignored file":     {func(d *desired) { d.Spec.Workspace.Include = []string{".env"} }, 0},
	} {
		for steps := 1; steps <= 2; steps++ {
			if reason := twoSteps(c.change).whyPrivate(steps); (reason == "") != (steps <= c.exported) {
				t.Errorf("with %s, after %d steps: %q", name, steps, reason)
			}
		}
	}
}
