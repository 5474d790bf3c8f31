package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// readInputs digests the host's files that the setup steps depend on.
func (r *resolver) readInputs(ctx context.Context, d *desired) error {
	options := workspace.InputsOptions{Source: d.Spec.Workspace.Source}
	var scanned *engine.Contents
	if len(d.Spec.Workspace.Include) > 0 {
		scanned, options.Included = d.source, d.source.Manifest
	}
	d.Spec.Setup, d.inputs = slices.Clone(d.Spec.Setup), make([]workspace.Inputs, len(d.Spec.Setup))
	for i, step := range d.Spec.Setup {
		if len(step.Inputs) == 0 {
			continue
		}
		declared := d.declared.Steps[i]
		inputs, err := r.inputs.Get(fmt.Sprintf("%q%q%q%p", declared.Dir, step.Inputs, options.Source, scanned), func() (workspace.Inputs, error) {
			return workspace.ReadInputs(ctx, declared.Dir, step.Inputs, options)
		})
		if err != nil {
			problems := r.locate(d, "setup", fmt.Sprintf("Cannot read the inputs of setup %q", step.Name), err)
			problems[0].Location = cmp.Or(declared.Location, problems[0].Location)
			return problems
		}
		d.inputs[i], d.Spec.Setup[i].InputsDigest = inputs, inputs.Digest
	}
	return nil
}

// uncopiedInputs warns of the inputs that a new sandbox's setup will not find.
func (d *desired) uncopiedInputs() (warnings []string) {
	if d.Spec.Workspace.Mount {
		return nil
	}
	for i, inputs := range d.inputs {
		if missing := inputs.NotIn(d.files.Manifest); len(missing) > 0 {
			warnings = append(warnings, fmt.Sprintf("setup %q has inputs that are not copied into the sandbox: %s; "+
				"the workspace's include adds an ignored file, and a file block any other", d.Spec.Setup[i].Name, diag.SomeOf(missing)))
		}
	}
	return warnings
}

// isInput reports whether a step names a path of the workspace among its inputs.
func (d *desired) isInput(path string) bool {
	return slices.ContainsFunc(d.inputs, func(inputs workspace.Inputs) bool { return inputs.Covers(path) })
}

// inKey reports whether the key of a cached setup covers a file of the workspace.
func (d *desired) inKey(path string) bool {
	_, supplied := d.Spec.Files[path]
	return supplied || d.isInput(path) || readsAll(d.Spec.Setup)
}

// readsAll reports whether one of the steps names no inputs, and so may read the whole workspace.
func readsAll(steps []model.Step) bool {
	return slices.ContainsFunc(steps, func(step model.Step) bool { return len(step.Inputs) == 0 })
}
