package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

func (a *app) changeCommands() []*cobra.Command {
	return []*cobra.Command{a.diffCommand(), a.pullCommand(), a.watchCommand()}
}

func (a *app) diffCommand() *cobra.Command {
	var stat, nameStatus bool
	cmd := &cobra.Command{
		Use:   "diff NAME",
		Short: "Show what a sandbox changed in its workspace, as a patch",
		Long: `Show what a sandbox changed since sbx last copied in, or pulled, as a patch for
git apply. Paths start at the top of the source's repository. Excluded and
ignored files, caches and .git are left out.`,
		Example: `  sbx diff agent --stat
  sbx diff agent > work.patch`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
	}
	cmd.RunE = a.inProject(func(ctx context.Context, project *engine.Project, args []string) error {
		form := view.DiffPatch
		switch {
		case stat && nameStatus:
			return usageError(cmd, "Two forms were asked for", "Use either --stat or --name-status.")
		case stat:
			form = view.DiffStat
		case nameStatus:
			form = view.DiffNames
		}
		sandbox, err := project.Open(ctx, args[0])
		if err != nil {
			return err
		}
		var whole bool
		err = sandbox.Diff(ctx, func(work *workspace.Work, warnings diag.List) (err error) {
			whole, err = a.view.Diff(ctx, work, form, warnings)
			return err
		})
		if err == nil && !whole {
			return exitCode(exitFailure)
		}
		return err
	})
	cmd.Flags().BoolVar(&stat, "stat", false, "count the changed lines of each file instead")
	cmd.Flags().BoolVar(&nameStatus, "name-status", false, "list the files instead, as added, modified, deleted or renamed")
	return cmd
}

func (a *app) pullCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "pull NAME",
		Short: "Apply a sandbox's changes to its source folder",
		Long: `Apply what sbx diff shows to the source folder, merging it with edits that were
made there. If anything conflicts, nothing is changed.`,
		Example: `  sbx pull agent --dry-run
  sbx pull agent`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, project *engine.Project, args []string) error {
			result, err := project.Pull(ctx, args[0], dryRun)
			if err == nil {
				a.view.Pulled(result, dryRun)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be pulled, and change nothing")
	return cmd
}

func (a *app) watchCommand() *cobra.Command {
	var patches bool
	cmd := &cobra.Command{
		Use:   "watch NAME",
		Short: "Report files as a sandbox creates, changes and deletes them",
		Long: `Report files as a sandbox creates, changes and deletes them in its workspace,
until it ends or you interrupt. It leaves out what sbx diff does.`,
		Example: `  sbx watch agent --diff
  sbx watch agent --json`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inSandbox(func(ctx context.Context, sandbox *engine.Sandbox, _ []string) error {
			a.signals.setIdle(true)
			err := sandbox.Watch(ctx, a.view.Watch(sandbox.Record().Address, patches))
			if ctx.Err() != nil || a.view.Out.Failure() != nil {
				return nil // lost output has its own exit code
			}
			a.view.WatchEnded(a.explain(err))
			return exitCode(exitFailure)
		}),
	}
	cmd.Flags().BoolVar(&patches, "diff", false, "add the patch of each change")
	return cmd
}
