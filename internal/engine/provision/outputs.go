package provision

import (
	"context"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// OutputChange is an output whose value an apply will change.
type OutputChange struct {
	Name          string
	Before, After *model.Output // nil if absent; a nil Value is unknown or sensitive
}

func (pl *planner) planOutputs(ctx context.Context) error {
	after, problems := pl.cfg.Outputs()
	if problems.HasErrors() {
		return problems
	}
	before, err := pl.resolver.store.Outputs(ctx, pl.project.Instance)
	if err != nil {
		return err
	}
	if !pl.req.Targets.Empty() {
		// An unknown output may depend on a sandbox that this plan leaves out.
		maps.DeleteFunc(after, func(name string, output model.Output) bool {
			_, recorded := before[name]
			return output.Value == nil && !recorded
		})
	}
	pl.Outputs = outputChanges(before, after)
	return nil
}

func outputChanges(before, after map[string]model.Output) []OutputChange {
	var changes []OutputChange
	for _, name := range slices.Sorted(maps.Keys(model.Merge(before, after))) {
		change := OutputChange{Name: name}
		if output, ok := before[name]; ok {
			change.Before = &output
		}
		if output, ok := after[name]; ok {
			change.After = new(withoutSecret(output))
		}
		if a, b := change.Before, change.After; a == nil || b == nil || a.Sensitive != b.Sensitive || !model.SameJSON(a.Value, b.Value) {
			changes = append(changes, change)
		}
	}
	return changes
}

func withoutSecret(output model.Output) model.Output {
	if output.Sensitive {
		// An object's type holds its keys.
		return model.Output{Sensitive: true}
	}
	return output
}

// recordOutputs stores the outputs that are known now. After a destroy there is
// no configuration to ask, so they go with an instance's last sandbox.
func (a *applier) recordOutputs(ctx context.Context) (map[string]model.Output, error) {
	if a.kind == removal {
		return nil, a.clearOutputs(ctx)
	}
	recorded, err := a.store.Outputs(ctx, a.project.Instance)
	if err != nil || a.kind == partial && len(recorded) == 0 {
		return nil, err
	}
	computed, problems := a.resolver.cfg.Outputs()
	if problems.HasErrors() {
		return nil, problems
	}
	outputs := map[string]model.Output{}
	for name, output := range computed {
		// A partial plan refreshes the outputs that there are, and adds none.
		if _, had := recorded[name]; output.Value != nil && (had || a.kind == full) {
			outputs[name] = withoutSecret(output)
		}
	}
	if len(outputChanges(recorded, outputs)) == 0 {
		return outputs, nil
	}
	return outputs, a.store.PutOutputs(ctx, a.project.Instance, outputs)
}

func (a *applier) clearOutputs(ctx context.Context) error {
	for _, in := range a.instances {
		left, err := a.store.Records(ctx, in)
		if err == nil && len(left) == 0 {
			err = a.store.PutOutputs(ctx, in, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
