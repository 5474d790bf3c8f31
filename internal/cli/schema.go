package cli

import (
	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/config"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print a JSON Schema of the language",
		Long: `Print a JSON Schema of *.sbx.json files, with the settings of the installed plugins.

It reads no configuration, and contacts no backend.`,
		Example: "  sbx schema > sbx.schema.json",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			core, err := a.engine()
			if err != nil {
				return err
			}
			schema, warnings := config.JSONSchema(cmd.Context(), core.Catalog())
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			a.view.Schema(schema, warnings)
			return nil
		},
	}
}
