package sdk

import (
	"context"
	"maps"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// accept checks a spec. It returns the spec for the backend, and the record
// for the gateway if it takes one.
func (b *servedBackend) accept(ctx context.Context, spec Spec) (Spec, *gateway.Record, error) {
	if err := b.require(ctx, spec.Requires()...); err != nil {
		return Spec{}, nil, err
	}
	for _, cache := range spec.Caches {
		if err := checkName("cache key", cache.Key); err != nil {
			return Spec{}, nil, err
		}
	}
	network := spec.Policy.Network
	if network.Mode == NetworkOpen && len(network.Deny) > 0 {
		return Spec{}, nil, Errorf(CodeInvalid, `nothing would enforce network.deny on an open network; use mode = "allowlist"`)
	}
	if _, err := hostrule.Parse(network.Allow, network.Deny); err != nil {
		return Spec{}, nil, Errorf(CodeInvalid, "%w", err)
	}
	inner, record := b.split(spec)
	if record == nil {
		return spec, nil, nil
	}
	if !filepath.IsAbs(b.config.Home) {
		return Spec{}, nil, Errorf(CodeInvalid, "allowlists, ports and links are kept in sbx's folder, but %q is not an absolute path; set SBX_HOME to one", b.config.Home)
	}
	if err := checkPortsAndLinks(*record); err != nil || !record.Allowlist {
		return inner, record, err
	}
	return inner, record, b.require(ctx, CapNetworkNone)
}

// split returns the part of a spec that a probed backend carries out, and the
// gateway's part, which is nil if there is none.
func (b *servedBackend) split(spec Spec) (Spec, *gateway.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.host == nil {
		return spec, nil
	}
	network := spec.Policy.Network
	record := gateway.Record{SharedLoopback: network.Mode == NetworkOpen && b.host.OpenSharesLoopback}
	if network.Mode == NetworkAllowlist && b.host.Support(CapNetworkAllowlist).byGateway {
		record.Allowlist, record.Allow, record.Deny = true, network.Allow, network.Deny
		spec.Policy.Network = Network{Mode: NetworkNone}
	}
	if b.host.Support(CapPorts).byGateway {
		record.Ports = mapSlice(spec.Ports, func(p Port) gateway.Port {
			return gateway.Port{Name: p.Name, Port: p.Port, HostPort: p.HostPort, Free: p.HostPort == 0}
		})
		spec.Ports = nil
	}
	if b.host.Support(CapLinks).byGateway {
		record.Links = mapSlice(spec.Links, func(l Link) gateway.Link { return gateway.Link(l) })
		spec.Links = nil
	}
	if !record.Allowlist && len(record.Ports)+len(record.Links) == 0 {
		return spec, nil
	}
	return spec, &record
}

// describeGateway words the capabilities that were declared by [SupportedByGateway].
func describeGateway(host Host) Host {
	host.Capabilities = maps.Clone(host.Capabilities)
	for capability, detail := range map[Capability]string{
		CapPorts: "a gateway that listens on this machine's loopback",
		CapLinks: "a private socket between two gateways",
	} {
		if support := host.Support(capability); support.byGateway {
			support.Detail = detail
			host.Capabilities[capability] = support
		}
	}
	return host
}
