package sdk

import (
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// split returns the part of a spec that a probed backend carries out, and the
// gateway's part, which is nil if there is none.
func (b *servedBackend) split(spec Spec) (Spec, *gateway.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.host == nil {
		return spec, nil
	}
	network := spec.Policy.Network
	record := gateway.Record{SharedLoopback: network.Mode == NetworkOpen && b.host.OpenSharesLoopback, Parents: gateway.CurrentParents()}
	if owner, ok := b.Backend.(LoopbackOwner); ok && record.SharedLoopback && owner.HasOwnLoopback(spec) {
		record.SharedLoopback, record.Open = false, true
	}
	if network.Mode == NetworkAllowlist && b.host.Support(CapNetworkAllowlist).byGateway {
		record.Allowlist, record.Allow, record.Deny = true, network.Allow, network.Deny
		record.Transparent = b.host.Support(CapNetworkTransparent).byGateway
		record.Authorities = network.Authorities
		for _, n := range spec.Names {
			if record.Names = append(record.Names, n.Name); n.Address != "127.0.0.1" {
				record.Names = append(record.Names, n.Address)
			}
		}
		spec.Policy.Network = Network{Mode: NetworkNone}
	}
	if b.host.Support(CapPorts).byGateway {
		record.Ports = mapSlice(slices.DeleteFunc(slices.Clone(spec.Ports), Port.hasHostIP), func(p Port) gateway.Port {
			return gateway.Port{Name: p.Name, Port: p.Port, HostPort: p.HostPort, Free: p.HostPort == 0 && !p.LinksOnly}
		})
		spec.Ports = append([]Port(nil), slices.DeleteFunc(slices.Clone(spec.Ports), func(p Port) bool { return !p.hasHostIP() })...)
	}
	if b.host.Support(CapLinks).byGateway {
		record.Links = mapSlice(spec.Links, func(l Link) gateway.Link { return gateway.Link(l) })
		spec.Links = nil
	}
	if record.Empty() {
		return spec, nil
	}
	return spec, &record
}

// describeGateway fills in the detail of capabilities declared by [SupportedByGateway], and
// declares those that come with them, unless the backend has.
func describeGateway(host Host) Host {
	host.Capabilities = maps.Clone(host.Capabilities)
	for capability, detail := range map[Capability]string{
		CapNetworkTransparent: "NAT rules in the sandbox that lead to the gateway, which also answers DNS",
		CapPorts:              "a gateway that listens on this machine's loopback",
		CapLinkSharedPort:     "NAT rules in the sandbox that give a link an address",
		CapLinks:              "a private socket between two gateways",
	} {
		if support := host.Support(capability); support.byGateway {
			support.Detail = detail
			host.Capabilities[capability] = support
		}
	}
	implied := func(capability Capability, detail string) {
		if _, declared := host.Capabilities[capability]; !declared {
			host.Capabilities[capability] = Supported(detail)
		}
	}
	if host.Support(CapPorts).byGateway && host.Support(CapLinks).byGateway {
		implied(CapPortLinksOnly, "the gateway opens only its private socket")
	}
	allowlist := host.Support(CapNetworkAllowlist)
	if allowlist.byGateway {
		allowlist.Detail += describeParents()
		host.Capabilities[CapNetworkAllowlist] = allowlist
		implied(CapNetworkWildcard, "the proxy allows any name that has a public address")
		implied(CapNetworkLog, "the gateway's log")
		implied(CapCredentials, "the gateway holds the values, and decrypts only their hosts")
	}
	if (allowlist.byGateway || !allowlist.Available && host.Support(CapPorts).byGateway) && host.Support(CapUpdate).Available {
		implied(CapNetworkReload, "the gateway changes while it runs")
	}
	return host
}
