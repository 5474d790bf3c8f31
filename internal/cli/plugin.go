package cli

import "github.com/spf13/cobra"

func (a *app) pluginCommand() *cobra.Command {
	ls := &cobra.Command{
		Use:        "ls",
		Short:      "List the installed plugins and their capabilities",
		Example:    "  sbx plugin ls",
		SuggestFor: []string{"list"},
		Args:       takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			core, err := a.engine()
			if err != nil {
				return err
			}
			a.view.Plugins(core.ProbePlugins(cmd.Context()))
			return nil
		},
	}
	return family(&cobra.Command{Use: "plugin", Short: "Work with backend plugins", Example: ls.Example}, ls, a.pluginInstallCommand(), a.pluginUninstallCommand(), a.pluginNewCommand(), a.pluginTestCommand())
}
