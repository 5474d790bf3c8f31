package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) jobCommands() []*cobra.Command {
	return []*cobra.Command{a.psCommand(), a.logsCommand(), a.attachCommand(), a.killCommand()}
}

func (a *app) psCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "ps NAME",
		Short:             "List a sandbox's jobs and services",
		Example:           "  sbx ps box",
		SuggestFor:        []string{"jobs"},
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, _ []string) error {
			all, err := box.Processes(ctx)
			if err == nil {
				a.view.Processes(all)
			}
			return err
		}),
	}
}

func (a *app) logsCommand() *cobra.Command {
	var req sdk.ReadJobRequest
	cmd := &cobra.Command{
		Use:   "logs NAME ID",
		Short: "Show what a job or a service wrote",
		Long: `Show what a job wrote, its stdout on stdout and its stderr on stderr.

Offsets count the bytes of both. Where old output was dropped, a notice says so.
Ctrl-C leaves the job running, and says which offset goes on from there.

With a service's name for ID, it shows what that wrote since it was last
started, with both streams on stdout.`,
		Example: `  sbx logs box k3x7q2ma -F
  sbx logs box k3x7q2ma --offset 4096 --json
  sbx logs box db -F`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeJob,
	}
	cmd.RunE = a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, args []string) error {
		req.ID = args[0]
		service := box.ServiceIndex(req.ID)
		switch {
		case req.Offset < 0:
			return usageError(cmd, "--offset is negative", "Give the number of bytes to skip.")
		case service < 0:
			return a.showJob(ctx, box, req)
		default:
			return a.showService(ctx, box, req)
		}
	})
	cmd.Flags().BoolVarP(&req.Follow, "follow", "F", false, "go on until the job or the service ends")
	cmd.Flags().Int64Var(&req.Offset, "offset", 0, "skip the first `BYTES` of the output")
	return cmd
}

func (a *app) showJob(ctx context.Context, box *sandbox.Sandbox, req sdk.ReadJobRequest) error {
	a.signals.setIdle(true)
	show, restore := a.view.JobOutput, func() {}
	if !a.view.JSON && a.view.Out.IsTerminal() {
		// A failure shows in the next call.
		if job, _ := box.ReadJob(ctx, sdk.ReadJobRequest{ID: req.ID}); job.Terminal {
			out := a.view.JobScreen(false)
			show, restore = out.Show, out.Restore
		}
	}
	next := req.Offset
	req.Output = func(piece sdk.JobOutput) error {
		next = piece.End()
		return show(piece)
	}
	job, err := box.ReadJob(ctx, req)
	if restore(); err != nil {
		return leftRunning(ctx, err, fmt.Sprintf(" --offset %d goes on from here.", next))
	}
	a.view.EndOfJobOutput(job, next)
	return nil
}

// leftRunning explains an interrupt of a command that only watches a job.
func leftRunning(ctx context.Context, err error, advice string) error {
	if ctx.Err() == nil {
		return err
	}
	return diag.Errorf(sdk.CodeCanceled, "Interrupted", "The job is left alone.%s", advice)
}

func (a *app) killCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "kill NAME ID",
		Short: "Signal a job, or stop a service",
		Long: `Send a signal to a job's process group. KILL goes to all that the job started,
and returns once that is dead.

With a service's name for ID, it does what "sbx service stop" does.`,
		Example: `  sbx kill box k3x7q2ma
  sbx kill box k3x7q2ma --signal KILL`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeJob,
	}
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		signal, ok := parseSignal(name)
		if !ok && cmd.Flags().Changed("signal") {
			return usageError(cmd, fmt.Sprintf("Unknown signal %q", name), "Use one of "+strings.Join(signalNames(), ", ")+".")
		}
		box, err := sandbox.OpenToInspect(ctx, p, args[0])
		if err != nil {
			return err
		}
		running := true
		switch id := args[1]; {
		case box.ServiceIndex(id) < 0:
			running, err = box.SignalJob(ctx, id, signal)
		case ok && signal != sdk.SignalTerminate:
			return usageError(cmd, id+" is a service", "It is stopped with TERM and then KILL, so leave out --signal.")
		default:
			err = sandbox.StopService(ctx, p, args[0], id)
		}
		if err != nil {
			return err
		}
		if !running {
			a.view.Notice("Job " + args[1] + " is no longer running.")
		}
		a.view.Done()
		return nil
	})
	cmd.Flags().StringVarP(&name, "signal", "s", "", "send this `SIGNAL`: "+strings.Join(signalNames(), ", ")+" (default: TERM, or HUP to a job with a terminal)")
	return cmd
}

func signalNames() (names []string) {
	for _, signal := range sdk.Signals() {
		names = append(names, string(signal))
	}
	return names
}

// parseSignal takes TERM, SIGTERM, term or 15.
func parseSignal(text string) (sdk.Signal, bool) {
	if number, err := strconv.Atoi(text); err == nil {
		text = unix.SignalName(syscall.Signal(number))
	}
	signal := sdk.Signal(strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	return signal, slices.Contains(sdk.Signals(), signal)
}
