package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// swap creates a sandbox, and destroys the one that it replaces only once it is ready.
// After a kill, the next plan keeps the newest sandbox that was provisioned.
func (t *task) swap(ctx context.Context, before *model.Observed) error {
	old, err := sandbox.Reach(ctx, t.project, t.route, before.Record)
	if err != nil {
		return err
	}
	if _, err := work.SaveAll(ctx, old, recovery.Restore); err != nil {
		return err
	}
	stop := before.Status == model.StatusRunning && (usesHostPorts(before.Spec) || len(before.Spec.ServiceCaches()) > 0) && t.desired[t.address].Host.Support(sdk.CapStop).Available
	if stop {
		t.progress("stopping the old sandbox, which holds its ports or its data")
		old.RunHook(ctx, model.OnDestroy, nil)
		if err := old.Stop(ctx); err != nil {
			return fmt.Errorf("stopping the old sandbox: %w", err)
		}
	}
	err = t.create(ctx)
	if ctx = context.WithoutCancel(ctx); err == nil {
		return diag.Failed("destroy the old", t.address, t.destroy(ctx, old.Record, recovery.Restore))
	}
	t.resolver.cfg.SetFacts(t.address, project.FactsOf(old.Record))
	if stop {
		err = errors.Join(err, diag.Failed("start the old", t.address, old.Resume(ctx)))
	}
	t.project.Notice("%s is kept as it was.", t.address)
	return err
}

// usesHostPorts reports whether two such sandboxes could not run side by side. With an
// open network, servers may listen on the machine's own loopback.
func usesHostPorts(spec model.Spec) bool {
	_, hasHook := spec.Hooks[model.OnReady]
	return slices.ContainsFunc(spec.Ports, func(port sdk.Port) bool { return port.HostPort != 0 }) ||
		spec.Policy.Network.Mode == sdk.NetworkOpen && (hasHook || len(spec.Services) > 0)
}
