package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) stopCommand() *cobra.Command {
	return a.switching(sandbox.Stop, &cobra.Command{
		Use:     "stop NAME",
		Short:   "End a sandbox's processes, and keep its files",
		Example: "  sbx stop web",
	})
}

func (a *app) startCommand() *cobra.Command {
	return a.switching(sandbox.Start, &cobra.Command{
		Use:     "start NAME",
		Short:   "Start a stopped sandbox",
		Example: "  sbx start web",
	})
}

// switching adds the action of a command that changes whether a sandbox runs.
func (a *app) switching(change func(context.Context, *project.Project, string) error, cmd *cobra.Command) *cobra.Command {
	cmd.Args = takes(1, 1)
	cmd.ValidArgsFunction = a.completeFirst(recordedNames)
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		if err := change(ctx, p, args[0]); err != nil {
			return err
		}
		a.view.Done()
		return nil
	})
	return cmd
}
