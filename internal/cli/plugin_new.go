package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/scaffold"
)

func (a *app) pluginNewCommand() *cobra.Command {
	var modulePath, checkout string
	cmd := &cobra.Command{
		Use:         "new NAME",
		Annotations: map[string]string{stateless: ""},
		Short:       "Write a Go module with a working plugin, in sbx-plugin-NAME",
		Example:     "  sbx plugin new my-cloud\n  sbx plugin new my-cloud --module example.com/acme/sbx-plugin-my-cloud --sdk ~/src/sbx",
		SuggestFor:  []string{"create", "init"},
		Args:        takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.Builtins[args[0]] != nil {
				return usageError(cmd, fmt.Sprintf("The plugin %q is built in", args[0]), "sbx would never start another of that name, so choose a different one.")
			}
			module, err := scaffold.Write(cmd.Context(), args[0], modulePath, checkout)
			if err != nil {
				return err
			}
			a.view.Scaffolded(module)
			return nil
		},
	}
	cmd.Flags().StringVar(&checkout, "sdk", "", "build against the checkout of sbx at `PATH` (default: the current one, or the one that sbx was built from)")
	cmd.Flags().StringVar(&modulePath, "module", "", "the `PATH` of the Go module, by which others install it (default example.com/sbx-plugin-NAME)")
	return cmd
}
