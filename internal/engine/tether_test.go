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
	tethers, stats atomic.Int32
}

func (b *plainBackend) Lease(context.Context, sdk.LeaseRequest) (func() error, error) {
	b.tethers.Add(1)
	return nil, sdk.Errorf(sdk.CodeUnsupported, "unknown method")
}

func (b *plainBackend) Connect(context.Context, sdk.Ref) (sdk.Runtime, error) {
	return statCounter{count: &b.stats}, nil
}

type statCounter struct {
	sdk.Runtime
	count *atomic.Int32
}

func (r statCounter) Stat(context.Context, sdk.StatRequest) (sdk.FileInfo, error) {
	r.count.Add(1)
	return sdk.FileInfo{}, nil
}

func (statCounter) Close() error { return nil }

func TestPluginWithoutTetherIsTouchedInstead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := &plainBackend{}
		ctx, cancel := context.WithTimeout(t.Context(), 5*tetherInterval+time.Second)
		defer cancel()
		(&backend{ClientBackend: plain}).tether(ctx, sdk.Ref{}, tetherGrace)(sdk.Ref{})
		<-time.After(time.Minute)
		if tethers, stats := plain.tethers.Load(), plain.stats.Load(); tethers != 1 || stats != 5 {
			t.Errorf("got %d calls of Tether and %d of Stat, want 1 and 5", tethers, stats)
		}
	})
}
