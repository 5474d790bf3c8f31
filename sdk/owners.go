package sdk

import (
	"cmp"
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// OwnerLister is a backend that can list the other owners of its resources, so that sbx
// can find what a lost state left behind.
type OwnerLister interface {
	// Owners lists every owner, except the request's, of a sandbox, a snapshot or a part
	// of one. Order and duplicates do not matter. It changes nothing. For a resource
	// whose owner label is lost it may return a placeholder, which List, Snapshots,
	// Destroy and RemoveSnapshot must then accept.
	Owners(ctx context.Context, req ListRequest) ([]string, error)
}

func errNoOwners() error {
	return Errorf(CodeUnsupported, "the plugin cannot list what other states have")
}

func (b *backendClient) Owners(ctx context.Context, req ListRequest) ([]string, error) {
	m, err := b.client.plugin.Owners(ctx, &pb.ListRequest{Backend: b.handle, Owner: req.Owner})
	if isUnserved(err) {
		return nil, errNoOwners()
	}
	// Anybody can label a container, so drop the names that other calls would reject.
	owners := slices.DeleteFunc(m.GetOwners(), func(owner string) bool { return owner == req.Owner || checkName("owner", owner) != nil })
	slices.Sort(owners)
	return slices.Compact(owners), b.client.broken.fail(ctx, err)
}

func (s *pluginServer) Owners(ctx context.Context, m *pb.ListRequest) (*pb.OwnersResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err := cmp.Or(err, checkName("owner", m.GetOwner())); err != nil {
		return nil, err
	}
	lister, ok := b.Backend.(OwnerLister)
	if !ok {
		return nil, errNoOwners()
	}
	owners, err := lister.Owners(ctx, ListRequest{Owner: m.GetOwner()})
	return &pb.OwnersResponse{Owners: owners}, err
}
