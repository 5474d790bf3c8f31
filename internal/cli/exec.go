package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
)

func (a *app) execCommand() *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use:   "exec [NAME] (-- ARGV... | -c LINE)",
		Short: "Run a command in an existing sandbox",
		Long: `Run a command in an existing sandbox, passing on stdin and signals.

The exit code is the command's own; 124 after a timeout; 125 if sbx or the
sandbox failed. exec syncs the workspace only with --sync.

NAME can be left out before -- or -c if the project has only one sandbox.`,
		Example: `  sbx exec box -- go test ./...
  sbx exec --sync -- make test
  sbx exec shard.2 --timeout 90s -e CI=1 -c 'make test | tail'
  sbx exec box --service db -- psql
  sbx exec box --detach -- ./train.sh`,
		Annotations:       map[string]string{runsCommand: ""},
		Args:              takesNameOrCommand,
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, argv := flags.splitName(cmd, args)
			if err := flags.resolve(cmd, argv); err != nil {
				return err
			}
			if flags.command.IsZero() {
				return usageError(cmd, "No command was given", "Write `sbx exec NAME -- ARGV...` or `sbx exec NAME -c LINE`, or use `sbx shell NAME`.")
			}
			return a.exec(cmd.Context(), name, &flags)
		},
	}
	flags.addAll(cmd)
	flags.addService(cmd)
	flags.addSync(cmd)
	a.addEnsure(cmd.Flags())
	return cmd
}

func (a *app) shellCommand() *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use:   "shell NAME",
		Short: "Open an interactive shell in a sandbox",
		Long: `Open the sandbox's $SHELL, or sh. If stdin is not a terminal, the shell reads it
as a script.`,
		Example:           "  sbx shell box",
		SuggestFor:        []string{"ssh", "sh"},
		Annotations:       map[string]string{runsCommand: ""},
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags.terminal = flags.detach || stdinIsTerminal() && !a.view.JSON
			flags.command.Shell = true
			if err := flags.resolve(cmd, nil); err != nil {
				return err
			}
			return a.exec(cmd.Context(), args[0], &flags)
		},
	}
	flags.addPlace(cmd)
	flags.addService(cmd)
	flags.addSync(cmd)
	cmd.Flags().BoolVar(&flags.detach, "detach", false, "leave the shell running on a terminal, and print its id for attach")
	a.addEnsure(cmd.Flags())
	return cmd
}

func (a *app) exec(ctx context.Context, name string, flags *commandFlags) error {
	p, err := a.project(ctx)
	if err != nil {
		return err
	}
	if flags.unnamed {
		if name, err = p.Only(ctx); err != nil {
			return err
		}
	}
	box, err := a.open(ctx, p, name)
	if err == nil && flags.sync {
		a.view.BeginProgress(runProgressDelay)
		box, err = run.Sync(ctx, box)
		a.view.EndProgress()
	}
	if err == nil && flags.service != "" {
		flags.command, err = box.InService(ctx, flags.service, flags.command)
	}
	if err != nil {
		return err
	}
	attached := &attachment{app: a, flags: flags, interruptible: ctx}
	defer attached.raw.leave() // after a panic too
	outcome, err := attached.execute(ctx, box, flags.command, 1)
	attached.release()
	if err != nil {
		return err
	}
	a.view.Outcome(outcome)
	a.explainQuotedLine(flags.command, outcome.Code)
	return exitCode(outcome.Code)
}

// explainQuotedLine gives a hint when a whole line was taken for a program's name.
func (a *app) explainQuotedLine(command sandbox.Command, exitCode int) {
	const notFound = 127
	if exitCode == notFound && !a.view.JSON && len(command.Argv) == 1 && strings.Contains(command.Argv[0], " ") {
		a.view.Notice("sbx: all of that was taken as a program's name; put -c before it to run it as a line of shell")
	}
}
