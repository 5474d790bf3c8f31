package guest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// writerTimeout bounds the wait for a write whose content has stalled.
const writerTimeout = 5 * time.Second

// gate keeps commands from starting, and file calls from writing, during a freeze.
type gate struct {
	closed sync.RWMutex
	inside atomic.Int32
}

func (g *gate) enter() (leave func()) {
	g.closed.RLock()
	defer g.closed.RUnlock()
	g.inside.Add(1)
	return func() { g.inside.Add(-1) }
}

func (g *gate) close(ctx context.Context) (open func()) {
	g.closed.Lock()
	for began := time.Now(); g.inside.Load() > 0 && time.Since(began) < writerTimeout; {
		if sdk.Sleep(ctx, time.Millisecond) != nil {
			break
		}
	}
	return g.closed.Unlock
}

var _ sdk.Freezer = (*server)(nil)

func (s *server) Freeze(ctx context.Context) error {
	open := s.children.gate.close(ctx)
	resume, err := s.children.stopAll(ctx)
	thaw := func() {
		resume()
		open()
	}
	if err != nil {
		thaw()
		return fmt.Errorf("freezing the sandbox's processes: %w", err)
	}
	context.AfterFunc(ctx, thaw)
	return nil
}
