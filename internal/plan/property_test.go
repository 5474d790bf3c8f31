package plan_test

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless -rapid.seed asks for others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var (
	testPlugin = sdk.Description{SandboxSchema: sdk.Schema{
		{Name: "image", Type: sdk.TypeString, Replaces: true},
		{Name: "shell", Type: sdk.TypeString},
	}}
	testHost = sdk.Host{Scope: "here", Capabilities: map[sdk.Capability]sdk.Support{sdk.CapStop: sdk.Supported("signals")}}
)

// world is a configuration and a simulated state.
type world struct {
	specs     map[model.Address]model.Spec
	dependsOn map[string][]string
	ignore    []model.Ignored
	records   map[model.Address]*model.Observed
}

func (w *world) drawConfiguration(t *rapid.T) {
	w.specs, w.dependsOn = map[model.Address]model.Spec{}, map[string][]string{}
	word := rapid.SampledFrom([]string{"a", "b", "<&>"})
	// A new order each time, so that dependencies get reversed.
	blocks := rapid.Permutation([]string{"db", "web", "job", "tool", "docs"}).Draw(t, "blocks")
	blocks = blocks[:rapid.IntRange(0, len(blocks)).Draw(t, "kept")]
	for i, block := range blocks {
		w.dependsOn[block] = slices.DeleteFunc(slices.Sorted(slices.Values(blocks[:i])), func(string) bool { return rapid.Bool().Draw(t, "independent") })
		spec := model.Spec{
			Backend:   model.Backend{Name: "test", Plugin: "test"},
			Policy:    model.Policy{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: rapid.SampledFrom([]sdk.NetworkMode{sdk.NetworkNone, sdk.NetworkOpen}).Draw(t, "mode")}}},
			Env:       rapid.MapOfN(word, word, 0, 2).Draw(t, "env"),
			Secrets:   rapid.MapOfN(word, word, 0, 1).Draw(t, "secrets"),
			Path:      rapid.SliceOfN(word, 0, 2).Draw(t, "path"),
			Settings:  sdk.Settings{},
			DependsOn: w.dependsOn[block],
		}
		for name, value := range rapid.MapOf(rapid.SampledFrom([]string{"image", "shell"}), word).Draw(t, "settings") {
			spec.Settings[name] = json.RawMessage(`"` + value + `"`)
		}
		for _, name := range rapid.SliceOfDistinct(word, rapid.ID).Draw(t, "steps") {
			spec.Setup = append(spec.Setup, model.Step{Name: name, Run: model.Command{Line: word.Draw(t, "run")}})
		}
		for index := range rapid.IntRange(0, 3).Draw(t, "count") {
			w.specs[model.Address{Block: block, Kind: model.IndexKey, Index: index}] = spec
		}
	}
	fields := []model.Field{model.FieldAll, model.FieldConfig, model.FieldPolicy, model.FieldEnv, model.FieldSetup, model.FieldPath}
	w.ignore = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) model.Ignored {
		return model.Ignored{Field: rapid.SampledFrom(fields).Draw(t, "field"), Key: rapid.SampledFrom([]string{"", "a", "image"}).Draw(t, "key")}
	}), 0, 2).Draw(t, "ignore")
}

func (w *world) drift(t *rapid.T) {
	for _, address := range slices.SortedFunc(maps.Keys(w.records), model.Address.Compare) {
		o := w.records[address]
		switch rapid.IntRange(0, 12).Draw(t, "drift") {
		case 1:
			o.Status = model.StatusStopped
		case 2:
			o.Status = model.StatusGone
		case 3:
			o.Status = model.StatusFailed
		case 4:
			o.Phase, o.Status = model.PhaseCreating, model.StatusCreating
		case 5:
			o.Phase = model.PhaseUpdating
		case 6:
			o.Phase, o.Status = model.PhaseDestroying, model.StatusFailed
		}
	}
}

