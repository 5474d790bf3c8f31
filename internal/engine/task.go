package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// cleanupTimeout bounds a destroy, which no cancellation stops.
const cleanupTimeout = 5 * time.Minute

// task does one thing to one sandbox. It records what it is about to do before
// it asks the backend, so that whatever is killed, the next plan knows.
type task struct {
	*applier
	address model.Address
	action  plan.Action
	record  model.Record
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

func (t *task) emit(event Event) {
	event.Address, event.Action, event.ID = t.address, t.action, t.record.ID
	t.project.emit(event)
}

func (t *task) progress(message string) { t.emit(Event{Type: EventProgress, Message: message}) }

func (t *task) ref() sdk.Ref { return refOf(t.store.Owner(), t.record) }

// save writes the record, and with it what the workspace holds unless that is
// nil. What has happened must be recorded even if the user has given up.
func (t *task) save(ctx context.Context, phase model.Phase, holds *contents) error {
	t.record.Phase = phase
	var manifest storedManifest
	if holds != nil {
		var err error
		if manifest, err = holds.encoded(); err != nil {
			return err
		}
		t.record.Manifest = manifest.key
	}
	return t.store.Put(context.WithoutCancel(ctx), t.record, manifest.data)
}

// adopt takes a backend's word on a sandbox that should now be running.
func (t *task) adopt(b *backend, sandbox sdk.Sandbox) error {
	switch {
	case sandbox.ID != t.record.ID:
		return b.blame("was asked about sandbox %s and answered about %q", t.record.ID, sandbox.ID)
	case sandbox.Status != sdk.StatusRunning:
		return b.blame("reported success with a sandbox that is %q", sandbox.Status)
	case !path.IsAbs(sandbox.WorkspacePath):
		return b.blame("gave the workspace path %q, which is not absolute", sandbox.WorkspacePath)
	case t.record.WorkspacePath != "" && sandbox.WorkspacePath != t.record.WorkspacePath:
		return b.blame("moved the workspace from %s to %s, which takes a replacement", t.record.WorkspacePath, sandbox.WorkspacePath)
	}
	t.record.Unsettled = false
	t.record.BackendID, t.record.WorkspacePath, t.record.HostPath = sandbox.BackendID, sandbox.WorkspacePath, sandbox.HostPath
	if t.record.Fingerprints == nil {
		t.record.Fingerprints = sandbox.Fingerprints
	}
	return nil
}

// desire returns what was planned, with the values that have become known since.
func (t *task) desire(ctx context.Context, have *model.Observed) (*desire, error) {
	if want := t.desires[t.address]; !want.declared.Pending {
		return want, nil
	}
	return t.resolver.resolveAgain(ctx, t.address, have)
}

func (t *task) create(ctx context.Context) error {
	want, err := t.desire(ctx, nil)
	if err != nil {
		return err
	}
	t.record = model.Record{
		ID: t.record.ID, Instance: t.project.instance, Address: t.address, Folder: t.project.source.Root, Name: t.name(),
		Unsettled: true, Spec: want.Spec, Scope: want.Host.Scope, CreatedAt: time.Now().UTC().Truncate(time.Millisecond),
	}
	if err := t.save(ctx, model.PhaseCreating, nil); err != nil {
		return err
	}
	if err = t.build(ctx, want); err == nil {
		return nil
	}
	if cleanupErr := t.remove(ctx, want.backend); cleanupErr != nil {
		return sdk.Errorf(sdk.CodeInternal, "%v\nIt could not be removed either: %w\nIts record is kept, and the next apply or destroy tries again", err, cleanupErr) //nolint:errorlint // only one of the two can give the kind
	}
	return err
}

// build takes a recorded intent to a ready sandbox.
func (t *task) build(ctx context.Context, want *desire) error {
	if want.Spec.Workspace.Mount {
		if err := t.project.engine.watchMount(ctx, want.Spec.Workspace.Source); err != nil {
			return err
		}
	}
	first := want.under(want.buildPolicy())
	sandbox, err := want.backend.Create(ctx, sdk.CreateRequest{Ref: t.ref(), Spec: first, Name: t.record.Name, Progress: t.progress})
	if err != nil {
		t.record.Unsettled = !refused(err)
		return err
	}
	if err := t.adopt(want.backend, sandbox); err != nil {
		return err
	}
	t.resolver.cfg.SetFacts(t.address, factsOf(t.record))
	if want.declared.UsesSelf {
		if want, err = t.resolver.resolveAgain(ctx, t.address, nil); err != nil {
			return err
		}
		t.record.Spec = want.Spec
	}
	if err := t.copyFiles(ctx, want); err != nil {
		return err
	}
	if err := t.runSetup(ctx, want); err != nil {
		return err
	}
	if final := want.Spec.ForBackend(); !first.Equal(final) {
		t.progress("sealing")
		if err := t.reshape(ctx, want.backend, final); err != nil {
			return err
		}
	}
	if err := t.giveSecrets(ctx, want, nil); err != nil {
		return err
	}
	return t.save(ctx, model.PhaseReady, want.files)
}

// refused reports whether the backend clearly said no, as opposed to a call
// that broke off and may yet take effect.
func refused(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeInvalid || code == sdk.CodeUnsupported || code == sdk.CodeDenied || code == sdk.CodeNotFound
}

// name is what a backend's own tools should call the sandbox.
func (t *task) name() string {
	parts := []string{cmp.Or(t.resolver.cfg.Name(), filepath.Base(t.project.source.Root))}
	if key := t.project.instance.Key; key != model.DefaultInstance {
		parts = append(parts, key)
	}
	parts = append(parts, t.address.Block)
	if t.address.Kind != model.NoKey {
		parts = append(parts, t.address.KeyText())
	}
	return strings.Join(parts, "-")
}

// giveSecrets replaces the secrets that the sandbox had, by name, with those it should have.
func (t *task) giveSecrets(ctx context.Context, want *desire, had map[string]string) error {
	if len(want.declared.Secrets)+len(had) == 0 {
		return nil
	}
	err := want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error {
		return runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: want.declared.Secrets})
	})
	if err != nil {
		return fmt.Errorf("passing on its secrets: %w", err)
	}
	return nil
}

