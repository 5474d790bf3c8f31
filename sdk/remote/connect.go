package remote

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

// idleTimeout is how long an unused connection is kept, since a new one may cost a login.
const idleTimeout = 30 * time.Second

// Connect returns an [sdk.GuestClient]. The calls to a sandbox share one connection.
func (b *Backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	return b.relays.Get(ctx, ref, func() (relay.Relay, error) {
		conn, err := b.connect(ctx, agent.Request{ID: ref.ID, Owner: ref.Owner})
		if err != nil {
			return relay.Relay{}, err
		}
		client, err := sdk.NewGuestClient(conn, sdk.GuestOptions{ExplainLoss: func(ctx context.Context, lost error) error {
			return b.explainLoss(ctx, ref, conn.guestPID, lost)
		}})
		return relay.Relay{Guest: client, Ended: conn.ended, IdleTimeout: idleTimeout}, err
	})
}

// ConnectFiles starts a guest that only reads.
func (b *Backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	conn, err := b.connect(ctx, agent.Request{ID: ref.ID, Owner: ref.Owner, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	return sdk.NewGuestClient(conn, sdk.GuestOptions{})
}

func (b *Backend) connect(ctx context.Context, req agent.Request) (connection, error) {
	conn, err := b.machine.transport.connect(ctx, &b.machine, req)
	if sdk.CodeOf(err) == sdk.CodeNotFound { // from a file call, that would mean a missing file
		err = sdk.Errorf(sdk.CodeDied, "%w", err)
	}
	return conn, err
}

// explainLoss asks the machine whether the guest lives, since its death and a broken network
// look alike from here.
func (b *Backend) explainLoss(ctx context.Context, ref sdk.Ref, guestPID int, lost error) error {
	b.relays.Forget(ref)
	switch state, err := b.report(ctx, request(agent.OpInspect, ref)); {
	case err != nil && sdk.CodeOf(err) != sdk.CodeNotFound:
		return sdk.Errorf(sdk.CodeUnavailable, "the connection to sandbox %s broke: %w", ref.ID, err)
	case state.Running && state.GuestPID == guestPID:
		return sdk.Errorf(sdk.CodeUnavailable, "the connection to sandbox %s broke, but it is still running", ref.ID)
	default:
		return lost
	}
}
