package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "doctor",
		Annotations: map[string]string{stateless: ""},
		Short:       "Show what each backend can do here, and the fix for what it cannot",
		Long: `Show what each backend can do here, and the fix for what it cannot.

It also names what the backends hold that state has no record of, as after
$SBX_HOME was deleted, with the command that removes it. It removes nothing.

It fails only if state, the default backend or a backend in use is unusable.`,
		Example: "  sbx doctor",
		Args:    takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			checkup := doctor.Examine(ctx, p)
			a.view.Doctor(checkup)
			if checkup.Problems.HasErrors() {
				return exitCode(exitFailure)
			}
			return nil
		}),
	}
}
