package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A run's private sandbox is tethered to it: the sandbox gets a short
// keep_alive, and its plugin keeps it in use for as long as sbx lives, running
// or not. If sbx is killed, the sandbox ends by itself.
const (
	tetherKeepAlive = 10 * time.Second
	tetherInterval  = 2 * time.Second

	// tetherGrace is how long a remote sandbox that declares no keep_alive waits
	// for a machine that has gone silent. E2B's smallest plan allows no more.
	tetherGrace = time.Hour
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
	if t.record.DestroyAfterRun = false; record.Leased() && record.Spec.Lifecycle.KeepAlive != declared {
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

// tether begins before the sandbox is created, since sbx may be suspended just
// then. The function that it returns takes the sandbox's whole ref.
func (t *task) tether(want *desire) (created func(sdk.Ref)) {
	if !t.tethered(want.Spec, want.Host) {
		return func(sdk.Ref) {}
	}
	grace := max(cmp.Or(want.declared.Spec.Lifecycle.KeepAlive, tetherGrace), tetherKeepAlive)
	return want.backend.tether(t.tethers, t.ref(), grace)
}

// tether keeps a sandbox in use until ctx ends or the sandbox is destroyed.
func (b *backend) tether(ctx context.Context, pending sdk.Ref, grace time.Duration) (created func(sdk.Ref)) {
	wait, err := b.Lease(ctx, sdk.LeaseRequest{Ref: pending, Pending: true, Grace: grace})
	return func(ref sdk.Ref) {
		go func() {
			// A plugin that has crashed is started afresh, and one that lacks the call
			// leaves it to sbx.
			for err != nil || wait() != nil {
				if sdk.Sleep(ctx, tetherInterval) != nil {
					return
				}
				if sdk.CodeOf(err) != sdk.CodeUnsupported {
					wait, err = b.Lease(ctx, sdk.LeaseRequest{Ref: ref, Grace: grace})
				}
				if err != nil {
					touch(ctx, b, ref)
				}
			}
		}()
	}
}

// touch resets a sandbox's keep_alive.
func touch(ctx context.Context, b *backend, ref sdk.Ref) {
	ctx, cancel := context.WithTimeout(ctx, tetherKeepAlive/2)
	defer cancel()
	// It fails while the sandbox restarts, and whoever uses it finds out if it is gone.
	_ = b.withRuntime(ctx, ref, func(runtime sdk.Runtime) error {
		_, err := runtime.Stat(ctx, sdk.StatRequest{Path: "."})
		return err
	})
}
