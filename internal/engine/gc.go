package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// DefaultGrace is how old something with no record must be to be collected.
const DefaultGrace = 10 * time.Minute

// GCOptions tune a collection.
type GCOptions struct {
	DryRun bool
	Grace  time.Duration

	// Owner, if set, narrows it to that owner's [Leftovers], and spares none of them.
	Owner string
}

// Garbage is one thing that a collection removed, or would.
type Garbage struct {
	Backend string
	What    string
	Reason  string
	ID      string // if it is a sandbox or a snapshot
}

// GCResult is the outcome of a collection.
type GCResult struct {
	Garbage []Garbage

	// Warnings name what could not be looked at.
	Warnings diag.List
}

// GC removes, across projects, what has expired, what dead commands left, and
// what has this state's label but no record. What it cannot see, it leaves.
func (p *Project) GC(ctx context.Context, options GCOptions) (GCResult, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return GCResult{}, err
	}
	records, err := store.All(ctx)
	if err != nil {
		return GCResult{}, err
	}
	g := &collector{GCOptions: options, project: p, store: store}
	// Found first, since the last record of a backend may be about to go.
	backends := p.knownBackends(ctx, records)
	if options.Owner != "" {
		return g.collectNamed(ctx, backends)
	}
	for _, record := range slices.CompactFunc(records, func(a, b model.Record) bool { return a.Instance == b.Instance }) {
		g.note(g.collectInstance(ctx, p.other(record.Instance)))
	}
	g.note(g.collectSnapshots(ctx, p))
	g.note(g.collectClones(ctx, p.engine))
	for _, b := range backends {
		g.note(g.collectBackend(ctx, b))
		g.note(g.collectUnrecordedSnapshots(ctx, b))
		g.note(g.collectCaches(ctx, b))
	}
	if !options.DryRun {
		store.Sweep()
		p.engine.sweepScratch()
	}
	return g.result, cmp.Or(ctx.Err(), errors.Join(g.errs...))
}

type collector struct {
	GCOptions
	project *Project
	store   *state.Store
	result  GCResult
	errs    []error
}

func (g *collector) note(err error) { g.errs = append(g.errs, err) }

func (g *collector) warn(err error) {
	for _, problem := range diag.From(err) {
		problem.Severity = diag.Warning
		g.result.Warnings = append(g.result.Warnings, problem)
	}
}

