package engine

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// plainBackend has keep_alive and nothing more.
type plainBackend struct {
	sdk.ClientBackend
	leases, stats atomic.Int32
}

func (b *plainBackend) Lease(context.Context, sdk.LeaseRequest) (func() error, error) {
	b.leases.Add(1)
	return nil, sdk.Errorf(sdk.CodeUnsupported, "unknown method")
}

func (b *plainBackend) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) {
	return statCounter{count: &b.stats}, nil
}

type statCounter struct {
	Runtime
	count *atomic.Int32
}

func (r statCounter) Stat(context.Context, sdk.StatRequest) (sdk.FileInfo, error) {
	r.count.Add(1)
	return sdk.FileInfo{}, nil
}

func (statCounter) Close() error { return nil }

func TestPluginWithoutLeasesGetsHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := &plainBackend{}
		ctx, cancel := context.WithTimeout(t.Context(), 5*heartbeatInterval+time.Second)
		defer cancel()
		(&Backend{ClientBackend: plain}).HoldLease(ctx, sdk.Ref{}, time.Hour)(sdk.Ref{})
		<-time.After(time.Minute)
		if leases, stats := plain.leases.Load(), plain.stats.Load(); leases != 1 || stats != 5 {
			t.Errorf("got %d calls of Lease and %d of Stat, want 1 and 5", leases, stats)
		}
	})
}
