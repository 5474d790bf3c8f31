package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) doctorCommand() *cobra.Command {
	var fix, autoApprove bool
	cmd := &cobra.Command{
		Use:         "doctor",
		Annotations: map[string]string{stateless: ""},
		Short:       "Show what each backend can do here, and the fix for what it cannot",
		Long: `Show what each backend can do here, and the fix for what it cannot.

It also names what the backends hold that state has no record of, as after
$SBX_HOME was deleted, with the command that removes it. It removes nothing.

It fails only if state, the default backend or a backend in use is unusable.

With --fix it does something else: where AppArmor restricts user namespaces, as
on Ubuntu 24.04, it shows a profile that allows them to this executable, asks
for "yes", and installs it through sudo.`,
		Example: `  sbx doctor
  sbx doctor --fix`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case fix:
				return a.repairHost(cmd, autoApprove)
			case autoApprove:
				return usageError(cmd, "--auto-approve needs --fix", "")
			default:
				return a.inProject(a.examine)(cmd, args)
			}
		},
	}
	cmd.Flags().BoolVar(&fix, "fix", false, "install the AppArmor profile that this host needs, if it needs one")
	cmd.Flags().BoolVar(&autoApprove, "auto-approve", false, "with --fix, do not ask")
	return cmd
}

func (a *app) examine(ctx context.Context, p *project.Project, _ []string) error {
	checkup := doctor.Examine(ctx, p)
	a.view.Doctor(checkup)
	if checkup.Problems.HasErrors() {
		return exitCode(exitFailure)
	}
	return nil
}

func (a *app) repairHost(cmd *cobra.Command, autoApprove bool) error {
	ctx := cmd.Context()
	repair, err := a.FindRepair(ctx)
	if err != nil {
		return err
	}
	if repair == nil {
		a.view.Repaired(false)
		return nil
	}
	a.view.Repair(*repair)
	if !autoApprove {
		err = a.approve(cmd, "Run this as root", "Review the script, then pass --auto-approve.")
	}
	if err == nil {
		err = repair.Run(ctx, stdinIsTerminal())
	}
	if err == nil {
		repair, err = a.FindRepair(ctx)
	}
	if err != nil {
		return err
	}
	if repair != nil {
		return diag.Errorf(sdk.CodeUnsupported, "The fix was made, and had no effect",
			"AppArmor does not apply the profile if another one names the same program, or confines what starts sbx. `sudo aa-status` lists them.")
	}
	a.view.Repaired(true)
	return nil
}
