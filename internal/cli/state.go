package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine"
)

func (a *app) stateCommand() *cobra.Command {
	pull := &cobra.Command{
		Use:     "pull",
		Short:   "Print this instance's records as JSON",
		Example: "  sbx state pull > records.json",
		Args:    takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, project *engine.Project, _ []string) error {
			records, err := project.Records(ctx)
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
		RunE: a.inProject(func(ctx context.Context, project *engine.Project, args []string) error {
			records, err := project.Forget(ctx, args[0])
			if err != nil {
				return err
			}
			a.view.Forgotten(records)
			return nil
		}),
	}
	return family(&cobra.Command{Use: "state", Short: "Read and edit sbx's records", Example: pull.Example}, pull, rm)
}
