package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Leftovers are what one owner has on the backends, and this state has no record of.
// Another owner's may be a lost state's, or in use: a label does not tell.
type Leftovers struct {
	Owner  string
	Own    bool // the owner is this state
	Things []Leftover
	Remove string // the command
}

// Leftover is one thing on a backend.
type Leftover struct {
	Backend   string
	Kind      LeftoverKind
	ID, Name  string
	BackendID string
	Status    sdk.Status
	Detail    string
	CreatedAt time.Time
}

// LeftoverKind is what a Leftover is.
type LeftoverKind string

// The kinds of leftover.
const (
	LeftSandbox  LeftoverKind = "sandbox"
	LeftSnapshot LeftoverKind = "snapshot"
	LeftShared   LeftoverKind = "shared" // by sandboxes that are gone, such as a guest's volume
)

// leftovers looks at every backend in reach, and changes nothing. The warnings
// name where it could not look.
func (p *Project) leftovers(ctx context.Context) (found []Leftovers, warnings diag.List) {
	warn := func(where string, err error) {
		warnings = append(warnings, diag.Diagnostic{
			Severity: diag.Warning, Code: sdk.CodeOf(err), Summary: "Cannot tell what is left on " + where, Detail: sentence(err.Error()),
		})
	}
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, nil // it is reported as state's
	}
	records, _ := store.All(ctx) // likewise
	for _, b := range p.knownBackends(ctx, records) {
		others, err := b.Owners(ctx, sdk.ListRequest{Owner: store.Owner()})
		if err != nil {
			warn(b.plugin, err)
		}
		for _, owner := range append(others, store.Owner()) {
			things, err := b.unrecorded(ctx, store, owner)
			if err != nil {
				warn(b.plugin, err)
			}
			if len(things) == 0 {
				continue
			}
			at := slices.IndexFunc(found, func(l Leftovers) bool { return l.Owner == owner })
			if at < 0 {
				at, found = len(found), append(found, Leftovers{Owner: owner, Own: owner == store.Owner(), Remove: p.removal(ctx, owner)})
			}
			found[at].Things = append(found[at].Things, things...)
		}
	}
	return found, warnings
}

// removal is the command that removes an owner's leftovers. If the configuration's
// backends have settings, it takes the configuration to reach them.
func (p *Project) removal(ctx context.Context, owner string) string {
	words := []string{"gc", "--owner", owner}
	reports, _ := p.backends(ctx)
	if !slices.ContainsFunc(reports, func(r BackendReport) bool { return len(r.Backend.Settings)+len(r.Backend.Sensitive) > 0 }) {
		return commandLine(words...)
	}
	for _, file := range p.source.Files {
		words = append(words, "-f", file)
	}
	for _, file := range p.options.VarFiles {
		words = append(words, "--var-file", realName(file))
	}
	return commandLine(words...)
}

// unrecorded lists an owner's sandboxes, then its snapshots, then what they shared.
// It reads the records last, for the reason that collectBackend does.
func (b *backend) unrecorded(ctx context.Context, store *state.Store, owner string) (things []Leftover, _ error) {
	sandboxes, listErr := b.List(ctx, sdk.ListRequest{Owner: owner})
	snapshots, snapshotsErr := b.Snapshots(ctx, sdk.ListRequest{Owner: owner})
	parts, partsErr := b.Collect(ctx, sdk.CollectRequest{Owner: owner, DryRun: true})
	records, recordsErr := store.All(ctx)
	saved, savedErr := store.AllSnapshots(ctx)
	if err := cmp.Or(listErr, snapshotsErr, partsErr, recordsErr, savedErr); err != nil {
		return nil, err
	}
	known := idsOf(records)
	for _, snapshot := range saved {
		known[snapshot.ID] = true
	}
	add := func(thing Leftover) {
		if thing.Backend = b.plugin; !known[thing.ID] {
			known[thing.ID], things = true, append(things, thing)
		}
	}
	for _, s := range sandboxes {
		add(Leftover{Kind: LeftSandbox, ID: s.ID, Name: cmp.Or(s.Name, s.HostPath), BackendID: s.BackendID, Status: s.Status, Detail: s.Detail, CreatedAt: s.CreatedAt})
	}
	for _, ref := range parts.Sandboxes {
		if ref.Owner == owner {
			add(Leftover{Kind: LeftSandbox, ID: ref.ID, BackendID: ref.BackendID, Status: sdk.StatusFailed, Detail: "only parts of it are left"})
		}
	}
	for _, s := range snapshots {
		add(Leftover{Kind: LeftSnapshot, ID: s.ID, BackendID: s.BackendID, CreatedAt: s.CreatedAt})
	}
	if owner != store.Owner() { // this state's next sandbox would use its own
		for _, what := range parts.Removed {
			things = append(things, Leftover{Backend: b.plugin, Kind: LeftShared, Detail: what})
		}
	}
	return things, nil
}

// collectOwner removes all that the owner whom the user has named has on a backend.
func (g *collector) collectOwner(ctx context.Context, b *backend) error {
	things, err := b.unrecorded(ctx, g.store, g.Owner)
	if err != nil {
		return fmt.Errorf("listing what %s has on %s: %w", g.Owner, b.plugin, err)
	}
	for _, thing := range things {
		switch thing.Kind {
		case LeftSandbox:
			g.note(g.destroyUnrecorded(ctx, b, sdk.Ref{ID: thing.ID, Owner: g.Owner, BackendID: thing.BackendID}))
		case LeftSnapshot:
			g.note(g.removeUnrecordedSnapshot(ctx, b, thing.ID, g.Owner))
		case LeftShared: // there may be more once the sandboxes are gone
		}
	}
	shared, err := b.Collect(ctx, sdk.CollectRequest{Owner: g.Owner, DryRun: g.DryRun})
	for _, what := range shared.Removed {
		g.result.Garbage = append(g.result.Garbage, Garbage{Backend: b.plugin, What: what, Reason: "nothing uses it"})
	}
	if err != nil {
		return fmt.Errorf("collecting on %s: %w", b.plugin, err)
	}
	return nil
}

// collectNamed is a collection for one owner.
func (g *collector) collectNamed(ctx context.Context, backends []*backend) (GCResult, error) {
	for _, b := range backends {
		g.note(g.collectOwner(ctx, b))
	}
	return g.result, cmp.Or(ctx.Err(), errors.Join(g.errs...))
}
