package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// swap creates a sandbox, and destroys the one that it replaces only once it is ready.
// After a kill, a plan keeps the newest sandbox that was finished.
func (t *task) swap(ctx context.Context, before *model.Observed) error {
	old := &task{applier: t.applier, address: t.address, action: plan.Delete, record: before.Record, reason: recovery.Restore}
	b, err := t.reach(ctx, old.record)
	if err != nil {
		return err
	}
	box := old.sandbox(b)
	if _, err := box.saveWork(ctx, old.reason, nil); err != nil {
		return err
	}
	stopped := before.Status == model.StatusRunning && usesHostPorts(before.Spec) && t.desires[t.address].Host.Support(sdk.CapStop).Available
	if stopped {
		t.progress("stopping the old sandbox, which holds its ports")
		box.runHook(ctx, model.OnDestroy, nil)
		if _, err := b.Stop(ctx, box.ref); err != nil {
			return fmt.Errorf("stopping the old sandbox: %w", err)
		}
	}
	err = t.create(ctx)
	if err == nil {
		return failure("destroy the old", t.address, old.destroy(context.WithoutCancel(ctx)))
	}
	t.resolver.cfg.SetFacts(t.address, factsOf(old.record))
	if stopped {
		err = errors.Join(err, failure("start the old", t.address, box.start(context.WithoutCancel(ctx))))
	}
	t.project.notice("%s is kept as it was.", t.address)
	return err
}

// usesHostPorts reports whether two such sandboxes could not run side by side. With an
// open network, servers may listen on the machine's own loopback.
func usesHostPorts(spec model.Spec) bool {
	_, hasHook := spec.Hooks[model.OnReady]
	return slices.ContainsFunc(spec.Ports, func(port sdk.Port) bool { return port.HostPort != 0 }) ||
		spec.Policy.Network.Mode == sdk.NetworkOpen && (hasHook || len(spec.Services) > 0)
}
