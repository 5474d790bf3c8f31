package engine

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A run's private sandbox is tethered to it: the sandbox gets a short
// keep_alive, and the run keeps touching it. If sbx is killed, the touching
// stops and the sandbox ends by itself.
const (
	tetherKeepAlive = 10 * time.Second
	tetherInterval  = 2 * time.Second
)

// tethered reports whether this apply ties a sandbox to its run.
func (w planWork) tethered(spec model.Spec, host sdk.Host) bool {
	return w.tethers != nil && w.transient(spec) && host.Support(sdk.CapKeepAlive).Available &&
		(!w.mayKeep || host.Support(sdk.CapUpdate).Available)
}

// untether makes a sandbox outlast its run, with the keep_alive that was declared.
func (p *Project) untether(ctx context.Context, record model.Record, declared time.Duration) error {
	t, err := p.taskOn(ctx, record)
	if err != nil {
		return err
	}
	if t.record.Transient = false; record.Tethered() && record.Spec.Lifecycle.KeepAlive != declared {
		b, err := p.recordedBackend(ctx, record)
		if err != nil {
			return err
		}
		t.record.Spec.Lifecycle.KeepAlive = declared
		if err := t.reshape(ctx, b, t.record.Spec.ForBackend()); err != nil {
			return err
		}
	}
	return t.save(ctx, record.Phase, nil)
}

func withTether(want *desire) *desire {
	tethered := *want
	tethered.Spec.Lifecycle.KeepAlive = tetherKeepAlive
	return &tethered
}

// touch keeps a sandbox in use until ctx ends.
func touch(ctx context.Context, b *backend, ref sdk.Ref) {
	ticker := time.NewTicker(tetherInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		attempt, cancel := context.WithTimeout(ctx, tetherKeepAlive/2)
		// It fails while the sandbox restarts, and whoever uses it finds out if it is gone.
		_ = b.withRuntime(attempt, ref, func(runtime sdk.Runtime) error {
			_, err := runtime.Stat(attempt, sdk.StatRequest{Path: "."})
			return err
		})
		cancel()
	}
}
