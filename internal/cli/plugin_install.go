package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/engine/install"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
)

func (a *app) pluginInstallCommand() *cobra.Command {
	var autoApprove bool
	cmd := &cobra.Command{
		Use:         "install",
		Annotations: map[string]string{stateless: ""},
		Short:       "Install the plugins that backend blocks name in source",
		Long: `Install the plugins that backend blocks name in source and version.

It shows them and asks for "yes", since a plugin runs with all of your
privileges. It installs what sbx.lock.hcl pins, and pins what that lacks.
If one plugin fails, none is installed.`,
		Example:    "  sbx plugin install\n  sbx plugin install --auto-approve",
		SuggestFor: []string{"add", "get"},
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, "plugin install takes no name", `The configuration says what to install: backend "NAME" { source = "…" }.`)
			}
			return nil
		},
	}
	cmd.RunE = a.inProject(func(ctx context.Context, p *project.Project, _ []string) error {
		plan, err := install.NewPlan(ctx, p, false)
		if err != nil {
			return err
		}
		missing, err := plan.Missing()
		if err != nil {
			return err
		}
		a.view.ToInstall(plan, missing)
		if len(missing) > 0 && !autoApprove {
			if err := a.approve(cmd, "Install", "Review the list, then pass --auto-approve."); err != nil {
				return err
			}
		}
		if err := plan.Install(ctx, missing); err != nil {
			return err
		}
		a.view.Installed(plan, missing)
		return nil
	})
	cmd.Flags().BoolVar(&autoApprove, "auto-approve", false, "do not ask")
	return cmd
}

// approve asks a question about what has just been shown. Where it cannot, its error has the advice.
func (a *app) approve(cmd *cobra.Command, question, advice string) error {
	switch {
	case a.view.JSON:
		return usageError(cmd, "Cannot ask for approval under --json", advice)
	case !stdinIsTerminal():
		return usageError(cmd, "Cannot ask for approval without a terminal", advice)
	default:
		return a.confirm(cmd.Context(), func() { a.view.Ask(question) })
	}
}

func (a *app) pluginUninstallCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:         "uninstall NAME[@VERSION]",
		Annotations: map[string]string{stateless: ""},
		Short:       "Remove a plugin that plugin install installed",
		Long: `Remove one version of a plugin that plugin install installed, or all of them.

It refuses while a sandbox or a snapshot of any project needs the plugin.
It changes no lock file.`,
		Example:    "  sbx plugin uninstall my-cloud\n  sbx plugin uninstall my-cloud@1.2.0",
		SuggestFor: []string{"rm", "remove"},
		Args:       takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			core, err := a.engine()
			if err != nil {
				return err
			}
			removed, err := install.Uninstall(cmd.Context(), core, args[0], force)
			if err == nil {
				a.view.Uninstalled(removed)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "remove it even if it is in use")
	return cmd
}
