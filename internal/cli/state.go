package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/relocate"
)

func (a *app) stateCommand() *cobra.Command {
	pull := &cobra.Command{
		Use:     "pull",
		Short:   "Print this instance's records as JSON",
		Example: "  sbx state pull > records.json",
		Args:    takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			noticeMove(ctx, p)
			records, err := p.Records(ctx)
			if err != nil {
				return err
			}
			a.view.Records(records)
			return nil
		}),
	}
	rm := &cobra.Command{
		Use:               "rm NAME",
		Short:             "Forget a sandbox without destroying it",
		Example:           "  sbx state rm web",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeFirst(recordedNames),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
			records, err := p.Forget(ctx, args[0])
			if err != nil {
				return err
			}
			a.view.Forgotten(records)
			return nil
		}),
	}
	move := &cobra.Command{
		Use:   "relocate OLD NEW",
		Short: "Give the sandboxes of a folder that was moved to its new path",
		Long: `Give the sandboxes of a folder that was moved or renamed to its new path: those
of every instance of every project in it, with their snapshots and outputs.

A sandbox that mounts the folder, or has a path setting that leads into it, is
restarted. It refuses if the configuration is still at the old path.`,
		Example:     "  sbx state relocate ~/shop ~/src/shop",
		SuggestFor:  []string{"mv", "move"},
		Annotations: map[string]string{stateless: ""},
		Args:        takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(args, "") {
				return usageError(cmd, "A folder's name is empty", "Give the old path, and then the new one.")
			}
			p, err := a.project(cmd.Context())
			if err != nil {
				return err
			}
			moved, err := relocate.Folder(cmd.Context(), p, args[0], args[1])
			if err == nil {
				a.view.Relocated(moved)
			}
			return err
		},
	}
	return family(&cobra.Command{Use: "state", Short: "Read and edit sbx's records", Example: pull.Example}, pull, rm, move)
}
