package sdk

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// OwnerLister is a backend that can tell who else has anything on it, so that
// what a lost state left behind can be found.
type OwnerLister interface {
	// Owners lists all but the request's that have a sandbox, a snapshot or a part
	// of one, in any order and with any repeats. It changes nothing. For what no
	// longer shows its owner it may give a stand-in, which List, Snapshots,
	// Destroy and RemoveSnapshot then take.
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
	// Anybody can label a container, and no other call would take such a name.
	owners := slices.DeleteFunc(m.GetOwners(), func(owner string) bool { return owner == req.Owner || checkName("owner", owner) != nil })
	slices.Sort(owners)
	return slices.Compact(owners), b.client.broken.fail(ctx, err)
}

func (s *pluginServer) Owners(ctx context.Context, m *pb.ListRequest) (*pb.OwnersResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err == nil {
		err = checkName("owner", m.GetOwner())
	}
	if err != nil {
		return nil, err
	}
	lister, ok := b.Backend.(OwnerLister)
	if !ok {
		return nil, errNoOwners()
	}
	owners, err := lister.Owners(ctx, ListRequest{Owner: m.GetOwner()})
	return &pb.OwnersResponse{Owners: owners}, err
}
