package provision

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// In a ring of links, some sandbox comes before its link's target, in the plan and in the apply.

// foresee decides about every sandbox ahead of the plan, which forgets the ids of those that are
// to be replaced. The plan itself reports the errors.
func (pl *planner) foresee(ctx context.Context) {
	if len(pl.cfg.LinksBack()) == 0 {
		return
	}
	for _, block := range pl.cfg.Blocks() {
		members, _ := pl.cfg.Expand(ctx, block)
		for _, member := range members {
			if have, _ := plan.Current(pl.undeclared[member.Address]); have != nil && (pl.req.Leave == nil || !pl.req.Leave(have)) {
				_, _, _ = pl.decide(ctx, member, have)
			}
		}
	}
}

// promiseIDs picks the ids of new sandboxes that links lead back to. Call forget after the apply,
// for those that it never got to.
func (a *applier) promiseIDs() (forget func()) {
	if a.kind == removal {
		return func() {}
	}
	cfg := a.resolver.cfg
	targets := slices.Concat(slices.Collect(maps.Values(cfg.LinksBack()))...)
	for _, change := range a.Changes {
		if change.Creates() && slices.Contains(targets, change.Address.Block) {
			id := engine.NewID()
			a.promised.Store(change.Address, id)
			cfg.SetFacts(change.Address, config.Facts{ID: id})
		}
	}
	return func() {
		for address := range a.promised.Range {
			cfg.SetFacts(address.(model.Address), config.Facts{}) //nolint:forcetypeassert // stored above
		}
	}
}

// newID is the id of a sandbox that is about to be created.
func (a *applier) newID(address model.Address) string {
	stored, _ := a.promised.LoadAndDelete(address)
	promised, _ := stored.(string)
	return cmp.Or(promised, engine.NewID())
}
