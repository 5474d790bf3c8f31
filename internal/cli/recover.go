package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
)

func (a *app) recoverCommand() *cobra.Command {
	commands := []*cobra.Command{a.recoverLsCommand(), a.recoverDiffCommand(), a.recoverPullCommand(), a.recoverRmCommand()}
	for _, cmd := range commands {
		cmd.Annotations = map[string]string{stateless: ""}
	}
	return family(&cobra.Command{
		Use:   "recover",
		Short: "Bring back work that sbx saved before removing it",
		Long: `Bring back work that sbx saved before it destroyed, replaced or synced a sandbox.
It is kept for 7 days, and needs no sandbox, configuration or backend.`,
		Example:    "  sbx recover ls\n  sbx recover pull k3v7qw2mzp",
		SuggestFor: []string{"undo", "saved"},
	}, commands...)
}

// addDiscard lets a command that removes sandboxes or syncs them skip saving their work.
func (a *app) addDiscard(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.flags.discard, "discard", false, "do not save the work that this removes or overwrites")
}

func (a *app) recoverLsCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:        "ls",
		Short:      "List the project's saved work, of all instances",
		Example:    "  sbx recover ls --all",
		SuggestFor: []string{"list"},
		Args:       takes(0, 0),
		RunE: a.inProject(func(_ context.Context, p *project.Project, _ []string) error {
			entries, others, err := work.ListSaved(p, all)
			if err == nil {
				a.view.SavedWork(entries, others)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "list that of every project")
	return cmd
}

func (a *app) recoverDiffCommand() *cobra.Command {
	return a.diffing(&cobra.Command{
		Use:               "diff ID [PATH...]",
		Short:             "Show saved work as a patch",
		Example:           "  sbx recover diff k3v7qw2mzp --stat",
		ValidArgsFunction: a.completeFirst(savedIDs),
	}, work.DiffSaved)
}

func (a *app) recoverPullCommand() *cobra.Command {
	var to string
	cmd := a.pulling(&cobra.Command{
		Use:   "pull ID [PATH...]",
		Short: "Apply saved work to its source folder, or make branches of it",
		Long: `Apply saved work to its source folder, as sbx pull does. With --branch, each other
branch or stash that was saved becomes a branch too. The work stays saved.`,
		Example: `  sbx recover pull k3v7qw2mzp
  sbx recover pull k3v7qw2mzp --branch agent-work
  sbx recover pull k3v7qw2mzp --to ../rescued`,
		ValidArgsFunction: a.completeFirst(savedIDs),
	}, func(ctx context.Context, p *project.Project, id string, options work.PullOptions) (work.PullResult, error) {
		return work.PullSaved(ctx, p, id, to, options)
	})
	cmd.Flags().StringVar(&to, "to", "", "pull into `DIR` instead; a new or empty one gets whole files")
	return cmd
}

func (a *app) recoverRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm ID...",
		Short:             "Remove saved work",
		Example:           "  sbx recover rm k3v7qw2mzp",
		SuggestFor:        []string{"remove", "delete"},
		Args:              takes(1, many),
		ValidArgsFunction: a.complete(savedIDs),
		RunE: a.inProject(func(_ context.Context, p *project.Project, ids []string) error {
			err := work.RemoveSaved(p, ids)
			if err == nil {
				a.view.Done()
			}
			return err
		}),
	}
}

func savedIDs(_ context.Context, p *project.Project) (ids []string) {
	entries, _, _ := work.ListSaved(p, false)
	for _, entry := range entries {
		ids = append(ids, entry.ID)
	}
	return ids
}
