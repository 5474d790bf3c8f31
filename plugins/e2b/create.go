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
	// initialLifetime is a sandbox's timeout until it is ready, so that one whose create reply was lost expires soon.
	initialLifetime = time.Minute

	// createTimeout is how long to wait for an unanswered create to take effect before sending another.
	createTimeout = 10 * time.Second

	searchInterval = 250 * time.Millisecond
	cleanupTimeout = 30 * time.Second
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
	sandbox, err := b.initialize(ctx, req, plan, found[1:])
	if err != nil && fresh {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, b.deleteAll(ctx, found))
	}
	return sandbox, err
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// findOwned returns the owner's sandboxes with ref's id. It fails if another owner has that id.
func (b *backend) findOwned(ctx context.Context, ref sdk.Ref) ([]control.Sandbox, error) {
	found, err := b.findByID(ctx, ref)
	if err != nil {
		return nil, err
	}
	for _, sandbox := range found {
		if !ownedBy(ref.Owner)(sandbox) {
			return nil, sdk.Errorf(sdk.CodeDenied, "sandbox %s (%s at E2B) belongs to another sbx state; use that state to manage it", ref.ID, sandbox.ID)
		}
		b.journal.forget(ref.ID, sandbox.Metadata[keyAttempt])
	}
	return found, nil
}

// awaitCreates is findOwned, but waits for an unanswered create to take effect.
func (b *backend) awaitCreates(ctx context.Context, ref sdk.Ref) ([]control.Sandbox, error) {
	for {
		found, err := b.findOwned(ctx, ref)
		if err != nil || len(found) > 0 || !b.journal.pending(ref.ID, createTimeout) {
			return found, err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return nil, err
		}
	}
}

// sendCreate returns the new sandbox, followed by any that earlier requests
// have made meanwhile.
func (b *backend) sendCreate(ctx context.Context, req sdk.CreateRequest, plan createPlan) ([]control.Sandbox, error) {
	id := req.Ref.ID
	template, egress, err := b.origin(ctx, req, plan)
	if err != nil {
		return nil, err
	}
	var made control.Sandbox
	err = b.journal.send(ctx, id, func(ctx context.Context, attempt string) (err error) {
		made, err = b.api.Create(ctx, control.NewSandbox{
			Template: template, Lifetime: initialLifetime, Egress: egress, AutoPause: plan.AutoPause || !req.Throwaway, PublicPorts: plan.PublicPorts,
			Metadata: map[string]string{
				keyID: id, keyOwner: req.Ref.Owner, keyName: fmt.Sprintf("%.100s", req.Name), keyAttempt: attempt,
				keyCreated: time.Now().UTC().Format(time.RFC3339Nano), keyLifetime: encode(req.Spec.Lifetime), keyPorts: encode(req.Spec.Ports),
				keyTemplate: plan.Template, keyUser: plan.User, keyAutoPause: strconv.FormatBool(plan.AutoPause), keyHeaders: encode(plan.credentialSettings),
				keyKeeps: strconv.FormatBool(!req.Throwaway),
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
	var duplicates []control.Sandbox
	if b.journal.pending(id, b.journal.requestLife) {
		duplicates, _ = b.findOwned(ctx, req.Ref) // one that is missed expires after initialLifetime, or Destroy removes it
	}
	return slices.Insert(slices.DeleteFunc(duplicates, func(s control.Sandbox) bool { return s.ID == made.ID }), 0, made), nil
}

// withGrace returns a context that is cancelled some time after ctx is, and has no deadline.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}

// initialize makes a sandbox ready. It can resume after an interrupted Create.
func (b *backend) initialize(ctx context.Context, req sdk.CreateRequest, plan createPlan, duplicates []control.Sandbox) (sdk.Sandbox, error) {
	if err := b.deleteAll(ctx, duplicates); err != nil {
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
		if err := b.client(m).detach(ctx, plan.egress); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	// This makes the workspace, and checks that the template has what the scripts need.
	if err := b.client(m).run(ctx, subcommand{name: "prepare", args: []string{m.user()}, asRoot: true}); err != nil {
		return sdk.Sandbox{}, fmt.Errorf("preparing template %q: %w", plan.Template, err)
	}
	m.notes.Lifetime, m.notes.Ports, m.notes.Credentials = req.Spec.Lifetime, req.Spec.Ports, plan.credentialSettings
	return b.applyLifetime(ctx, m)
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

// Destroy uses the journal rather than req.Unsettled: even after a successful Create, an earlier
// request may still be in flight.
func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	unlock, err := b.journal.lock(ctx, req.Ref.ID)
	if err != nil {
		return err
	}
	defer unlock()
	for {
		found, err := b.findOwned(ctx, req.Ref)
		if err == nil {
			err = b.deleteAll(ctx, found)
		}
		if err == nil {
			b.journal.readSession(req.Ref.ID).end()
		}
		if err != nil || !b.journal.pending(req.Ref.ID, b.journal.requestLife) {
			return err
		}
		if err := sdk.Sleep(ctx, searchInterval); err != nil {
			return fmt.Errorf("waiting for a create that E2B never answered, which can take %s: %w", b.journal.requestLife, err)
		}
	}
}
