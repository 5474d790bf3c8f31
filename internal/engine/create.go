package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"path/filepath"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (t *task) create(ctx context.Context) error {
	want, err := t.desire(ctx, nil, t.desires[t.address].declared.Pending)
	if err != nil {
		return err
	}
	cached, release, err := t.claimSetup(ctx, want)
	if err != nil {
		return err
	}
	defer release()
	if cached != nil {
		if want, err = t.cached(ctx, want, cached); err != nil {
			return err
		}
	}
	setupSecrets, err := setupDigests(t.store, want.declared)
	if err != nil {
		return err
	}
	t.record = model.Record{
		ID: t.record.ID, Instance: t.project.instance, Address: t.address, Folder: t.project.folder(), Name: t.name(),
		Seed: rand.Text(), NestedData: true, Private: t.tethers != nil, SetupSecrets: setupSecrets,
		DestroyAfterRun: t.transient != nil && t.transient(want.Spec),
		Unsettled:       true, Spec: want.Spec, Scope: want.Host.Scope, CreatedAt: time.Now().UTC().Truncate(time.Millisecond),
	}
	t.record.Throwaway = t.throwaway && t.record.DestroyAfterRun
	if want.from != nil {
		t.record.SetupSecrets = want.from.Of.SetupSecrets
	}
	if err := t.save(ctx, model.PhaseCreating, nil); err != nil {
		return err
	}
	if err = t.build(ctx, want, release); err == nil {
		return nil
	}
	if t.record.WorkspacePath != "" && ctx.Err() == nil {
		t.sandbox(want.backend).runHook(ctx, model.OnError, secretValues(want.declared))
	}
	if cleanupErr := t.remove(ctx, want.backend); cleanupErr != nil {
		return sdk.Errorf(sdk.CodeInternal, "%v\nIt could not be removed either: %w\nIts record is kept, and the next apply or destroy tries again.", err, cleanupErr)
	}
	return err
}

// build takes a recorded intent to a ready sandbox. It calls setUp once others
// need no longer wait for its setup.
func (t *task) build(ctx context.Context, want *desire, setUp func()) (err error) {
	first, key := want.under(want.buildPolicy()), want.key
	var withheld []string
	if key != nil {
		withheld = ownVariables(want.Spec)
	}
	if err := t.bringIntoBeing(ctx, want, first); err != nil {
		return err
	}
	if from := want.from; want.declared.UsesSelf {
		want, err = t.desire(ctx, nil, true)
		if err == nil && from != nil && key != nil {
			want, err = t.cached(ctx, want, from)
		}
		if err != nil {
			return err
		}
		t.record.Spec = want.Spec
	}
	if err := t.fill(ctx, want); err != nil {
		return err
	}
	notes := want.held.notes // a copy of a snapshot has its original's
	if want.from == nil {
		notes = t.noteSetup(ctx, want, changes.Copy.NoteSent)
	}
	if err := t.runSetup(ctx, want, withheld); err != nil {
		return err
	}
	if key != nil && want.setsUp() {
		t.saveSetup(ctx, want, key)
	}
	setUp()
	if final := want.Spec.ForBackend(); !first.Equal(final) {
		t.progress("sealing")
		if err := t.reshape(ctx, want.backend, final); err != nil {
			return err
		}
	}
	if err := t.giveSecrets(ctx, want, nil); err != nil {
		return err
	}
	if err := t.runServices(ctx, want, nil); err != nil {
		return err
	}
	if command, declared := want.Spec.Hooks[model.OnReady]; declared {
		if err := t.runStage(ctx, t.sandbox(want.backend), want, `hook "on_ready"`, Command{Command: command, Timeout: readyTimeout}); err != nil {
			return err
		}
	}
	_, hasHook := want.Spec.Hooks[model.OnReady]
	if key != nil || want.from == nil && (want.setsUp() || hasHook || len(want.Spec.Services) > 0) {
		notes = t.noteSetup(ctx, want, changes.Copy.NoteSetup)
	}
	return t.save(ctx, model.PhaseReady, want.files.with(notes))
}

// bringIntoBeing has the backend create the sandbox, from its snapshot if it has one.
func (t *task) bringIntoBeing(ctx context.Context, want *desire, spec sdk.Spec) error {
	if want.Spec.Workspace.Mount {
		if err := t.project.engine.watchMount(ctx, want.Spec.Workspace.Source); err != nil {
			return err
		}
	}
	req := sdk.CreateRequest{Ref: t.ref(), Spec: spec, Name: t.record.Name, Progress: t.progress}
	if want.from != nil {
		req.Snapshot = want.from.ID
		used := *want.from
		used.UsedAt = t.record.CreatedAt
		if err := t.store.PutSnapshot(ctx, used, nil); err != nil {
			return err
		}
		if used.Kind == model.SnapshotSetup {
			t.progress("setup from cache")
		} else {
			t.progress("copying the snapshot")
		}
		t.project.engine.shareBaseline(used.ID, t.record.ID)
	}
	created := t.tether(want)
	sandbox, err := want.backend.Create(ctx, req)
	if err != nil {
		t.record.Unsettled = !refused(err)
		return err
	}
	if err := t.adopt(want.backend, sandbox); err != nil {
		return err
	}
	created(t.ref())
	t.resolver.cfg.SetFacts(t.address, factsOf(t.record))
	return nil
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
