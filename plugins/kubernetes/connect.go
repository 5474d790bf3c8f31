package main

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/relay"
)

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	guest, err := b.guest(ctx, ref)
	if err != nil {
		return nil, err
	}
	return withServices{GuestClient: guest, backend: b, ref: ref}, nil
}

// guest makes no call to the cluster if the pool has a relay.
func (b *backend) guest(ctx context.Context, ref sdk.Ref) (sdk.GuestClient, error) {
	return b.pooled(ctx, ref, func() (*relayClient, error) {
		c, x, err := b.findRunning(ctx, ref)
		if err != nil {
			return nil, err
		}
		return c.relay(ctx, x, x.active())
	})
}

func (b *backend) guestOf(ctx context.Context, c *cluster, x sandboxPod) (sdk.GuestClient, error) {
	return b.pooled(ctx, x.ref(), func() (*relayClient, error) { return c.relay(ctx, x, x.active()) })
}

// adopt puts a relay in the pool, unless the sandbox has one there already.
func (b *backend) adopt(ctx context.Context, ref sdk.Ref, client *relayClient) (taken bool) {
	_, _ = b.pooled(ctx, ref, func() (*relayClient, error) { // taken reports the outcome
		taken = true
		return client, nil
	})
	return taken
}

// pooled keeps a relay until it ends, since an exec costs a cluster about a tenth
// of a second.
func (b *backend) pooled(ctx context.Context, ref sdk.Ref, open func() (*relayClient, error)) (sdk.GuestClient, error) {
	return b.relays.Get(ctx, ref, func() (relay.Relay, error) {
		client, err := open()
		if err != nil {
			return relay.Relay{}, err
		}
		client.reconnect.Store(new(func(ctx context.Context) error {
			_, err := b.guest(ctx, ref)
			return err
		}))
		return relay.Relay{Guest: client.GuestClient, Ended: client.ended}, nil
	})
}
