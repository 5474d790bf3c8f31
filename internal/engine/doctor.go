package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Checkup is what is wrong on this host, and what is stranded.
type Checkup struct {
	State     string
	StateErr  error
	Backends  []BackendReport
	Leftovers []Leftovers

	// Problems has errors only if state, the default backend or one in use is unusable.
	Problems diag.List
}

// Examine changes nothing on any backend.
func (p *Project) Examine(ctx context.Context) Checkup {
	var checkup Checkup
	checkup.State, checkup.StateErr = p.engine.checkState(ctx)
	checkup.Problems = diag.From(checkup.StateErr)

	inUse, err := p.backends(ctx)
	for _, problem := range diag.From(err) {
		problem.Severity = diag.Warning // a mistake in the configuration is no fault of the host
		checkup.Problems = append(checkup.Problems, problem)
	}
	checkup.Backends = inUse
	for _, plugin := range p.engine.Plugins(ctx) {
		if !slices.ContainsFunc(inUse, func(r BackendReport) bool { return r.Backend.Name == plugin.Backend.Name }) {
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
		checkup.Leftovers, warnings = p.leftovers(ctx)
		checkup.Problems = slices.Concat(checkup.Problems, warnings, p.vacatedWarnings(ctx))
	}
	return checkup
}

// unusable says why a backend can make no sandbox at all, if that is so.
func unusable(report BackendReport) diag.List {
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

func (e *Engine) probe(ctx context.Context, declared model.Backend, sensitive sdk.Settings) BackendReport {
	ctx = pluginhost.WithoutRetries(ctx)
	report := BackendReport{Backend: declared}
	var b *backend
	if b, report.Err = e.backend(ctx, declared, sensitive); report.Err == nil {
		report.Host, report.Err = b.host(ctx)
	}
	return report
}

// Plugins starts every plugin and probes it with default settings.
func (e *Engine) Plugins(ctx context.Context) []PluginReport {
	names := e.plugins.Names()
	reports := make([]PluginReport, len(names))
	var probing sync.WaitGroup
	for i, name := range names {
		probing.Go(func() {
			reports[i] = PluginReport{BackendReport: e.probe(ctx, model.Backend{Name: name, Plugin: name}, nil), Path: e.plugins.Path(name)}
			// A plugin that does not start has said so in the probe.
			reports[i].Description, _ = e.plugins.Describe(ctx, name)
		})
	}
	probing.Wait()
	return reports
}

// backends probes the backends of the configuration, if there is one.
func (p *Project) backends(ctx context.Context) ([]BackendReport, error) {
	if p.sourceErr != nil {
		return nil, nil
	}
	cfg, err := p.config(ctx)
	if err != nil {
		return nil, err
	}
	var reports []BackendReport
	for _, name := range cfg.Backends() {
		declared, sensitive, problems := cfg.Backend(ctx, name)
		if problems.HasErrors() {
			reports = append(reports, BackendReport{Backend: model.Backend{Name: name}, Err: problems})
			continue
		}
		reports = append(reports, p.engine.probe(ctx, declared, sensitive))
	}
	return reports, nil
}

// Starter returns a first configuration that works on this host.
func (e *Engine) Starter(ctx context.Context) ([]byte, error) {
	report := e.probe(ctx, model.Backend{Name: model.DefaultBackend, Plugin: model.DefaultBackend}, nil)
	if report.Err != nil {
		return nil, report.Err
	}
	confined := report.Host.Require(sdk.CapLevelWorkspaceWrite, sdk.CapNetworkNone) == nil
	return config.Starter("dev", report.Host.Suggested, confined), nil
}
