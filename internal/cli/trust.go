package cli

import "github.com/spf13/cobra"

func (a *app) trustCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "trust FILE",
		Short: "Confirm a configuration file that appeared in a mounted workspace",
		Long: `Confirm a configuration file that appeared in a mounted workspace.

A sandbox can write to a folder that is mounted into it, so sbx does not obey a
new sbx.hcl, *.sbx.hcl or *.sbx.json there until you have read and confirmed it.`,
		Example: "  sbx trust extra.sbx.hcl",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			core, err := a.engine()
			if err != nil {
				return err
			}
			changed, err := core.Trust(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if changed {
				a.view.Notice(args[0] + " is now trusted.")
			} else {
				a.view.Notice(args[0] + " was already trusted.")
			}
			a.view.Done()
			return nil
		},
	}
}
