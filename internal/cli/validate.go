package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
)

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "validate",
		Annotations: map[string]string{stateless: ""},
		Short:       "Check the configuration, contacting no backend",
		Long:        `Check the configuration against the plugins' schemas, contacting no backend.`,
		Example:     "  sbx validate -f ci.hcl",
		Args:        takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			problems := p.Validate(ctx)
			if problems.HasErrors() {
				return problems
			}
			a.view.Valid(problems)
			return nil
		}),
	}
}
