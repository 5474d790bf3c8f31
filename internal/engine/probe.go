package engine

import (
	"context"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// BackendReport is what a backend can do on this host.
type BackendReport struct {
	Backend model.Backend
	Host    sdk.Host
	Err     error // it could not be probed
}

// PluginReport is one installed plugin, probed with its default settings.
type PluginReport struct {
	BackendReport
	Path        string // empty for a built-in one
	Description sdk.Description
}

// Probe asks a backend what it can do, without retries.
func (e *Engine) Probe(ctx context.Context, declared model.Backend, sensitive sdk.Settings) BackendReport {
	ctx = pluginhost.WithoutRetries(ctx)
	report := BackendReport{Backend: declared}
	var b *Backend
	if b, report.Err = e.Backend(ctx, declared, sensitive); report.Err == nil {
		report.Host, report.Err = b.Host(ctx)
	}
	return report
}

// ProbePlugins starts every plugin and probes it with default settings.
func (e *Engine) ProbePlugins(ctx context.Context) []PluginReport {
	names := e.Plugins.Names()
	reports := make([]PluginReport, len(names))
	var probing sync.WaitGroup
	for i, name := range names {
		probing.Go(func() {
			reports[i] = PluginReport{BackendReport: e.Probe(ctx, model.Backend{Name: name, Plugin: name}, nil), Path: e.Plugins.Path(name)}
			reports[i].Description, _ = e.Plugins.Describe(ctx, name) // the probe has reported a plugin that does not start
		})
	}
	probing.Wait()
	return reports
}

// Starter returns a first configuration that works on this host, and how the host confines it.
func (e *Engine) Starter(ctx context.Context) ([]byte, sdk.Support, error) {
	report := e.Probe(ctx, model.Backend{Name: model.DefaultBackend, Plugin: model.DefaultBackend}, nil)
	if report.Err != nil {
		return nil, sdk.Support{}, report.Err
	}
	confined := report.Host.Require(sdk.CapLevelWorkspaceWrite, sdk.CapNetworkNone) == nil
	return config.Starter(report.Host.Suggested, confined), report.Host.Support(sdk.CapLevelWorkspaceWrite), nil
}
