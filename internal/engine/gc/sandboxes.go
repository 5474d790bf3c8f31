package gc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// collectInstance skips an instance that another command is changing.
func (c *collector) collectInstance(ctx context.Context, p *project.Project) error {
	unlock, err := c.store.Lock(ctx, state.LockRequest{Name: state.InstanceLock(p.Instance), Operation: "gc"})
	if _, busy := errors.AsType[*state.LockedError](err); busy {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	observed, err := p.List(ctx)
	if err != nil {
		return err
	}
	c.warn(engine.Unreachable(observed))

	var deletes []plan.Change
	for i, o := range observed {
		reason := garbageBecause(o)
		if reason == "" {
			if o.Status == model.StatusRunning && o.Detail != "" { // as for a frozen guest, which cannot expire
				c.warn(diag.About(o.Address, sdk.CodeUnavailable, fmt.Sprintf("%s of %s, instance %s, does not answer", o.Address, o.Project, o.Key), "%s", diag.Sentence(o.Detail)))
			}
			continue
		}
		user, err := sandbox.UsedBy(ctx, p, o.Record)
		if err != nil {
			return err
		}
		// In shared state a live run can be without its lock for a moment. If the run
		// is dead, its lease is about to expire, and a later gc removes the sandbox.
		mayBeInUse := p.Engine.Shared() && o.Leased() && o.Status == model.StatusRunning
		if user == "" && !mayBeInUse {
			deletes = append(deletes, plan.Remove(&observed[i], reason))
		}
	}
	left := map[string]bool{}
	if !c.DryRun && len(deletes) > 0 {
		_, err = provision.NewRemoval(p, recovery.GC, deletes).Apply(ctx, provision.ApplyOptions{})
		records, readErr := p.Records(ctx)
		if readErr != nil {
			return errors.Join(err, readErr)
		}
		left = idsOf(records)
	}
	for _, change := range deletes {
		if o := change.Before; !left[o.ID] {
			c.removed(o.Spec.Backend.Name, fmt.Sprintf("%s of %s, instance %s", o.Address, o.Project, o.Key), change.Reason, o.ID)
		}
	}
	return err
}

func idsOf(records []model.Record) map[string]bool {
	ids := make(map[string]bool, len(records))
	for _, record := range records {
		ids[record.ID] = true
	}
	return ids
}

// garbageBecause says why a sandbox that no command is using can go, or is "".
func garbageBecause(o model.Observed) string {
	switch {
	case o.Status == model.StatusUnreachable:
		return ""
	case o.DestroyAfterRun:
		return "its run died"
	case o.Status == model.StatusExpired:
		return "it has expired"
	case !o.Phase.Usable():
		return fmt.Sprintf("sbx was interrupted while %s it", o.Phase)
	default:
		return ""
	}
}

// collectUnrecorded removes a backend's sandboxes that have no record, and what
// sandboxes that are gone had shared.
func (c *collector) collectUnrecorded(ctx context.Context, b *engine.Backend) error {
	owner := c.store.Owner()
	listed, err := b.List(ctx, sdk.ListRequest{Owner: owner})
	if err != nil {
		return fmt.Errorf("listing the sandboxes of %s: %w", b.Plugin, err)
	}
	candidates, collectErr := c.collectShared(ctx, b, sdk.CollectRequest{Owner: owner, Grace: c.Grace})
	for _, found := range listed {
		old := !found.CreatedAt.IsZero() && time.Since(found.CreatedAt) >= c.Grace
		if old || c.Grace == 0 || found.Cause == sdk.CauseExpired {
			candidates = append(candidates, sdk.Ref{ID: found.ID, Owner: owner, BackendID: found.BackendID})
		}
	}
	// A sandbox is recorded before it is created, so records that are read after the
	// listing include every listed sandbox that is wanted.
	records, err := c.store.All(ctx)
	if err != nil {
		return err
	}
	recorded, errs := idsOf(records), []error{collectErr}
	for _, ref := range candidates {
		switch {
		case recorded[ref.ID]:
		case ref.Owner == owner:
			errs = append(errs, c.destroyUnrecorded(ctx, b, ref, noRecord))
		case c.mayRemoveForeign(ctx, b, ref):
			errs = append(errs, c.destroyUnrecorded(ctx, b, ref, "it is another state's, and has expired"))
		}
	}
	return errors.Join(errs...)
}

const noRecord = "it has no record"

// collectShared has the backend remove what no sandbox uses. It returns the sandboxes
// that the backend proposes for removal.
func (c *collector) collectShared(ctx context.Context, b *engine.Backend, req sdk.CollectRequest) ([]sdk.Ref, error) {
	req.DryRun = c.DryRun
	found, err := b.Collect(ctx, req)
	for _, what := range found.Removed {
		c.removed(b.Plugin, what, "nothing uses it", "")
	}
	if err != nil {
		err = fmt.Errorf("collecting on %s: %w", b.Plugin, err)
	}
	return found.Sandboxes, err
}

// mayRemoveForeign decides about another state's sandbox, which must have expired. If
// the backend still has its files, its owner can pull them, and could not reach what
// this state saved. So it stays for as long as saved work does, except with --discard.
func (c *collector) mayRemoveForeign(ctx context.Context, b *engine.Backend, ref sdk.Ref) bool {
	host, hostErr := b.Host(ctx)
	now, err := b.Inspect(ctx, ref)
	if hostErr != nil || err != nil || now.Status == sdk.StatusRunning || now.Cause != sdk.CauseExpired {
		return false
	}
	longAgo := !now.ExpiresAt.IsZero() && time.Since(now.ExpiresAt) >= recovery.Lifetime
	return longAgo || c.project.Options.Discard || !host.Support(sdk.CapStoppedFiles).Available
}

func (c *collector) destroyUnrecorded(ctx context.Context, b *engine.Backend, ref sdk.Ref, reason string) error {
	if !c.DryRun {
		// With no record of what it was sent, all that is in its workspace counts as work.
		if _, err := work.SaveAll(ctx, sandbox.Unrecorded(c.project, c.store, b, ref), recovery.GC); err != nil {
			return err
		}
		if err := b.Destroy(ctx, sdk.DestroyRequest{Ref: ref}); err != nil {
			return fmt.Errorf("destroying sandbox %s of %s: %w", ref.ID, b.Plugin, err)
		}
	}
	c.removed(b.Plugin, "sandbox "+ref.ID, reason, ref.ID)
	return nil
}
