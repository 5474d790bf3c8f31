package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (a *app) lsCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the sandboxes that exist",
		Long:  `List the sandboxes that exist, and when they expire.`,
		Example: `  sbx ls
  sbx ls --all --json`,
		SuggestFor: []string{"list", "status"},
		Args:       takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			sandboxes, err := a.list(cmd.Context(), all)
			if err != nil {
				return err
			}
			a.view.Sandboxes(sandboxes, all)
			return nil
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "cover every project and instance")
	return cmd
}

func (a *app) list(ctx context.Context, all bool) ([]model.Observed, error) {
	if all {
		core, err := a.engine()
		if err != nil {
			return nil, err
		}
		project.None(core, a.view.Event).RepairGateways(ctx, a.flags.gateways)
		return project.ListAll(ctx, core)
	}
	p, err := a.project(ctx)
	if err != nil {
		return nil, err
	}
	noticeMove(ctx, p)
	return p.List(ctx)
}

func (a *app) showCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "show NAME",
		Short:             "Show a sandbox's status and settings",
		Long:              `Show a sandbox's status and settings, and what its allowlist refused lately.`,
		Example:           "  sbx show web",
		SuggestFor:        []string{"inspect", "describe"},
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			sandboxes, err := sandbox.Show(ctx, p, args[0])
			if err != nil {
				return err
			}
			a.view.Details(sandboxes)
			return nil
		}),
	}
}
