package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func (a *app) snapshotCommands() []*cobra.Command {
	parent := &cobra.Command{
		Use:   "snapshot",
		Short: "Save a sandbox's files, and go back to them",
		Example: `  sbx snapshot create box before-upgrade
  sbx snapshot restore box before-upgrade`,
	}
	return []*cobra.Command{
		family(parent, a.snapshotCreateCommand(), a.snapshotLsCommand(), a.snapshotRestoreCommand(), a.snapshotRmCommand()),
		a.forkCommand(),
	}
}

func (a *app) snapshotCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "create NAME [SNAPSHOT]",
		Short: "Save a running sandbox, and print the snapshot's name or id",
		Long: `Save a running sandbox's files, less its caches and its services' data.
A snapshot with a name is kept until it is removed. One with none is left to gc
once its sandbox is gone.`,
		Example:           "  sbx snapshot create box before-upgrade",
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			taken, err := snapshot.Create(ctx, p, args[0], append(args, "")[1])
			if err == nil {
				a.view.Snapshot(taken)
			}
			return err
		}),
	}
}

func (a *app) snapshotLsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "ls [NAME]",
		Short:             "List the project's snapshots and cached setups",
		Example:           "  sbx snapshot ls box",
		SuggestFor:        []string{"list"},
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeFirst(declaredNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			noticeMove(ctx, p)
			snapshots, err := snapshot.List(ctx, p, append(args, "")[0])
			if err == nil {
				a.view.Snapshots(snapshots)
			}
			return err
		}),
	}
}

func (a *app) snapshotRestoreCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "restore NAME SNAPSHOT",
		Short: "Replace a sandbox by one with a snapshot's files",
		Long: `Replace a sandbox by one with a snapshot's files. Its work is saved first, and it
goes only once the new one is ready. That has today's policy, variables, secrets
and services.`,
		Example:           "  sbx snapshot restore box before-upgrade",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeFirst(declaredNames),
		RunE: a.copying(func(ctx context.Context, p *project.Project, args []string) (model.Record, error) {
			return run.Restore(ctx, p, args[0], args[1], force)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "go on even if that interrupts another run")
	a.addDiscard(cmd)
	return cmd
}

func (a *app) snapshotRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm SNAPSHOT...",
		Short:             "Remove snapshots, by name or id",
		Example:           "  sbx snapshot rm before-upgrade",
		SuggestFor:        []string{"remove", "delete"},
		Args:              takes(1, many),
		ValidArgsFunction: a.complete(snapshotLabels),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			if err := snapshot.RemoveByLabel(ctx, p, args); err != nil {
				return err
			}
			a.view.Done()
			return nil
		}),
	}
}

func snapshotLabels(ctx context.Context, p *project.Project) (labels []string) {
	snapshots, _ := snapshot.List(ctx, p, "")
	for _, s := range snapshots {
		labels = append(labels, s.Label())
	}
	return labels
}

func (a *app) forkCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "fork NAME --to INSTANCE",
		Short: "Copy a running sandbox into another instance",
		Long: `Copy a running sandbox into another instance. The copy has its files, and none
of its processes, caches or services' data. What it depends on is made afresh.`,
		Example: `  sbx fork box --to idea
  sbx exec box --instance idea -- make test`,
		SuggestFor:        []string{"clone", "branch"},
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if to == "" {
				return usageError(cmd, "Missing --to", "Name the instance for the copy, as in --to idea.")
			}
			return nil
		},
		RunE: a.copying(func(ctx context.Context, p *project.Project, args []string) (model.Record, error) {
			return run.Fork(ctx, p, args[0], to)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "", "the `INSTANCE` that gets the copy")
	return cmd
}

// copying makes the RunE of a command that makes one sandbox from a snapshot.
func (a *app) copying(create func(context.Context, *project.Project, []string) (model.Record, error)) func(*cobra.Command, []string) error {
	return a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		a.view.BeginProgress(runProgressDelay)
		record, err := create(ctx, p, args)
		a.view.EndProgress()
		if err == nil {
			a.view.Copy(record)
		}
		return err
	})
}
