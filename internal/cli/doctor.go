package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "doctor",
		Annotations: map[string]string{stateless: ""},
		Short:       "Show what each backend can do here, and the fix for what it cannot",
		Long: `Show what each backend can do here, and the fix for what it cannot.

It fails only if state, the default backend or a backend in use is unusable.`,
		Example: "  sbx doctor",
		Args:    takes(0, 0),
		RunE: a.inProject(func(ctx context.Context, project *engine.Project, _ []string) error {
			checkup := examine(ctx, a.core, project)
			a.view.Doctor(checkup)
			if checkup.Problems.HasErrors() {
				return exitCode(exitFailure)
			}
			return nil
		}),
	}
}

func examine(ctx context.Context, core *engine.Engine, project *engine.Project) view.Checkup {
	var checkup view.Checkup
	checkup.State, checkup.StateErr = core.CheckState(ctx)
	checkup.Problems = diag.From(checkup.StateErr)

	inUse, err := project.Backends(ctx)
	for _, problem := range diag.From(err) {
		problem.Severity = diag.Warning // a mistake in the configuration is no fault of the host
		checkup.Problems = append(checkup.Problems, problem)
	}
	checkup.Backends = inUse
	for _, plugin := range core.Plugins(ctx) {
		if !slices.ContainsFunc(inUse, func(r engine.BackendReport) bool { return r.Backend.Name == plugin.Backend.Name }) {
			checkup.Backends = append(checkup.Backends, plugin.BackendReport)
		}
	}
	for i, report := range checkup.Backends {
		if needed := i < len(inUse) || report.Backend.Name == model.DefaultBackend; needed {
			checkup.Problems = append(checkup.Problems, unusable(report)...)
		}
	}
	return checkup
}

// unusable says why a backend can make no sandbox at all, if that is so.
func unusable(report engine.BackendReport) diag.List {
	err := report.Err
	levels := []sdk.Capability{sdk.CapLevelReadOnly, sdk.CapLevelWorkspaceWrite, sdk.CapLevelFull}
	if err == nil && !slices.ContainsFunc(levels, func(c sdk.Capability) bool { return report.Host.Support(c).Available }) {
		err = report.Host.Require(sdk.CapLevelWorkspaceWrite)
	}
	if err == nil {
		return nil
	}
	return diag.Errorf(sdk.CodeOf(err), "Backend "+report.Backend.Name+" is unusable", "%v", err)
}
