package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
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
		RunE:              a.startingService(sandbox.StartService),
	}
	restart := &cobra.Command{
		Use:   "restart NAME SERVICE",
		Short: "Stop a service and start it again, with its data",
		Long: `Stop a service if it is running, start it again with its data, and wait until it
is ready. Other services run on.`,
		Example:           "  sbx service restart box api",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE:              a.startingService(sandbox.RestartService),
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
	return family(&cobra.Command{Use: "service", Short: "Start, stop and restart a sandbox's services", Example: start.Example}, start, stop, restart)
}

func (a *app) startingService(start func(context.Context, *project.Project, string, string) (sandbox.StartedService, error)) func(*cobra.Command, []string) error {
	return a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		started, err := start(ctx, p, args[0], args[1])
		if err == nil {
			a.view.Service(started)
		}
		return err
	})
}

// showService prints a service's journal, or the end of its output where the backend keeps no more.
func (a *app) showService(ctx context.Context, box *sandbox.Sandbox, req sdk.ReadJobRequest) error {
	services, err := box.Services(ctx)
	if err != nil {
		return err
	}
	service, whole := services[box.ServiceIndex(req.ID)], !req.Follow && req.Offset == 0
	if !service.Started {
		a.view.ServiceOutput(service)
		return nil
	}
	a.signals.setIdle(true)
	var text strings.Builder
	next := req.Offset
	req.Output = func(piece sdk.JobOutput) error {
		if next = piece.End(); whole && a.view.JSON {
			text.Write(piece.Data)
			return nil
		}
		return a.view.JobOutput(piece)
	}
	switch job, err := box.ReadService(ctx, req); {
	case whole && sdk.CodeOf(err) == sdk.CodeUnsupported:
		a.view.ServiceOutput(service)
	case ctx.Err() != nil:
		return diag.Errorf(sdk.CodeCanceled, "Interrupted", "The service is left alone. --offset %d goes on from here.", next)
	case err != nil:
		return err
	case whole && a.view.JSON:
		service.Output = text.String()
		a.view.ServiceOutput(service)
	default:
		a.view.EndOfJobOutput(job, next)
	}
	return nil
}