func (w *world) plan() []plan.Change {
	var changes []plan.Change
	for address, spec := range w.specs {
		declared := plan.Desired{Address: address, Spec: spec, Plugin: testPlugin, Host: testHost}
		want, have := declared, w.records[address]
		if have != nil {
			want.Spec = plan.KeepIgnored(spec, have.Spec, w.ignore)
		}
		change := plan.Decide(want, have)
		if have != nil && change.Creates() {
			change = change.Renewed(declared)
		}
		if change.Action != plan.None {
			changes = append(changes, change)
		}
	}
	for address, have := range w.records {
		if _, declared := w.specs[address]; !declared {
			changes = append(changes, plan.Remove(have, ""))
		}
	}
	slices.SortFunc(changes, func(a, b plan.Change) int { return a.Address.Compare(b.Address) })
	return changes
}

// apply takes the steps in any order that the graph allows, and may be interrupted.
// It reports whether it finished.
func (w *world) apply(t *rapid.T, changes []plan.Change, mayStop bool) bool {
	steps := plan.Order(changes, w.dependsOn)
	done := make([]bool, len(steps))
	pending := func(kind plan.StepKind, match func(plan.Change) bool) bool {
		for i, step := range steps {
			if !done[i] && step.Kind == kind && match(changes[step.Change]) {
				return true
			}
		}
		return false
	}
	recorded := map[string][]string{}
	for _, change := range changes {
		if change.Deletes() {
			recorded[change.Address.Block] = append(recorded[change.Address.Block], change.Before.Spec.DependsOn...)
		}
	}

	for range steps {
		var ready []int
		for i, step := range steps {
			if !done[i] && !slices.ContainsFunc(step.After, func(first int) bool { return !done[first] }) {
				ready = append(ready, i)
			}
		}
		if len(ready) == 0 {
			t.Fatalf("the steps have a cycle: %+v", steps)
		}
		if mayStop && rapid.IntRange(0, 30).Draw(t, "stop") == 30 {
			return false
		}
		i := rapid.SampledFrom(ready).Draw(t, "step")
		done[i] = true
		if steps[i].Kind == plan.Barrier {
			continue
		}
		change := changes[steps[i].Change]
		block := change.Address.Block
		if steps[i].Kind == plan.Destroy {
			if pending(plan.Destroy, func(c plan.Change) bool {
				return slices.Contains(c.Before.Spec.DependsOn, block) && !leadsTo(recorded, block, c.Address.Block)
			}) {
				t.Fatalf("%s was destroyed before something that depended on it", change.Address)
			}
			delete(w.records, change.Address)
			continue
		}
		if pending(plan.Apply, func(c plan.Change) bool { return leadsTo(w.dependsOn, block, c.Address.Block) }) {
			t.Fatalf("%s was applied before something that it depends on", change.Address)
		}
		if exists := w.records[change.Address] != nil; exists == change.Creates() {
			t.Fatalf("%s of %s, and a record exists: %v", change.Action, change.Address, exists)
		}
		w.records[change.Address] = throughState(t, model.Record{Address: change.Address, Phase: model.PhaseReady, Scope: testHost.Scope, Spec: *change.After})
	}
	return true
}

func leadsTo(edges map[string][]string, from, to string) bool {
	seen := map[string]bool{}
	for queue := slices.Clone(edges[from]); len(queue) > 0; queue = queue[1:] {
		if !seen[queue[0]] {
			seen[queue[0]] = true
			queue = append(queue, edges[queue[0]]...)
		}
	}
	return seen[to]
}

// throughState returns a record as it is after being stored and read back.
func throughState(t *rapid.T, record model.Record) *model.Observed {
	stored := &model.Observed{Status: model.StatusRunning}
	document, err := json.Marshal(record)
	if err == nil {
		err = json.Unmarshal(document, &stored.Record)
	}
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func TestApplyConvergesInDependencyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{records: map[model.Address]*model.Observed{}}
		for round := range 4 {
			w.drawConfiguration(t)
			w.drift(t)
			if !w.apply(t, w.plan(), round < 3) {
				continue
			}
			if again := w.plan(); len(again) > 0 {
				t.Fatalf("the second plan is not empty: %s %s %s", again[0].Action, again[0].Address, describe(again[0].Attributes))
			}
			if len(w.records) != len(w.specs) {
				t.Fatalf("%d records for %d sandboxes", len(w.records), len(w.specs))
			}
		}
	})
}
