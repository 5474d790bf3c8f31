// Package install writes the lock file, and installs and uninstalls plugins. No other package does either.
package install

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Plan is what the lock file should hold.
type Plan struct {
	project       *project.Project
	upgrade       bool
	before, after model.Lock
	wanted        []model.Release // those of after that this configuration names
}

// NewPlan pins what the configuration names. It keeps each pin that still fits, unless
// told to upgrade. It asks the sources about the others, and installs nothing.
func NewPlan(ctx context.Context, p *project.Project, upgrade bool) (*Plan, error) {
	if err := p.CheckSource(); err != nil {
		return nil, err
	}
	before, err := p.Pins()
	if err != nil {
		return nil, err
	}
	pl := &Plan{project: p, upgrade: upgrade, before: before}
	inputs := p.Inputs()
	inputs.Repositories = pinner{pl}
	requirements, problems := config.Requirements(ctx, p.Source, inputs)
	if err := problems.Err(); err != nil {
		return nil, err
	}
	for _, required := range requirements {
		release, err := pl.choose(ctx, required)
		if err != nil {
			problems := diag.Errorf(sdk.CodeOf(err), fmt.Sprintf("Cannot pin plugin %q", required.Plugin), "%s", diag.Sentence(err.Error()))
			problems[0].Location = required.Location
			return nil, problems
		}
		pl.wanted = append(pl.wanted, release)
	}
	pl.after.Plugins = slices.Clone(pl.wanted)
	if p.Source.SharesLock(p.Options.VarFiles) {
		pl.keepOthers()
	}
	return pl, nil
}

// pinner notes the commit of each module that the configuration asks for.
type pinner struct{ *Plan }

func (p pinner) Checkout(ctx context.Context, source config.GitSource) (string, error) {
	chosen := p.after.Commit(source.URL, source.Ref)
	pinned := chosen
	if pinned == "" && !p.upgrade {
		pinned = p.before.Commit(source.URL, source.Ref)
	}
	dir, commit, err := p.project.Engine.Modules().Get(ctx, source.URL, source.Ref, pinned)
	if err == nil && chosen == "" {
		p.after.Modules = append(p.after.Modules, model.LockedModule{URL: source.URL, Ref: source.Ref, Commit: commit})
	}
	return dir, err
}

func (pl *Plan) choose(ctx context.Context, required config.Requirement) (model.Release, error) {
	if plugins := pl.project.Engine.Plugins; plugins.Path(required.Plugin) == "" && slices.Contains(plugins.Names(), required.Plugin) {
		return model.Release{}, sdk.Errorf(sdk.CodeInvalid, "it is part of sbx, so leave source out")
	}
	wanted, err := pluginsource.ParseConstraint(required.Constraints...)
	if err != nil {
		return model.Release{}, err
	}
	pinned := pl.before.Release(required.Plugin, required.Source)
	if !pinned.IsZero() && wanted.Allows(pinned.Version) && !pl.upgrade {
		return pinned, nil
	}
	newest, err := pluginsource.Resolve(ctx, required.Plugin, required.Source, wanted)
	if err != nil || newest.Version != pinned.Version {
		return newest, err
	}
	// A version may gain platforms, but what it had never changes.
	for _, platform := range slices.Sorted(maps.Keys(pinned.Digests)) {
		if now, listed := newest.Digests[platform]; listed && now != pinned.Digests[platform] {
			return model.Release{}, sdk.Errorf(sdk.CodeDenied, "version %s has changed at its source since it was pinned: its digest for %q was %s, and is %s. "+
				"Ask its author. To accept that, remove its block from %s", pinned.Version, platform, pinned.Digests[platform], now, config.LockFile)
		}
	}
	maps.Copy(newest.Digests, pinned.Digests)
	return newest, nil
}

// keepOthers keeps the pins that another configuration in the folder may need.
func (pl *Plan) keepOthers() {
	for _, m := range pl.before.Modules {
		if pl.after.Commit(m.URL, m.Ref) == "" {
			pl.after.Modules = append(pl.after.Modules, m)
		}
	}
	for _, release := range pl.before.Plugins {
		if pl.after.Release(release.Plugin, release.Source).IsZero() {
			pl.after.Plugins = append(pl.after.Plugins, release)
		}
	}
}

// Change is one entry of the lock file that is added, changed or removed.
type Change struct {
	Kind   string `json:"kind"`           // "module" or "plugin"
	Name   string `json:"name,omitempty"` // of a plugin
	Source string `json:"source"`

	// Each is a commit or a version, or empty. They are equal if a version gains platforms.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}

// Changes is empty if the lock file is up to date.
func (pl *Plan) Changes() (changes []Change) {
	add := func(c Change) {
		if !slices.Contains(changes, c) {
			changes = append(changes, c)
		}
	}
	for _, m := range slices.Concat(pl.before.Modules, pl.after.Modules) {
		if from, to := pl.before.Commit(m.URL, m.Ref), pl.after.Commit(m.URL, m.Ref); from != to {
			add(Change{"module", "", m.String(), from, to})
		}
	}
	for _, r := range slices.Concat(pl.before.Plugins, pl.after.Plugins) {
		if from, to := pl.before.Release(r.Plugin, r.Source), pl.after.Release(r.Plugin, r.Source); !from.Equal(to) {
			add(Change{"plugin", r.Plugin, r.Source, from.Version, to.Version})
		}
	}
	return changes
}

// Pinned is what the lock file will hold.
func (pl *Plan) Pinned() model.Lock { return pl.after }
