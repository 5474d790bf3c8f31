package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// probation is a sandbox's lifetime until it is ready. One that nobody
	// hears of ends by itself after that.
	probation = time.Minute

	// createPatience is how long an unanswered create gets to show up before
	// another is sent.
	createPatience = 10 * time.Second

	searchInterval  = 250 * time.Millisecond
	cleanupDeadline = 30 * time.Second
)

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	plan, err := translate(req.Spec)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	unlock, err := b.journal.lock(ctx, req.Ref.ID)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	defer unlock()

	found, err := b.awaitCreates(ctx, req.Ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	fresh := len(found) == 0
	if fresh {
		if found, err = b.sendCreate(ctx, req, plan); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	req.Ref.BackendID = found[0].ID
	sandbox, err := b.furnish(ctx, req, plan, found[1:])
	if err != nil && fresh {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, b.deleteAll(ctx, found))
	}
	return sandbox, err
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupDeadline)
}

// claim returns the owner's sandboxes with an id, and refuses an id that
// another owner holds.
func (b *backend) claim(ctx context.Context, ref sdk.Ref) ([]control.Sandbox, error) {
	found, err := b.holders(ctx, ref)
	if err != nil {
		return nil, err
	}
	for _, sandbox := range found {
		if !ownedBy(ref.Owner)(sandbox) {
			return nil, sdk.Errorf(sdk.CodeDenied, "sandbox %s (%s at E2B) belongs to another sbx state; use that state to manage it", ref.ID, sandbox.ID)
		}
		b.journal.settle(ref.ID, sandbox.Metadata[keyAttempt])
	}
	return found, nil
}

// awaitCreates is claim, with time for an unanswered create to take effect.
func (b *backend) awaitCreates(ctx context.Context, ref sdk.Ref) ([]control.Sandbox, error) {
	for {
		found, err := b.claim(ctx, ref)
		if err != nil || len(found) > 0 || !b.journal.pending(ref.ID, createPatience) {
			return found, err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return nil, err
		}
	}
}

// sendCreate returns the new sandbox, followed by any that earlier requests
// have made meanwhile.
func (b *backend) sendCreate(ctx context.Context, req sdk.CreateRequest, plan blueprint) ([]control.Sandbox, error) {
	id := req.Ref.ID
	template, egress, err := b.origin(ctx, req, plan)
	if err != nil {
		return nil, err
	}
	var made control.Sandbox
	err = b.journal.send(ctx, id, func(ctx context.Context, attempt string) (err error) {
		made, err = b.api.Create(ctx, control.NewSandbox{
			Template: template, Lifetime: probation, Egress: egress, AutoPause: plan.AutoPause, PublicPorts: plan.PublicPorts,
			Metadata: map[string]string{
				keyID: id, keyOwner: req.Ref.Owner, keyName: fmt.Sprintf("%.100s", req.Name), keyAttempt: attempt,
				keyCreated: time.Now().UTC().Format(time.RFC3339Nano), keyLifetime: encode(req.Spec.Lifetime), keyPorts: encode(req.Spec.Ports),
				keyTemplate: plan.Template, keyUser: plan.User, keyAutoPause: strconv.FormatBool(plan.AutoPause),
			},
		})
		return err
	})
	switch {
	case control.StatusOf(err) == http.StatusNotFound && req.Snapshot != "":
		return nil, errNoSnapshot(req.Snapshot)
	case control.StatusOf(err) == http.StatusNotFound:
		return nil, sdk.Errorf(sdk.CodeInvalid, "E2B has no template %q for this account; check its name, or build it first", plan.Template)
	case sdk.CodeOf(err) == sdk.CodeUnavailable:
		if found, _ := b.awaitCreates(ctx, req.Ref); len(found) > 0 {
			return found, nil
		}
		return nil, err
	case err != nil:
		return nil, err
	}
	var strays []control.Sandbox
	if b.journal.pending(id, b.journal.requestLife) {
		strays, _ = b.claim(ctx, req.Ref) // what this misses ends with its probation, or with Destroy
	}
	return slices.Insert(slices.DeleteFunc(strays, func(s control.Sandbox) bool { return s.ID == made.ID }), 0, made), nil
}

// outlast returns a context that ends a while after ctx does, and has no deadline.
func outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}

// furnish makes a sandbox ready, from wherever an earlier Create left it.
func (b *backend) furnish(ctx context.Context, req sdk.CreateRequest, plan blueprint, strays []control.Sandbox) (sdk.Sandbox, error) {
	if err := b.deleteAll(ctx, strays); err != nil {
		return sdk.Sandbox{}, err
	}
	m, err := b.wake(ctx, req.Ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if envdTooOld(m.EnvdVersion) {
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeUnsupported, "template %q has envd %s, and sbx needs 0.5.2 or later; rebuild the template", plan.Template, m.EnvdVersion)
	}
	if req.Snapshot != "" {
		if err := b.link(m).detach(ctx, plan.egress); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	if err := b.link(m).prepare(ctx); err != nil {
		return sdk.Sandbox{}, fmt.Errorf("preparing template %q: %w", plan.Template, err)
	}
	m.notes.Lifetime, m.notes.Ports = req.Spec.Lifetime, req.Spec.Ports
	return b.grantLifetime(ctx, m)
}

// envdTooOld reports whether a version cannot close a command's input.
func envdTooOld(version string) bool {
	var v [3]int
	_, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &v[0], &v[1], &v[2])
	return err == nil && slices.Compare(v[:], []int{0, 5, 2}) < 0
}

func (b *backend) deleteAll(ctx context.Context, sandboxes []control.Sandbox) error {
	for _, sandbox := range sandboxes {
		if err := b.api.Delete(ctx, sandbox.ID); err != nil {
			return fmt.Errorf("deleting %s: %w", sandbox.ID, err)
		}
	}
	return nil
}

// Destroy goes by the journal and not by req.Unsettled: a Create that succeeded
// may have an earlier request still under way.
func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	unlock, err := b.journal.lock(ctx, req.Ref.ID)
	if err != nil {
		return err
	}
	defer unlock()
	for {
		found, err := b.claim(ctx, req.Ref)
		if err == nil {
			err = b.deleteAll(ctx, found)
		}
		if err == nil {
			b.journal.reading(req.Ref.ID).end()
		}
		if err != nil || !b.journal.pending(req.Ref.ID, b.journal.requestLife) {
			return err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return fmt.Errorf("waiting for a create that E2B never answered, which can take %s: %w", b.journal.requestLife, err)
		}
	}
}
