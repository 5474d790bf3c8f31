package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) serviceCommand() *cobra.Command {
	start := &cobra.Command{
		Use:   "start NAME SERVICE",
		Short: "Start a service, wait until it is ready, and say how to connect",
		Long: `Start a service unless it is running, wait until it is ready, and say how to
connect.`,
		Example:           "  sbx service start box db",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			started, err := sandbox.StartService(ctx, p, args[0], args[1])
			if err == nil {
				a.view.Service(started)
			}
			return err
		}),
	}
	stop := &cobra.Command{
		Use:               "stop NAME SERVICE",
		Short:             "Stop a service, and keep its data",
		Example:           "  sbx service stop box db",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			if err := sandbox.StopService(ctx, p, args[0], args[1]); err != nil {
				return err
			}
			a.view.Done()
			return nil
		}),
	}
	return family(&cobra.Command{Use: "service", Short: "Start and stop a sandbox's services", Example: start.Example}, start, stop)
}
