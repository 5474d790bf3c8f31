package engine

import (
	"context"
	"fmt"
	"strings"
	"sync"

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
	backends := e.DefaultBackends()
	reports := make([]PluginReport, len(backends))
	var probing sync.WaitGroup
	for i, backend := range backends {
		probing.Go(func() {
			r := &reports[i]
			r.Backend, r.Path = backend, e.Plugins.Path(backend.Plugin)
			if release := backend.Pin.Release; !release.IsZero() {
				r.Path = e.Installed().Path(release)
			}
			if r.Description, r.Err = e.Describe(ctx, backend); r.Err == nil {
				r.Err = CheckDefaultsSuffice(r.Description.BackendSchema)
			}
			if r.Err == nil {
				r.BackendReport = e.Probe(ctx, backend, nil)
			}
		})
	}
	probing.Wait()
	return reports
}

// CheckDefaultsSuffice keeps a plugin from being configured without the settings that it requires.
func CheckDefaultsSuffice(schema sdk.Schema) error {
	var required []string
	for _, setting := range schema {
		if setting.Required {
			required = append(required, setting.Name)
		}
	}
	switch len(required) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("needs the setting %s, in a backend block", required[0])
	default:
		return fmt.Errorf("needs the settings %s, in a backend block", strings.Join(required, ", "))
	}
}

// ProbeDefault asks the default backend, with its default settings, what it can do.
func (e *Engine) ProbeDefault(ctx context.Context) BackendReport {
	return e.Probe(ctx, model.Backend{Name: model.DefaultBackend, Plugin: model.DefaultBackend}, nil)
}
