package cli

import (
	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
)

func (a *app) gcCommand() *cobra.Command {
	options := gc.Options{Grace: gc.DefaultGrace}
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Remove what has expired or was left behind, in every project",
		Long: `Remove what has expired or was left behind, in every project: expired
sandboxes, those of runs that died, those that have this state's label but no
record, and what no sandbox uses any more. A live sandbox is never removed,
and the work in the others is saved first.`,
		Example:     "  sbx gc --dry-run",
		SuggestFor:  []string{"prune", "clean"},
		Annotations: map[string]string{stateless: ""},
		Args:        takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := a.observedProject(cmd.Context(), func(e engine.Event) {
				if e.Type == engine.EventNotice {
					a.view.Event(e)
				}
			})
			if err != nil {
				return err
			}
			result, err := gc.Collect(cmd.Context(), p, options)
			a.view.Garbage(result, options.DryRun, a.explain(err))
			if err != nil {
				return exitCode(exitFailure)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "only list what would be removed")
	cmd.Flags().Var(durationFlag{&options.Grace}, "grace", "spare what has no record but is younger than this")
	cmd.Flags().StringVar(&options.Owner, "owner", "", "remove instead all that doctor lists under this `LABEL`, even if it is running or young")
	a.addDiscard(cmd)
	return cmd
}
