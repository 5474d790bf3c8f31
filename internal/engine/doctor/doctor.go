// Package doctor reports what is wrong on this host, and what is left behind on its backends.
package doctor

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Checkup is what [Examine] found.
type Checkup struct {
	State     string
	StateErr  error
	Backends  []engine.BackendReport
	Leftovers []gc.Leftovers

	// Problems has errors only if state, the default backend or one in use is unusable.
	Problems diag.List
}

// Examine changes nothing on any backend.
func Examine(ctx context.Context, p *project.Project) Checkup {
	checkup := Checkup{State: p.Engine.Home}
	store, err := p.Engine.Store(ctx)
	if err == nil {
		checkup.State = store.Location()
		_, err = store.All(ctx)
	}
	checkup.StateErr, checkup.Problems = err, diag.From(err)

	inUse, err := probeDeclared(ctx, p)
	checkup.Problems = append(checkup.Problems, diag.From(err).AsWarnings()...) // a mistake in the configuration is not the host's
	checkup.Backends = inUse
	for _, plugin := range p.Engine.ProbePlugins(ctx) {
		if !slices.ContainsFunc(inUse, func(r engine.BackendReport) bool { return r.Backend.Name == plugin.Backend.Name }) {
			checkup.Backends = append(checkup.Backends, plugin.BackendReport)
		}
	}
	for i, report := range checkup.Backends {
		if needed := i < len(inUse) || report.Backend.Name == model.DefaultBackend; needed {
			checkup.Problems = append(checkup.Problems, unusable(report)...)
		}
	}
	if checkup.StateErr == nil {
		var warnings diag.List
		checkup.Leftovers, warnings = gc.FindLeftovers(ctx, p, store)
		for i := range checkup.Leftovers {
			checkup.Leftovers[i].Remove = removeCommand(p, inUse, checkup.Leftovers[i].Owner)
		}
		checkup.Problems = slices.Concat(checkup.Problems, warnings, project.MovedWarnings(ctx, p))
	}
	return checkup
}

// probeDeclared probes the backends of the configuration, if there is one.
func probeDeclared(ctx context.Context, p *project.Project) (reports []engine.BackendReport, _ error) {
	if p.SourceErr != nil {
		return nil, nil
	}
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range cfg.Backends() {
		if declared, sensitive, problems := cfg.Backend(ctx, name); problems.HasErrors() {
			reports = append(reports, engine.BackendReport{Backend: model.Backend{Name: name}, Err: problems})
		} else {
			reports = append(reports, p.Engine.Probe(ctx, declared, sensitive))
		}
	}
	return reports, nil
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

// removeCommand is the command that removes an owner's leftovers. If the declared
// backends have settings, it needs the configuration to reach them.
func removeCommand(p *project.Project, declared []engine.BackendReport, owner string) string {
	words := []string{"gc", "--owner", owner}
	if slices.ContainsFunc(declared, func(r engine.BackendReport) bool { return len(r.Backend.Settings)+len(r.Backend.Sensitive) > 0 }) {
		for _, file := range p.Source.Files {
			words = append(words, "-f", file)
		}
		for _, file := range p.Options.VarFiles {
			words = append(words, "--var-file", hostpath.RealDir(file))
		}
	}
	return diag.CommandLine(words...)
}
