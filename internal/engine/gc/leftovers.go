package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Leftovers are what one owner has on the backends, and this state has no record of.
// Another owner's may be a lost state's, or still in use: the label does not say which.
type Leftovers struct {
	Owner  string     `json:"owner"`
	Own    bool       `json:"own"` // the owner is this state
	Things []Leftover `json:"things"`
	Remove string     `json:"remove"` // the command that removes them, for the caller to fill in
}

// Leftover is one thing on a backend.
type Leftover struct {
	Backend   string       `json:"backend"`
	Kind      LeftoverKind `json:"kind"`
	ID        string       `json:"id,omitempty"`
	Name      string       `json:"name,omitempty"`
	BackendID string       `json:"backend_id,omitempty"`
	Status    sdk.Status   `json:"status,omitempty"`
	Detail    string       `json:"detail,omitempty"`
	CreatedAt time.Time    `json:"created_at,omitzero"`
}

// LeftoverKind is what a Leftover is.
type LeftoverKind string

// The kinds of leftover.
const (
	LeftSandbox  LeftoverKind = "sandbox"
	LeftSnapshot LeftoverKind = "snapshot"
	LeftShared   LeftoverKind = "shared" // by sandboxes that are gone, such as a guest's volume
)

// FindLeftovers inspects every backend that it can reach, and changes nothing. The
// warnings name those that it could not list.
func FindLeftovers(ctx context.Context, p *project.Project, store *state.Store) (found []Leftovers, warnings diag.List) {
	warn := func(where string, err error) {
		warnings = append(warnings, diag.Diagnostic{
			Severity: diag.Warning, Code: sdk.CodeOf(err), Summary: "Cannot tell what is left on " + where, Detail: diag.Sentence(err.Error()),
		})
	}
	records, _ := store.All(ctx) // the caller has checked state
	for _, b := range knownBackends(ctx, p, records) {
		others, err := b.Owners(ctx, sdk.ListRequest{Owner: store.Owner()})
		if err != nil {
			warn(b.Plugin, err)
		}
		for _, owner := range append(others, store.Owner()) {
			things, err := unrecorded(ctx, b, store, owner)
			if err != nil {
				warn(b.Plugin, err)
			}
			if len(things) == 0 {
				continue
			}
			at := slices.IndexFunc(found, func(l Leftovers) bool { return l.Owner == owner })
			if at < 0 {
				at, found = len(found), append(found, Leftovers{Owner: owner, Own: owner == store.Owner()})
			}
			found[at].Things = append(found[at].Things, things...)
		}
	}
	return found, warnings
}

// unrecorded lists an owner's sandboxes, then its snapshots, then what they shared.
// It reads the records last, as collectUnrecorded does.
func unrecorded(ctx context.Context, b *engine.Backend, store *state.Store, owner string) (things []Leftover, _ error) {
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
		if thing.Backend = b.Plugin; !known[thing.ID] {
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
	if owner != store.Owner() { // this state's own are reused by its next sandbox
		for _, what := range parts.Removed {
			things = append(things, Leftover{Backend: b.Plugin, Kind: LeftShared, Detail: what})
		}
	}
	return things, nil
}

// collectOwner removes all that the owner whom the user has named has on a backend.
func (c *collector) collectOwner(ctx context.Context, b *engine.Backend) error {
	things, err := unrecorded(ctx, b, c.store, c.Owner)
	if err != nil {
		return fmt.Errorf("listing what %s has on %s: %w", c.Owner, b.Plugin, err)
	}
	var errs []error
	for _, thing := range things {
		switch thing.Kind {
		case LeftSandbox:
			errs = append(errs, c.destroyUnrecorded(ctx, b, sdk.Ref{ID: thing.ID, Owner: c.Owner, BackendID: thing.BackendID}, noRecord))
		case LeftSnapshot:
			errs = append(errs, c.removeUnrecordedSnapshot(ctx, b, thing.ID, c.Owner))
		case LeftShared: // removed last, since there may be more once the sandboxes are gone
		}
	}
	_, err = c.collectShared(ctx, b, sdk.CollectRequest{Owner: c.Owner})
	return errors.Join(append(errs, err)...)
}
