package engine

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/mod/semver"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginstore"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Installed holds the plugins that `sbx plugin install` has installed.
func (e *Engine) Installed() pluginstore.Store {
	return pluginstore.Store{Dir: filepath.Join(e.Home, "installed")}
}

// PluginsFor returns the manager that runs a release, after checking its files.
// For the zero release, that is the one of the plugins that are found by name.
func (e *Engine) PluginsFor(release model.Release) (Plugins, error) {
	if release.IsZero() {
		return e.Plugins, nil
	}
	return e.releases.Get(release.Key(), func() (Plugins, error) {
		if err := e.Installed().Verify(release); err != nil {
			return nil, err
		}
		return e.HostRelease(release, e.Installed().Path(release)), nil
	})
}

// Describe asks the program that a backend is pinned to.
func (e *Engine) Describe(ctx context.Context, declared model.Backend) (sdk.Description, error) {
	plugins, err := e.PluginsFor(declared.Pin.Release)
	if err != nil {
		return sdk.Description{}, err
	}
	return plugins.Describe(ctx, declared.Plugin)
}

// DefaultBackends has one backend with default settings for each plugin that is found by
// name, and then for each installed release.
func (e *Engine) DefaultBackends() (backends []model.Backend) {
	for _, name := range e.Plugins.Names() {
		backends = append(backends, model.Backend{Name: name, Plugin: name})
	}
	for _, release := range e.Installed().List() {
		backends = append(backends, model.Backend{Name: release.Plugin, Plugin: release.Plugin, Pin: model.Pin{Release: release}})
	}
	return backends
}

// Catalog describes every plugin of this machine, for a command that reads no configuration.
// A name stands for the plugin that is found by it, or else for its newest installed release.
func (e *Engine) Catalog() config.Catalog {
	c := catalog{Plugins: e.Plugins, engine: e, chosen: map[string]model.Backend{}}
	for _, backend := range e.DefaultBackends() {
		rival, taken := c.chosen[backend.Plugin]
		if !taken || !rival.Pin.Release.IsZero() && semver.Compare("v"+backend.Pin.Release.Version, "v"+rival.Pin.Release.Version) > 0 {
			c.chosen[backend.Plugin] = backend
		}
	}
	return c
}

type catalog struct {
	Plugins
	engine *Engine
	chosen map[string]model.Backend
}

func (c catalog) Names() []string { return slices.Sorted(maps.Keys(c.chosen)) }

func (c catalog) Describe(ctx context.Context, name string) (sdk.Description, error) {
	return c.engine.Describe(ctx, model.Backend{Plugin: name, Pin: c.chosen[name].Pin})
}
