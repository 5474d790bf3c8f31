package engine

import (
	"context"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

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

// Backends probes the backends of the configuration, if there is one.
func (p *Project) Backends(ctx context.Context) ([]BackendReport, error) {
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
