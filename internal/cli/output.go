package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) outputCommand() *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:   "output [NAME]",
		Short: "Show the outputs of the last apply",
		Long: `Show the outputs of the last apply.

The list hides sensitive values. Naming an output, or --json, reveals them.

An output that has the address of a port which is closed is left out of the
list, and naming it is an error.`,
		Example: `  sbx output
  sbx output --raw url`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeFirst(outputNames),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if raw && (len(args) == 0 || a.view.JSON) {
				return usageError(cmd, "--raw needs an output's name, and no --json", "")
			}
			return nil
		},
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			noticeMove(ctx, p)
			if len(args) == 0 {
				return a.allOutputs(ctx, p)
			}
			return a.oneOutput(ctx, p, args[0], raw)
		}),
	}
	cmd.Flags().BoolVar(&raw, "raw", false, "write a string, number or bool with no quotes and no newline")
	return cmd
}

func (a *app) allOutputs(ctx context.Context, p *project.Project) error {
	outputs, err := p.Outputs(ctx)
	if err != nil {
		return err
	}
	var sensitive []string
	for name, output := range outputs {
		if output.Sensitive {
			sensitive = append(sensitive, name)
		}
	}
	if a.view.JSON && len(sensitive) > 0 {
		if outputs, err = p.Outputs(ctx, sensitive...); err != nil {
			return err
		}
	}
	dead, err := p.DeadOutputs(ctx, outputs)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(dead)) {
		delete(outputs, name)
		p.Notice("The output %q is left out, since %s. `sbx apply` opens its port again.", name, dead[name])
	}
	a.view.Outputs(outputs)
	return nil
}

func (a *app) oneOutput(ctx context.Context, p *project.Project, name string, raw bool) error {
	outputs, err := p.Outputs(ctx)
	if err == nil && outputs[name].Sensitive {
		outputs, err = p.Outputs(ctx, name)
	}
	if err != nil {
		return err
	}
	output := outputs[name]
	dead, err := p.DeadOutputs(ctx, map[string]model.Output{name: output})
	switch {
	case err != nil:
		return err
	case dead[name] != "":
		return diag.Errorf(sdk.CodeUnavailable, fmt.Sprintf("The output %q names a port that is closed", name), "That is because %s. `sbx apply` opens it again.", dead[name])
	case output.Value == nil:
		return diag.Errorf(sdk.CodeNotFound, fmt.Sprintf("There is no output %q", name),
			"Outputs are recorded by `sbx apply`.%s", diag.DidYouMean(name, slices.Sorted(maps.Keys(outputs))))
	case raw:
		return a.view.RawOutput(name, output)
	default:
		a.view.Output(output)
		return nil
	}
}