func (t *task) copyFiles(ctx context.Context, want *desire) error {
	if !want.Contents.Differs {
		return nil
	}
	t.progress("copying files")
	err := want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error {
		return workspace.Sync(ctx, runtime, want.declared.Spec.Workspace.Source, want.held.manifest, want.files.manifest)
	})
	if err != nil {
		return fmt.Errorf("copying files in: %w", err)
	}
	return nil
}

// update also serves a start, which is an update with nothing to change.
func (t *task) update(ctx context.Context, have *model.Observed) error {
	want, err := t.desire(ctx, have)
	if err != nil {
		return err
	}
	if plan.Decide(want.Desired, have).Creates() {
		return sdk.Errorf(sdk.CodeInvalid, "now that its values are known, it needs replacing, which the plan did not show; apply again")
	}
	if t.action == plan.Update {
		if err := t.save(ctx, model.PhaseUpdating, newContents(workspace.Interrupted(want.held.manifest, want.files.manifest))); err != nil {
			return err
		}
	}
	if err := t.bringUp(ctx, want, have); err != nil {
		return err
	}
	if err := t.copyFiles(ctx, want); err != nil {
		return err
	}
	if want.Unseals() {
		if err := t.reshape(ctx, want.backend, want.Spec.ForBackend()); err != nil {
			return err
		}
	}
	if err := t.giveSecrets(ctx, want, have.Spec.Secrets); err != nil {
		return err
	}
	t.record.Spec = want.Spec
	return t.save(ctx, model.PhaseReady, want.files)
}

// bringUp leaves the sandbox running under its new spec, and open to a sync.
func (t *task) bringUp(ctx context.Context, want *desire, have *model.Observed) error {
	switch {
	case want.Unseals():
		return t.reshape(ctx, want.backend, want.under(writable(want.Spec.Policy)))
	case have.Unsettled || !want.Spec.ForBackend().Equal(have.Spec.ForBackend()):
		return t.reshape(ctx, want.backend, want.Spec.ForBackend())
	case have.Status == model.StatusStopped || have.Impaired != "":
		sandbox, err := want.backend.Start(ctx, t.ref())
		if err != nil {
			return err
		}
		return t.adopt(want.backend, sandbox)
	default:
		return nil
	}
}

func (t *task) destroy(ctx context.Context) error {
	b, err := t.reach(ctx, t.record)
	if err != nil {
		return fmt.Errorf("%w\nIts record is kept", err)
	}
	// Half a sandbox must not pass for a stopped one. But when state cannot be
	// written, destroying may be just what frees the disk, so go on regardless.
	if t.record.Phase.Whole() {
		if err := t.save(ctx, model.PhaseDestroying, nil); err != nil {
			t.project.engine.logger.Warn("destroying without a recorded intent", "error", err)
		}
	}
	return t.remove(ctx, b)
}

// remove destroys the sandbox, and forgets it only once it is gone.
func (t *task) remove(ctx context.Context, b *backend) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if t.resolver != nil && t.action == plan.Create {
		t.resolver.cfg.SetFacts(t.address, config.Facts{})
	}
	if err := b.Destroy(ctx, sdk.DestroyRequest{Ref: t.ref(), Unsettled: t.record.Unsettled, Name: t.record.Name}); err != nil {
		return err
	}
	if err := t.store.Delete(ctx, t.record.ID); err != nil || !t.record.Spec.Workspace.Mount {
		return err
	}
	return t.project.engine.unwatchMount(ctx, t.record.Spec.Workspace.Source)
}
