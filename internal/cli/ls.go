package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (a *app) lsCommand() *cobra.Command {
	var all, withWork bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the sandboxes that exist",
		Long: `List the sandboxes that exist, and when they expire.

--work also counts the files and commits that each has and this machine lacks.
That reads every workspace, but starts no sandbox.`,
		Example: `  sbx ls
  sbx ls --all --work
  sbx ls --all --json`,
		SuggestFor: []string{"list", "status"},
		Args:       takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, sandboxes, err := a.list(cmd.Context(), all)
			if err != nil {
				return err
			}
			var unpulled []work.Unpulled
			if withWork {
				unpulled = work.CountUnpulled(cmd.Context(), p, sandboxes)
			}
			a.view.Sandboxes(sandboxes, all, unpulled)
			return nil
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "cover every project and instance")
	cmd.Flags().BoolVar(&withWork, "work", false, "count the files and commits that have not been pulled")
	return cmd
}

func (a *app) list(ctx context.Context, all bool) (*project.Project, []model.Observed, error) {
	if all {
		core, err := a.engine()
		if err != nil {
			return nil, nil, err
		}
		p := project.None(core, a.view.Event)
		p.RepairGateways(ctx, a.flags.gateways)
		sandboxes, err := project.ListAll(ctx, core)
		return p, sandboxes, err
	}
	p, err := a.project(ctx)
	if err != nil {
		return nil, nil, err
	}
	noticeMove(ctx, p)
	sandboxes, err := p.List(ctx)
	return p, sandboxes, err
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
