package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

func (a *app) changeCommands() []*cobra.Command {
	return []*cobra.Command{a.diffCommand(), a.pullCommand(), a.watchCommand(), a.recoverCommand()}
}

func (a *app) diffCommand() *cobra.Command {
	return a.diffing(&cobra.Command{
		Use:   "diff NAME [PATH...]",
		Short: "Show what a sandbox changed in its workspace, as a patch",
		Long: `Show what a sandbox changed since sbx last copied in, or pulled, as a patch for
git apply. Its paths start at the top of the source's repository. Excluded and
ignored files, caches and .git are left out. The sandbox may have stopped or expired.

Each PATH is a file or folder of the workspace, to which the patch is limited.`,
		Example: `  sbx diff agent --stat
  sbx diff agent src go.mod
  sbx diff agent > work.patch`,
		ValidArgsFunction: a.completeFirst(recordedNames),
	}, func(ctx context.Context, p *project.Project, name string, paths []string, show work.DiffFunc) error {
		box, err := sandbox.OpenToRead(ctx, p, name)
		if err != nil {
			return err
		}
		return work.Diff(ctx, box, paths, show)
	})
}

// diffing adds the flags and the action of a command whose arguments say whose changes to show, and which.
func (a *app) diffing(cmd *cobra.Command, diff func(ctx context.Context, p *project.Project, of string, paths []string, show work.DiffFunc) error) *cobra.Command {
	var stat, nameStatus bool
	cmd.Args = takes(1, many)
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		form := view.DiffPatch
		switch {
		case stat && nameStatus:
			return usageError(cmd, "Two forms were asked for", "Use either --stat or --name-status.")
		case stat:
			form = view.DiffStat
		case nameStatus:
			form = view.DiffNames
		}
		var complete bool
		err := diff(ctx, p, args[0], args[1:], func(files *changes.Work, warnings diag.List) (err error) {
			complete, err = a.view.Diff(ctx, files, form, warnings)
			return err
		})
		if err == nil && !complete {
			return exitCode(exitFailure)
		}
		return err
	})
	cmd.Flags().BoolVar(&stat, "stat", false, "count the changed lines of each file instead")
	cmd.Flags().BoolVar(&nameStatus, "name-status", false, "list the files instead, as added, modified, deleted or renamed")
	return cmd
}

func (a *app) pullCommand() *cobra.Command {
	return a.pulling(&cobra.Command{
		Use:   "pull NAME [PATH...]",
		Short: "Apply a sandbox's changes to its source folder, or make a branch of them",
		Long: `Apply what sbx diff shows to the source folder, merging it with edits that were
made there. If anything conflicts, nothing is changed.

With --branch, the folder's files stay as they are. Its repository gets a new branch
with the sandbox's commits, and what is uncommitted as a last one.`,
		Example: `  sbx pull agent --dry-run
  sbx pull agent docs
  sbx pull agent --branch agent-work`,
		ValidArgsFunction: a.completeFirst(recordedNames),
	}, work.Pull)
}

// pulling adds the flags and the action of a command whose arguments say whose changes to bring back, and which.
func (a *app) pulling(cmd *cobra.Command, pull func(ctx context.Context, p *project.Project, of string, options work.PullOptions) (work.PullResult, error)) *cobra.Command {
	var options work.PullOptions
	cmd.Args = takes(1, many)
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		if options.Paths = args[1:]; options.Branch != "" && len(options.Paths) > 0 {
			return usageError(cmd, "--branch cannot be used with paths", "A branch has whole commits. Leave out one or the other.")
		}
		if options.Unfiltered && options.Branch == "" {
			return usageError(cmd, "--unfiltered needs --branch", "Only commits can bypass a filter. Name a branch, or leave it out.")
		}
		result, err := pull(ctx, p, args[0], options)
		if err == nil || len(result.Branches) > 0 {
			a.view.Pulled(result, options.DryRun)
		}
		return err
	})
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "say what would be pulled, and change nothing")
	cmd.Flags().StringVar(&options.Branch, "branch", "", "make a new `BRANCH` in the source's repository instead")
	cmd.Flags().BoolVar(&options.Unfiltered, "unfiltered", false, "with --branch, also take commits that bypass your git filters, such as git-crypt")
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
		RunE: a.inSandbox(func(ctx context.Context, box *sandbox.Sandbox, _ []string) error {
			a.signals.setIdle(true)
			err := work.Watch(ctx, box, a.view.Watch(box.Record.Address, patches))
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
