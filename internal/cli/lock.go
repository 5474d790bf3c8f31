package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/install"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
)

func (a *app) lockCommand() *cobra.Command {
	var upgrade bool
	cmd := &cobra.Command{
		Use:         "lock",
		Annotations: map[string]string{stateless: ""},
		Short:       "Pin the git modules and the plugins, in sbx.lock.hcl",
		Long: `Pin each git module's commit, and each plugin's version and digests, in sbx.lock.hcl.

A pin that still fits the configuration is kept. It installs no plugin:
sbx plugin install does.`,
		Example: "  sbx lock\n  sbx lock --upgrade",
		Args:    takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
			plan, err := install.NewPlan(ctx, p, upgrade)
			if err == nil {
				err = plan.WriteLock(ctx)
			}
			if err == nil {
				a.view.Locked(plan)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&upgrade, "upgrade", false, "take the newest commits and versions that the configuration allows")
	return cmd
}
