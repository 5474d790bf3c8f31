package provision

import (
	"context"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
)

// cacheHolders says which name the caches of each sandbox's services are kept under. A backend
// cannot rename a cache, so that is the address which the sandbox had when it first needed one.
type cacheHolders struct {
	stored state.CacheHolders
	moved  state.CacheHolders // as the moved blocks leave them
	taken  map[string]bool
}

func loadCacheHolders(ctx context.Context, store *state.Store, in model.Instance, cfg *project.Config, records []model.Record) (cacheHolders, error) {
	stored, err := store.CacheHolders(ctx, in)
	h := cacheHolders{stored, state.CacheHolders{}, map[string]bool{}}
	exists := map[model.Address]bool{}
	for _, record := range records {
		exists[record.Address] = true
	}
	for _, from := range slices.SortedFunc(maps.Keys(stored), model.Address.Compare) {
		// Of several that end up at one address, a sandbox that exists keeps its data. Failing that, one that stays does.
		if to := cfg.Destination(from); exists[from] || !exists[to] && stored[to] == "" && h.moved[to] == "" || from == to && h.moved[to] == "" {
			h.moved[to] = stored[from]
		}
		h.taken[stored[from]] = true
	}
	return h, err
}

func (h cacheHolders) of(address model.Address) string {
	if holder := h.moved[address]; holder != "" {
		return holder
	}
	// It must not share the data of one that had this address before.
	holder := address.String()
	for h.taken[holder] {
		holder += "'"
	}
	return holder
}

// holdersToStore is nil if state has them all.
func (a *applier) holdersToStore() state.CacheHolders {
	h := a.resolver.holders
	all := maps.Clone(h.moved)
	for address, want := range a.desired {
		// The caches of a private sandbox go with it.
		if a.options.Lease == nil && slices.ContainsFunc(want.Spec.Services, func(s model.Service) bool { return len(s.Caches) > 0 }) {
			all[address] = h.of(address)
		}
	}
	if maps.Equal(all, h.stored) {
		return nil
	}
	return all
}
