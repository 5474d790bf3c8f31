package sdk

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

// servedBackend is a configured Backend, with the state that the SDK needs to validate
// requests before the plugin sees them.
type servedBackend struct {
	Backend
	config ConfigureRequest

	leases syncmap.Map[Ref, *lease] // by leaseKey

	mu   sync.Mutex
	host *Host // the last probe
}

// require refuses what the backend has not declared.
func (b *servedBackend) require(ctx context.Context, needs ...Capability) error {
	if len(needs) == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.host == nil {
		host, err := b.Probe(ctx)
		if err != nil {
			return err
		}
		b.host = new(describeGateway(host))
	}
	return b.host.Require(needs...)
}

// optional returns the interface behind a capability.
func optional[Interface any](ctx context.Context, b *servedBackend, capability Capability) (Interface, error) {
	extra, ok := b.Backend.(Interface)
	if err := b.require(ctx, capability); err != nil {
		return extra, err
	}
	if !ok {
		return extra, Errorf(CodeUnsupported, "the plugin declares %s but lacks its methods; tell its author", capability)
	}
	return extra, nil
}

// validate checks what a backend may take for granted in a spec.
func (b *servedBackend) validate(ctx context.Context, spec Spec) error {
	if err := b.require(ctx, spec.Requires()...); err != nil {
		return err
	}
	for _, cache := range spec.Caches {
		if err := checkName("cache key", cache.Key); err != nil {
			return err
		}
	}
	for _, port := range spec.Ports {
		if port.LinksOnly && port.HostPort != 0 {
			return Errorf(CodeInvalid, "port %q is for links only, so it cannot have a host_port", port.Name)
		}
		if err := port.checkHostIP(spec.Policy.Network); err != nil {
			return err
		}
	}
	for _, name := range spec.Names {
		if err := name.check(); err != nil {
			return err
		}
	}
	for _, link := range spec.Links {
		if link.Address != "" && !isLoopback(link.Address) {
			return Errorf(CodeInvalid, "link %q has %q, which is not an address of the loopback", link.Name, link.Address)
		}
	}
	network := spec.Policy.Network
	if network.Mode == NetworkOpen && len(network.Deny) > 0 {
		return Errorf(CodeInvalid, `nothing would enforce network.deny on an open network; use mode = "allowlist"`)
	}
	if _, err := hostrule.Parse(network.Allow, network.Deny); err != nil {
		return Errorf(CodeInvalid, "%w", err)
	}
	return nil
}

// accept checks a spec. It returns the spec for the backend, and the record
// for the gateway if it takes one.
func (b *servedBackend) accept(ctx context.Context, spec Spec) (Spec, *gateway.Record, error) {
	if err := b.validate(ctx, spec); err != nil {
		return Spec{}, nil, err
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

// acceptSnapshot checks a request to create a sandbox from a snapshot, if it is one.
func (b *servedBackend) acceptSnapshot(ctx context.Context, id string, spec Spec) error {
	switch {
	case id == "":
		return nil
	case spec.Mount != nil:
		return Errorf(CodeInvalid, "a sandbox with a mounted workspace cannot be made from a snapshot")
	default:
		return cmp.Or(checkName("snapshot id", id), b.require(ctx, CapSnapshot))
	}
}