// collectInstance passes over an instance that another command is changing.
func (g *collector) collectInstance(ctx context.Context, p *Project) error {
	unlock, err := p.engine.lock(ctx, state.LockRequest{Name: state.InstanceLock(p.instance), Operation: "gc"})
	if _, busy := errors.AsType[*state.LockedError](err); busy {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	observed, err := p.List(ctx)
	if err != nil {
		return err
	}
	g.warn(unreachable(observed))

	teardown := p.teardown(recovery.GC)
	for i, o := range observed {
		reason := garbageBecause(o)
		if reason == "" {
			continue
		}
		user, err := p.workerIn(ctx, o.Record)
		if err != nil {
			return err
		}
		// In shared state a live run can be without its lock for a moment. If it
		// is dead, its sandbox is about to show that by ending.
		inDoubt := p.engine.stateURL != "" && o.Leased() && o.Status == model.StatusRunning
		if user == "" && !inDoubt {
			teardown.add(plan.Remove(&observed[i], reason))
		}
	}
	left := map[string]bool{}
	if !g.DryRun && len(teardown.Changes) > 0 {
		_, err = p.Apply(ctx, teardown, ApplyOptions{})
		records, readErr := p.Records(ctx)
		if readErr != nil {
			return errors.Join(err, readErr)
		}
		left = idsOf(records)
	}
	for _, change := range teardown.Changes {
		if o := change.Before; !left[o.ID] {
			what := fmt.Sprintf("%s of %s, instance %s", o.Address, o.Project, o.Key)
			g.result.Garbage = append(g.result.Garbage, Garbage{o.Spec.Backend.Name, what, change.Reason, o.ID})
		}
	}
	return err
}

func idsOf(records []model.Record) map[string]bool {
	ids := make(map[string]bool, len(records))
	for _, record := range records {
		ids[record.ID] = true
	}
	return ids
}

// garbageBecause judges a sandbox that no command is working on.
func garbageBecause(o model.Observed) string {
	switch {
	case o.Status == model.StatusUnreachable:
		return ""
	case o.DestroyAfterRun:
		return "its run died"
	case o.Status == model.StatusExpired:
		return "it has expired"
	case !o.Phase.Provisioned():
		return fmt.Sprintf("sbx was cut off while %s it", o.Phase)
	default:
		return ""
	}
}

// knownBackends returns one backend for each place that sbx can think of: those of
// records, of this project, and of each plugin with its default settings.
func (p *Project) knownBackends(ctx context.Context, records []model.Record) []*backend {
	ctx = pluginhost.WithoutRetries(ctx)
	var found []*backend
	places := map[[2]string]bool{}
	// Most plugins have nothing to reach on most machines, and a record's
	// outage is reported with its instance.
	add := func(b *backend, err error) {
		if err != nil {
			return
		}
		if host, err := b.host(ctx); err == nil && !places[[2]string{b.plugin, host.Scope}] {
			places[[2]string{b.plugin, host.Scope}], found = true, append(found, b)
		}
	}
	for _, record := range records {
		add(p.recordedBackend(ctx, record))
	}
	if cfg, err := p.config(ctx); err == nil {
		for _, name := range cfg.Backends() {
			if declared, sensitive, problems := cfg.Backend(ctx, name); !problems.HasErrors() {
				add(p.engine.backend(ctx, declared, sensitive))
			}
		}
	}
	for _, name := range p.engine.plugins.Names() {
		add(p.engine.backend(ctx, model.Backend{Name: name, Plugin: name}, nil))
	}
	return found
}

func (g *collector) collectBackend(ctx context.Context, b *backend) error {
	// A sandbox is recorded before it exists, so records that are read after the
	// listing cover all of it that anybody wants.
	listed, err := b.List(ctx, sdk.ListRequest{Owner: g.store.Owner()})
	if err != nil {
		return fmt.Errorf("listing the sandboxes of %s: %w", b.plugin, err)
	}
	found, err := b.Collect(ctx, sdk.CollectRequest{Owner: g.store.Owner(), Grace: g.Grace, DryRun: g.DryRun})
	if err != nil {
		g.note(fmt.Errorf("collecting on %s: %w", b.plugin, err))
	}
	for _, what := range found.Removed {
		g.result.Garbage = append(g.result.Garbage, Garbage{Backend: b.plugin, What: what, Reason: "nothing uses it"})
	}
	records, err := g.store.All(ctx)
	if err != nil {
		return err
	}
	recorded := idsOf(records)
	for _, sandbox := range listed {
		old := !sandbox.CreatedAt.IsZero() && time.Since(sandbox.CreatedAt) >= g.Grace
		if old || g.Grace == 0 || sandbox.Cause == sdk.CauseExpired {
			found.Sandboxes = append(found.Sandboxes, sdk.Ref{ID: sandbox.ID, Owner: g.store.Owner(), BackendID: sandbox.BackendID})
		}
	}
	for _, ref := range found.Sandboxes {
		if !recorded[ref.ID] {
			g.note(g.destroyUnrecorded(ctx, b, ref))
		}
	}
	return nil
}

func (g *collector) destroyUnrecorded(ctx context.Context, b *backend, ref sdk.Ref) error {
	reason := "it has no record"
	if ref.Owner != g.store.Owner() && ref.Owner != g.Owner {
		// The one case in which sbx removes what is not its own unasked, so it looks for itself.
		if now, err := b.Inspect(ctx, ref); err != nil || now.Status == sdk.StatusRunning || now.Cause != sdk.CauseExpired {
			return nil
		}
		reason = "it is another state's, and has expired"
	}
	if !g.DryRun {
		// With no record of what it was sent, all that is in its workspace may be work.
		box := &Sandbox{project: g.project, record: model.Record{ID: ref.ID, Phase: model.PhaseReady}, backend: b, ref: ref}
		if _, err := box.saveWork(ctx, recovery.GC, nil); err != nil {
			return err
		}
		if err := b.Destroy(ctx, sdk.DestroyRequest{Ref: ref}); err != nil {
			return fmt.Errorf("destroying sandbox %s of %s: %w", ref.ID, b.plugin, err)
		}
	}
	g.result.Garbage = append(g.result.Garbage, Garbage{b.plugin, "sandbox " + ref.ID, reason, ref.ID})
	return nil
}
