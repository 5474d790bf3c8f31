// Package gc removes what nothing needs any more, across all projects, and finds what
// the backends hold that state has no record of.
package gc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/state"
)

// DefaultGrace is how old something with no record must be to be collected.
const DefaultGrace = 10 * time.Minute

// Options tune a collection.
type Options struct {
	DryRun bool
	Grace  time.Duration

	// Owner, if set, makes it remove all of that owner's [Leftovers] instead.
	Owner string
}

// Garbage is one thing that a collection removed, or would.
type Garbage struct {
	Backend string `json:"backend"`
	What    string `json:"what"`
	Reason  string `json:"reason"`
	ID      string `json:"id,omitempty"` // if it is a sandbox or a snapshot
}

// Result is the outcome of a collection.
type Result struct {
	Garbage []Garbage

	// Warnings name what could not be inspected.
	Warnings diag.List
}

type collector struct {
	Options
	Result
	project *project.Project
	store   *state.Store
}

// Collect removes what has expired, what killed commands left, and what has this
// state's label but no record. It leaves what it cannot inspect.
func Collect(ctx context.Context, p *project.Project, options Options) (Result, error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return Result{}, err
	}
	records, err := store.All(ctx)
	if err != nil {
		return Result{}, err
	}
	c := &collector{Options: options, project: p, store: store}
	// Found first, since the last record of a backend may be about to go.
	backends := knownBackends(ctx, p, records)
	var errs []error
	if options.Owner != "" {
		for _, b := range backends {
			errs = append(errs, c.collectOwner(ctx, b))
		}
		return c.Result, cmp.Or(ctx.Err(), errors.Join(errs...))
	}
	for _, record := range slices.CompactFunc(records, func(a, b model.Record) bool { return a.Instance == b.Instance }) {
		errs = append(errs, c.collectInstance(ctx, p.Other(record.Instance)))
	}
	errs = append(errs, c.collectSnapshots(ctx), c.collectClones(ctx))
	remaining, err := store.All(ctx)
	if err != nil {
		return c.Result, cmp.Or(ctx.Err(), errors.Join(append(errs, err)...))
	}
	errs = append(errs, c.collectModules(ctx, remaining))
	held := heldByServices(remaining)
	for _, b := range backends {
		errs = append(errs, c.collectUnrecorded(ctx, b), c.collectUnrecordedSnapshots(ctx, b), c.collectCaches(ctx, b, held), c.collectExported(ctx, b))
	}
	if !options.DryRun {
		store.Sweep()
		p.Engine.SweepScratch()
	}
	return c.Result, cmp.Or(ctx.Err(), errors.Join(errs...))
}

func (c *collector) removed(backend, what, reason, id string) {
	c.Garbage = append(c.Garbage, Garbage{backend, what, reason, id})
}

func (c *collector) warn(err error) { c.Warnings = append(c.Warnings, diag.From(err).AsWarnings()...) }

// knownBackends returns one backend for each scope that sbx can reach: those of the
// records, of this project, and of each plugin with its default settings.
func knownBackends(ctx context.Context, p *project.Project, records []model.Record) (found []*engine.Backend) {
	ctx = pluginhost.WithoutRetries(ctx)
	seen := map[[2]string]bool{}
	// Errors are dropped: most plugins have nothing to reach on most machines, and a
	// record's outage is reported with its instance.
	add := func(b *engine.Backend, err error) {
		if err != nil {
			return
		}
		if host, err := b.Host(ctx); err == nil && !seen[[2]string{b.Plugin, host.Scope}] {
			seen[[2]string{b.Plugin, host.Scope}], found = true, append(found, b)
		}
	}
	for _, record := range records {
		add(p.RecordedBackend(ctx, record))
	}
	if cfg, err := p.Config(ctx); err == nil {
		for _, name := range cfg.Backends() {
			add(p.DeclaredBackend(ctx, name))
		}
	}
	for _, backend := range p.Engine.DefaultBackends() {
		if plugin, err := p.Engine.Describe(ctx, backend); err == nil && engine.CheckDefaultsSuffice(plugin.BackendSchema) == nil {
			add(p.Engine.Backend(ctx, backend, nil))
		}
	}
	return found
}
