package project

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// RecordedBackend configures a backend as it was when the record was written.
// It does not check the record's scope; [Project.Route] does.
func (p *Project) RecordedBackend(ctx context.Context, record model.Record) (*engine.Backend, error) {
	recorded, own := record.Spec.Backend, slices.Contains(p.IDs(), record.Project)
	if !p.available(ctx, recorded) && own {
		// The plugin may have been upgraded, and its pin with it.
		if cfg, err := p.Config(ctx); err == nil {
			if declared, _, problems := cfg.Backend(ctx, recorded.Name); !problems.HasErrors() && declared.Plugin == recorded.Plugin {
				recorded.Pin = declared.Pin
			}
		}
	}
	if len(recorded.Sensitive) == 0 {
		return p.Engine.Backend(ctx, recorded, nil)
	}
	missing := func(why error) error {
		return sdk.Errorf(sdk.CodeInvalid, "backend %q needs %s, which sbx does not store and cannot read from the configuration: %w",
			recorded.Name, strings.Join(recorded.Sensitive, ", "), why)
	}
	if !own {
		return nil, missing(fmt.Errorf("that is in %s", record.Folder))
	}
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, missing(err)
	}
	declared, sensitive, problems := cfg.Backend(ctx, recorded.Name)
	if problems.HasErrors() {
		return nil, missing(problems)
	}
	for _, name := range recorded.Sensitive {
		// Another plugin's secret must not be sent to this one.
		if sensitive[name] == nil || !samePlugin(declared, recorded) {
			return nil, missing(fmt.Errorf("%s is no longer set there", name))
		}
	}
	return p.Engine.Backend(ctx, recorded, sensitive)
}

// samePlugin is false for namesakes from two sources.
func samePlugin(a, b model.Backend) bool {
	from, other := a.Pin.Release, b.Pin.Release
	return a.Plugin == b.Plugin && (from.IsZero() || other.IsZero() || from.Source == other.Source)
}

// available reports whether this machine has a program that meets a backend's pins.
func (p *Project) available(ctx context.Context, b model.Backend) bool {
	plugins, err := p.Engine.PluginsFor(b.Pin.Release)
	return err == nil && plugins.Meets(ctx, b.Plugin, b.Pin.SHA256, b.Pin.Version)
}

// Route is the [engine.Route] that goes by a record's own settings.
func (p *Project) Route(ctx context.Context, record model.Record) (*engine.Backend, error) {
	b, err := p.RecordedBackend(ctx, record)
	if err != nil {
		return nil, err
	}
	return b, b.CheckScope(ctx, record)
}

// DeclaredBackend configures a backend as the configuration has it now.
func (p *Project) DeclaredBackend(ctx context.Context, name string) (*engine.Backend, error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, err
	}
	declared, sensitive, problems := cfg.Backend(ctx, name)
	if problems.HasErrors() {
		return nil, problems
	}
	return p.Engine.Backend(ctx, declared, sensitive)
}
