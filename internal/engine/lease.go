package engine

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// A run holds a lease on its private sandboxes. Each gets a short keep_alive,
// which its plugin renews for as long as the sbx process exists, even while that
// is suspended. If sbx is killed, the sandbox expires by itself.
const (
	LeaseKeepAlive = 10 * time.Second

	heartbeatInterval = 2 * time.Second
)

// HoldLease keeps a sandbox from expiring until ctx ends or the sandbox is
// destroyed. Call it before Create, since sbx may be suspended during that, and
// then pass the complete ref to created. The grace is as in [sdk.LeaseRequest].
func (b *Backend) HoldLease(ctx context.Context, pending sdk.Ref, grace time.Duration) (created func(sdk.Ref)) {
	wait, err := b.Lease(ctx, sdk.LeaseRequest{Ref: pending, Pending: true, Grace: grace})
	return func(ref sdk.Ref) {
		go func() {
			// After a crash of the plugin, take the lease again. If the plugin has no
			// leases, send the heartbeats from here.
			for err != nil || wait() != nil {
				if sdk.Sleep(ctx, heartbeatInterval) != nil {
					return
				}
				if sdk.CodeOf(err) != sdk.CodeUnsupported {
					wait, err = b.Lease(ctx, sdk.LeaseRequest{Ref: ref, Grace: grace})
				}
				if err != nil {
					b.heartbeat(ctx, ref)
				}
			}
		}()
	}
}

// heartbeat resets a sandbox's keep_alive.
func (b *Backend) heartbeat(ctx context.Context, ref sdk.Ref) {
	ctx, cancel := context.WithTimeout(ctx, LeaseKeepAlive/2)
	defer cancel()
	// This fails while the sandbox restarts. If it is gone, its next command reports that.
	_ = b.WithRuntime(ctx, ref, func(runtime Runtime) error {
		_, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."})
		return err
	})
}
