package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// checkAttachments makes sure that the backend can give a sandbox its services,
// ports, links and caches, and names the caches.
func (r *resolver) checkAttachments(ctx context.Context, d *desired) error {
	refuse := func(block string, err error) error {
		return r.locate(d, block, fmt.Sprintf("%s cannot have its %s on backend %q", d.Address, block, d.Spec.Backend.Name), err)
	}
	for _, s := range d.Spec.Services {
		if err := checkService(d, s); err != nil {
			return refuse("service", fmt.Errorf("in service %q, %w", s.Name, err))
		}
	}
	if err := d.Host.Require(sdk.CapPorts); err != nil && len(d.Spec.Ports) > 0 {
		return refuse("port", err)
	}
	if err := d.Host.Require(sdk.CapPortLinksOnly); err != nil && slices.ContainsFunc(d.Spec.Ports, func(p sdk.Port) bool { return p.LinksOnly }) {
		return refuse("port", err)
	}
	if err := d.Host.Require(sdk.CapPortHostIP); err != nil && slices.ContainsFunc(d.Spec.Ports, hasHostIP) {
		return refuse("port", err)
	}
	for _, link := range d.Spec.Links {
		if err := cmp.Or(d.Host.Require(sdk.CapLinks), r.checkLinkTarget(ctx, link)); err != nil {
			return refuse("link", err)
		}
		if err := d.Host.Require(sdk.CapLinkSharedPort); err != nil && link.Address != "" {
			return refuse("link", fmt.Errorf("link %q needs a port of its own, since %w", link.Name, err))
		}
	}
	if err := d.Host.Require(sdk.CapCaches); err != nil && len(d.Spec.Caches) > 0 {
		return refuse("cache", err)
	}
	d.Spec.Caches = slices.Clone(d.Spec.Caches)
	for i, cache := range d.Spec.Caches {
		if slices.ContainsFunc(d.Spec.ServiceCaches(), func(c model.Cache) bool { return c.Key == cache.Key }) {
			continue
		}
		prefix, err := r.cachePrefix(ctx)
		if err != nil {
			return err
		}
		d.Spec.Caches[i].Key = model.CacheKey(prefix, cache.Name)
		if origin := d.declared.Origin; origin != "" { // it must not read or poison the project's
			d.Spec.Caches[i].Key = model.HeldCacheKey(prefix, cache.Name, origin)
		}
	}
	slices.SortFunc(d.Spec.Caches, func(a, b model.Cache) int { return cmp.Compare(a.Key, b.Key) })
	return nil
}

func hasHostIP(port sdk.Port) bool { return port.HostIP != "" }

// warnOfLocalPorts is for a state that other machines share, where a port may be meant for them too.
func (d *desired) warnOfLocalPorts() {
	for _, port := range d.Spec.Ports {
		if !port.LinksOnly && !hasHostIP(port) && d.Host.Support(sdk.CapPortHostIP).Available {
			d.warn(fmt.Sprintf("port %q will be open only on this machine, and only while that is up; for a preview, give it a host_ip", port.Name))
		}
	}
}

func (r *resolver) checkLinkTarget(ctx context.Context, link model.Link) error {
	declared, sensitive, problems := r.cfg.Backend(ctx, link.Backend)
	if problems.HasErrors() {
		return problems
	}
	target := r.project.Engine.Probe(ctx, declared, sensitive)
	if err := cmp.Or(target.Err, target.Host.Require(sdk.CapLinks)); err != nil {
		return fmt.Errorf("its target is on backend %q, where %w", link.Backend, err)
	}
	return nil
}

// keptPorts returns the endpoints that an update leaves as they are.
func keptPorts(have model.Record, want model.Spec) map[string]sdk.Endpoint {
	kept := maps.Clone(have.Ports)
	maps.DeleteFunc(kept, func(name string, _ sdk.Endpoint) bool {
		i := slices.IndexFunc(have.Spec.Ports, func(p sdk.Port) bool { return p.Name == name })
		return i < 0 || !slices.Contains(want.Ports, have.Spec.Ports[i])
	})
	return kept
}

// reserveHostPorts refuses a port that another sandbox of the plan is to have.
func (pl *planner) reserveHostPorts(want *desired) error {
	for _, port := range want.Spec.Ports {
		if hasHostIP(port) {
			continue // it may be of another machine
		}
		if other, taken := pl.hostPorts[port.HostPort]; taken && port.HostPort != 0 {
			return pl.resolver.locate(want, "port", "Host port used twice",
				sdk.Errorf(sdk.CodeInvalid, "host_port %d of %s is also that of %s; leave it out to get a free one", port.HostPort, want.Address, other))
		}
		pl.hostPorts[port.HostPort] = want.Address
	}
	return nil
}
