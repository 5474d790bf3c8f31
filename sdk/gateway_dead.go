package sdk

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// DeadGateway is a gateway that ended with nobody asking it to. Its sandbox may have
// ended too. If not, [ClientBackend.RestartGateway] replaces it.
type DeadGateway struct {
	ID, Owner string // of its sandbox

	// Postponed says that the time given to [DeadGateway.Postpone] has not passed.
	Postponed bool

	folder gateway.Folder
}

// DeadGateways is for a host of plugins. It looks only at the files under home, and so
// is cheap enough for every command.
func DeadGateways(home string) []DeadGateway {
	return mapSlice(gateway.FindDead(home), func(d gateway.Dead) DeadGateway {
		return DeadGateway{ID: d.ID, Owner: d.Owner, Postponed: time.Now().Before(d.NotBefore), folder: gateway.FolderOf(home, d.ID)}
	})
}

// Postpone tells other processes that a restart has just been tried.
func (d DeadGateway) Postpone(pause time.Duration) error {
	return d.folder.Postpone(time.Now().Add(pause))
}

// Dismiss takes the gateway of a sandbox that has ended out of [DeadGateways].
func (d DeadGateway) Dismiss(ctx context.Context) error { return d.folder.Dismiss(ctx) }

// restartGateway starts a gateway if the sandbox should have one, and none is running.
func (b *servedBackend) restartGateway(ctx context.Context, ref Ref) error {
	lock, record, err := b.lockGateway(ctx, ref, false)
	if lock == nil {
		return err
	}
	defer lock.Release()
	if !record.Active() {
		return nil
	}
	return b.ensureGateway(ctx, lock, ref)
}

func (s *pluginServer) RestartGateway(ctx context.Context, m *pb.Target) (*pb.Done, error) {
	b, ref, err := s.target(m)
	if err != nil {
		return nil, err
	}
	return &pb.Done{}, b.restartGateway(ctx, ref)
}

func (b *backendClient) RestartGateway(ctx context.Context, ref Ref) error {
	_, err := b.client.plugin.RestartGateway(ctx, refToWire(b.handle, ref))
	return b.client.broken.fail(ctx, err)
}
