package cli

import (
	"context"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

// runProgressDelay is how long a run may take to start and still say nothing.
const runProgressDelay = 2 * time.Second

func (a *app) runCommand() *cobra.Command {
	var (
		flags   commandFlags
		options run.Options
	)
	cmd := &cobra.Command{
		Use:   "run [NAME] [-- ARGV... | -c LINE]",
		Short: "Create a sandbox, run a command in it, and clean up",
		Long: `Make sure of a sandbox and what it depends on, run a command, and clean up.
The sandbox is private to the run, unless its lifecycle has reuse = "instance".

With no command, the sandbox's own is run. A block with count or for_each runs
in every member at once. The exit code is as for exec: with several members,
the first that is not zero.

NAME can be left out before -- or -c if only one sandbox is declared.`,
		Example: `  sbx run test
  sbx run -- make lint
  sbx run shard --parallelism 4
  sbx run py.3.12 --keep -- pytest -x
  sbx run box --pull -- gofmt -w .
  sbx run shard --copy-out 'reports/*.xml:out'`,
		Annotations:       map[string]string{runsCommand: ""},
		Args:              takesNameOrCommand,
		ValidArgsFunction: a.completeFirst(declaredNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.KeepFailed = options.Keep // not the --keep that --detach implies
			options.Name, args = flags.splitName(cmd, args)
			if err := flags.resolve(cmd, args); err != nil {
				return err
			}
			if cmd.Flags().Changed("parallelism") {
				if err := checkParallelism(cmd, options.Parallelism, flags.detach); err != nil {
					return err
				}
			}
			return a.run(cmd.Context(), options, &flags)
		},
	}
	flags.addAll(cmd)
	cmd.Flags().BoolVar(&options.Keep, "keep", false, "keep the sandbox afterwards, even if its creation fails")
	cmd.Flags().IntVar(&options.Parallelism, "parallelism", 0, "create up to `N` sandboxes at once, and run the command in as many (default: create 10, run in all)")
	cmd.Flags().BoolVar(&options.Pull, "pull", false, "bring the changes back to the source folder, and keep the sandbox if that fails")
	cmd.Flags().BoolVar(&options.Force, "force", false, "apply pending changes even if that loses work in the sandbox or interrupts another run")
	cmd.Flags().Func("copy-out", "fetch `PATH:DEST` before cleaning up; PATH may be a glob (repeatable)", func(text string) error {
		artifact, err := sandbox.ParseArtifact(text)
		options.Artifacts = append(options.Artifacts, artifact)
		return err
	})
	a.addDiscard(cmd)
	return cmd
}

func checkParallelism(cmd *cobra.Command, n int, detach bool) error {
	switch {
	case n < 1:
		return usageError(cmd, "--parallelism must be at least 1", "")
	case detach:
		return usageError(cmd, "--parallelism cannot go with --detach", "sbx does not stay to start the members that have to wait.")
	default:
		return nil
	}
}

func (a *app) run(ctx context.Context, options run.Options, flags *commandFlags) error {
	attached := &attachment{app: a, flags: flags, interruptible: ctx}
	defer attached.raw.leave() // after a panic too
	p, err := a.observedProject(ctx, func(e engine.Event) {
		attached.raw.leave() // an event after the start means that the command is over
		a.view.Event(e)
	})
	if err != nil {
		return err
	}
	if flags.unnamed {
		if options.Name, err = p.OnlyDeclared(ctx); err != nil {
			return err
		}
	}
	outcomes := map[string]view.Outcome{} // by id
	var mu sync.Mutex
	options.Command, options.Detached = flags.command, flags.detach
	options.Execute = func(ctx context.Context, box *sandbox.Sandbox, command sandbox.Command, members int) (int, error) {
		if options.Parallelism > 0 && a.signals.signaled() {
			return 0, run.ErrNotStarted
		}
		outcome, err := attached.execute(ctx, box, command, members)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			outcomes[box.Record.ID] = outcome
		}
		return outcome.Code, err
	}

	a.view.BeginProgress(runProgressDelay)
	members, err := run.Run(ctx, p, options)
	attached.release()
	if len(members) == 0 {
		return err
	}
	a.view.RunResult(members, outcomes, a.explain(err))
	for _, member := range members {
		if member.Err != nil {
			return exitCode(a.failureCode(member.Err))
		}
		if member.ExitCode != 0 {
			a.explainQuotedLine(flags.command, member.ExitCode)
			return exitCode(member.ExitCode)
		}
	}
	if err != nil {
		return exitCode(a.signals.failureCode())
	}
	return nil
}
