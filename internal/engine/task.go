package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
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
	reason  recovery.Reason // for the work that it saves
}

// taskOn is a task that belongs to no plan, and so can only reshape and save.
func (p *Project) taskOn(ctx context.Context, record model.Record) (*task, error) {
	store, err := p.engine.store(ctx)
	return &task{applier: &applier{project: p, store: store}, address: record.Address, record: record}, err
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
		manifest = holds.encoded()
		t.record.Manifest = manifest.key
	}
	return t.store.Put(context.WithoutCancel(ctx), t.record, manifest.data)
}

// adopt takes a backend's word on a sandbox that should now be running.
func (t *task) adopt(b *backend, sandbox sdk.Sandbox) error {
	if t.record.WorkspacePath != "" && sandbox.WorkspacePath != t.record.WorkspacePath {
		return b.blame("moved the workspace from %s to %s, which takes a replacement", t.record.WorkspacePath, sandbox.WorkspacePath)
	}
	t.record.Unsettled = false
	t.record.Adopt(sandbox)
	return nil
}

// desire returns what was planned, or afresh with the values that have become known since.
func (t *task) desire(ctx context.Context, have *model.Observed, afresh bool) (want *desire, err error) {
	if want = t.desires[t.address]; afresh {
		if want, err = t.resolver.resolveAgain(ctx, t.address, have); err != nil {
			return nil, err
		}
	}
	if t.tethered(want.Spec, want.Host) {
		want = withTether(want)
	}
	return want, nil
}

// sandbox is the task's sandbox as it is now, for running commands in.
func (t *task) sandbox(b *backend) *Sandbox {
	return &Sandbox{project: t.project, record: t.record, backend: b, ref: t.ref()}
}

// copyFiles syncs the workspace, and leaves in want.files what that then holds.
func (t *task) copyFiles(ctx context.Context, want *desire) error {
	// A cache may hold what other sandboxes built, from other versions of the files.
	hasCaches := len(want.Spec.Caches) > 0
	var rewritten []string
	if hasCaches && want.from != nil {
		rewritten = slices.DeleteFunc(want.held.manifest.Rewritten(want.files.manifest), want.isInput)
	}
	if !want.Contents.Differs && len(rewritten) == 0 {
		return nil
	}
	t.progress("copying files")
	err := want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error {
		dir := cmp.Or(want.checkout, want.declared.Spec.Workspace.Source)
		options := workspace.SyncOptions{Exact: t.saved, Keep: want.held.notes.OldVersions()}
		options.Touch = hasCaches || t.action != plan.Create || want.from != nil
		held, err := want.held.manifest.Resending(ctx, runtime, rewritten)
		if err != nil {
			return err
		}
		sent, err := t.project.engine.baseline(t.record.ID).Sync(ctx, runtime, dir, held, want.files.manifest, options)
		if err == nil && !sent.Equal(want.files.manifest) {
			changes := workspace.Diff(want.files.manifest, sent)
			want.files, want.drifted = newContents(sent), slices.Concat(changes.Changed, changes.Removed)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("copying files in: %w", err)
	}
	return nil
}

func (t *task) destroy(ctx context.Context) error {
	b, err := t.reach(ctx, t.record)
	if err != nil {
		return sdk.Errorf(sdk.CodeOf(err), "%w\nIts record is kept.", err)
	}
	// No later command may look at that folder, and what a half-done pull has put there
	// must not pass for work that the host has.
	if err := t.project.mendSource(ctx, t.record.Spec.Workspace.Source); err != nil {
		t.project.notice("Warning: %v.", err)
	}
	if t.record.Phase.Provisioned() {
		if err := t.takeLeave(ctx, t.sandbox(b)); err != nil {
			return err
		}
		// Half a sandbox must not pass for a stopped one. But when state cannot be
		// written, destroying may be just what frees the disk, so only a lost
		// lock is a reason to stop.
		if err := t.save(ctx, model.PhaseDestroying, nil); err != nil && t.store.CheckLocks(ctx) != nil {
			return err
		}
	}
	return t.remove(ctx, b)
}

// takeLeave saves a sandbox's work and runs its hook. It looks again if time has passed
// in which there can be more.
func (t *task) takeLeave(ctx context.Context, box *Sandbox) error {
	box.record.Throwaway = box.record.Throwaway || t.throwaway
	saved, err := box.saveWork(ctx, t.reason, nil)
	if err != nil {
		return err
	}
	box.runHook(ctx, model.OnDestroy, nil)
	if _, hasHook := t.record.Spec.Hooks[model.OnDestroy]; saved || hasHook {
		_, err = box.saveWork(ctx, t.reason, nil)
	}
	return err
}

// remove destroys the sandbox, and forgets it only once it is gone.
func (t *task) remove(ctx context.Context, b *backend) error {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if t.resolver != nil && t.action == plan.Create {
		t.resolver.cfg.SetFacts(t.address, config.Facts{})
	}
	if err := b.Destroy(ctx, sdk.DestroyRequest{Ref: t.ref(), Unsettled: t.record.Unsettled, Name: t.record.Name}); err != nil {
		return err
	}
	// The record goes last, so that after a kill it still leads to what is left.
	if err := t.project.engine.baseline(t.record.ID).Remove(); err != nil {
		return err
	}
	if err := t.store.Delete(ctx, t.record.ID); err != nil || !t.record.Spec.Workspace.Mount {
		return err
	}
	return t.project.engine.unwatchMount(ctx, t.record.Spec.Workspace.Source)
}
