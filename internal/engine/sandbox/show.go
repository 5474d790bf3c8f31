package sandbox

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Show returns the sandboxes that a name means, as they are now and in full detail.
func Show(ctx context.Context, p *project.Project, name string) ([]model.Observed, error) {
	records, err := p.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	observed, err := p.Engine.Observe(ctx, records, p.Route)
	if err != nil {
		return nil, err
	}
	for i, o := range observed {
		if !o.Exists() && !o.Kept() {
			continue
		}
		s, err := FromRecord(ctx, p, o.Record)
		if err == nil && o.Spec.Policy.Network.Mode == sdk.NetworkAllowlist {
			observed[i].Refusals, err = s.Backend.Refusals(ctx, s.Ref())
		}
		if err == nil && len(o.Spec.AllCaches()) > 0 {
			observed[i].Caches, err = s.cacheLocations(ctx)
		}
		if err != nil && sdk.CodeOf(err) != sdk.CodeUnsupported {
			return nil, diag.Failed("inspect", o.Address, err)
		}
	}
	return observed, nil
}

// cacheLocations says where a sandbox's caches are, by name.
func (s *Sandbox) cacheLocations(ctx context.Context) (map[string]string, error) {
	caches, err := s.Backend.Caches(ctx)
	locations := map[string]string{}
	for _, declared := range s.Record.Spec.AllCaches() {
		if i := slices.IndexFunc(caches, func(c sdk.CacheInfo) bool { return c.Key == declared.Key }); i >= 0 {
			locations[declared.Name] = caches[i].Location
		}
	}
	return locations, err
}
