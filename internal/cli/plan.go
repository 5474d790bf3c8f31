package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) planCommand() *cobra.Command {
	var (
		options  provision.Options
		detailed bool
		markdown bool
	)
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what apply would change",
		Example: `  sbx plan
  sbx plan --target web --detailed-exitcode`,
		Args: takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			if markdown && a.view.JSON {
				return diag.Errorf(sdk.CodeInvalid, "Two forms were asked for", "Use either --markdown or --json.")
			}
			planned, err := provision.NewPlan(ctx, p, options)
			if err != nil {
				return err
			}
			if options.File != "" {
				if err := planned.Save(ctx, options); err != nil {
					return err
				}
				defer a.view.Notice("\nSaved. To make exactly these changes: `sbx apply " + options.File + "`")
			}
			if markdown {
				a.view.PlanMarkdown(planned, p.Instance)
			} else {
				a.view.Plan(planned, options.Destroy)
			}
			if detailed && !planned.Empty() {
				return exitCode(exitChanges)
			}
			return nil
		}),
	}
	a.addSelectors(cmd, &options)
	cmd.Flags().StringVar(&options.File, "out", "", "save the plan in `FILE`, for apply")
	cmd.Flags().BoolVar(&markdown, "markdown", false, "write Markdown, for a comment on a pull request")
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit with 2 if there are changes")
	return cmd
}

func (a *app) addTarget(cmd *cobra.Command, options *provision.Options) {
	cmd.Flags().StringArrayVar(&options.Targets, "target", nil, "change only the sandbox `NAME`, and what that requires (repeatable)")
	a.completeFlag(cmd, "target", allNames)
}

func (a *app) addSelectors(cmd *cobra.Command, options *provision.Options) {
	a.addTarget(cmd, options)
	cmd.Flags().StringArrayVar(&options.Replace, "replace", nil, "replace the sandbox `NAME` even if it has not changed (repeatable)")
	a.completeFlag(cmd, "replace", recordedNames)
	cmd.Flags().BoolVar(&options.Destroy, "destroy", false, "destroy the sandboxes instead")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if options.Destroy && len(options.Replace) > 0 {
			return usageError(cmd, "--replace cannot be used with --destroy", "To destroy only some sandboxes, use --target.")
		}
		return nil
	}
}
