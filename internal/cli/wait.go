package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "wait NAME [ID]",
		Short: "Wait until a job or a sandbox ends",
		Long: `Wait until a job ends, or with no ID until the sandbox does, and say why.

For a job the exit code is as for exec, and 125 if the job was lost. Ctrl-C
leaves the job running.

For a sandbox it is 0 if that was stopped, removed or has expired, and 1 if it
crashed or ran out of memory, or if nobody can tell.`,
		Example: "  sbx wait box k3x7q2ma\n  sbx wait web",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				a.signals.exitsAsCommand()
			}
			return takes(1, 2)(cmd, args)
		},
		ValidArgsFunction: a.completeJob,
		PreRun:            func(*cobra.Command, []string) { a.signals.setIdle(true) },
		RunE: a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, args []string) error {
			if len(args) > 0 {
				return a.waitForJob(ctx, box, args[0])
			}
			ended, err := box.Wait(ctx)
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

func (a *app) waitForJob(ctx context.Context, box *sandbox.Sandbox, id string) error {
	job, err := box.WaitForJob(ctx, id)
	if err != nil {
		return leftRunning(ctx, err, "")
	}
	a.view.JobEnded(job)
	return exitCode(job.Result.ExitCode)
}
