package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine"
)

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "wait NAME",
		Short: "Wait until a sandbox ends, and say why",
		Long: `Wait until a sandbox ends, and say why.

The exit code is 0 if it was stopped, removed or has expired, and 1 if it
crashed or ran out of memory, or if nobody can tell.`,
		Example:           "  sbx wait web",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, project *engine.Project, args []string) error {
			sandbox, err := project.Open(ctx, args[0])
			if err != nil {
				return err
			}
			ended, err := sandbox.Wait(ctx)
			if err != nil {
				return err
			}
			a.view.Ended(ended)
			if !ended.Intended() {
				return exitCode(exitFailure)
			}
			return nil
		}),
	}
}
