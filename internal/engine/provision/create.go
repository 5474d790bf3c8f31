package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

const hookTimeout = 30 * time.Minute // of on_ready and on_update, as for a setup step

// create records a new sandbox and builds it.
func (t *task) create(ctx context.Context) error {
	want, err := t.planned(ctx, nil)
	if err != nil {
		return err
	}
	cached, unlockSetup, err := t.lockSetup(ctx, want)
	if err != nil {
		return err
	}
	defer unlockSetup()
	setup, release := t.resolver.findExported(ctx, want, cached, t.holdIntact)
	defer release()
	if setup != nil {
		if cached = setup.Snapshot(); want.isWholeSetup(cached) {
			unlockSetup()
		}
	}
	if cached != nil {
		if want, err = t.fromCache(ctx, want, cached); err != nil {
			return err
		}
		want.imported = setup
	}
	record, err := t.newRecord(want)
	if err != nil {
		return err
	}
	t.box = sandbox.New(t.project, t.store, want.backend, record)
	if err := t.box.Save(ctx, model.PhaseCreating, nil); err != nil {
		return err
	}
	if err := t.build(ctx, want, unlockSetup); err != nil {
		return t.abandon(ctx, want, err)
	}
	return nil
}

// withRefusals adds to a failed build's error what its allowlist refused, since the log
// goes with the sandbox.
func (t *task) withRefusals(ctx context.Context, want *desired, err error) error {
	policy, name := want.Spec.Policy, "policy"
	if want.runsSetup() && want.Spec.SetupPolicy != nil && !t.sealed {
		policy, name = *want.Spec.SetupPolicy, "setup_policy"
	}
	if policy.Network.Mode != sdk.NetworkAllowlist {
		return err
	}
	if refusals := t.box.DescribeRefusals(ctx, time.Time{}, name, sandbox.SecretValues(want.declared)); refusals != "" {
		return fmt.Errorf("%w\n%s", err, refusals)
	}
	return err
}

func (t *task) newRecord(want *desired) (record model.Record, err error) {
	record = model.Record{
		ID: t.id, Instance: t.project.Instance, Address: t.address, Folder: t.project.Folder(), Name: t.name(),
		Spec: want.Spec, Scope: want.Host.Scope, Seed: rand.Text(), DataSeed: want.dataSeed, CreatedAt: time.Now().UTC().Truncate(time.Millisecond),
		Unsettled: true, NestedData: true, Private: t.options.Lease != nil, DestroyAfterRun: t.destroysAfterRun(want.Spec),
	}
	record.Throwaway = t.options.Throwaway && record.DestroyAfterRun
	if want.runsSetup() {
		record.SetupSecrets, err = sandbox.DigestSetupSecrets(t.store, want.declared)
	}
	if want.from != nil {
		// Its files may hold the values that the cached steps had.
		earlier := slices.DeleteFunc(slices.Clone(want.from.Of.SetupSecrets), func(digest string) bool { return slices.Contains(record.SetupSecrets, digest) })
		record.SetupSecrets = slices.Sorted(slices.Values(append(earlier, record.SetupSecrets...)))
		record.Placeholders = want.from.Of.Placeholders
	}
	return record, err
}

// name is what a backend's own tools should call the sandbox.
func (t *task) name() string {
	parts := []string{cmp.Or(t.resolver.cfg.Name(), filepath.Base(t.project.Source.Root))}
	if key := t.project.Instance.Key; key != model.DefaultInstance {
		parts = append(parts, key)
	}
	return strings.Join(append(parts, t.address.Words()...), "-")
}

// build takes a sandbox from its first record to ready. It calls unlockSetup once others
// need no longer wait for its setup.
func (t *task) build(ctx context.Context, want *desired, unlockSetup func()) (err error) {
	caching := setupCaching{keys: want.keys}
	if caching.wanted() {
		caching.withheld = selfVariables(want.Spec)
	}
	if want, err = t.createFromAny(ctx, want); err != nil {
		return err
	}
	t.publishFacts()
	unsealed := want.unsealed()
	if from, base := want.from, want.base; want.declared.UsesSelf {
		want, err = t.resolveAgain(ctx, nil)
		if err == nil && from != nil && caching.wanted() {
			want, err = t.fromCache(ctx, want, from)
		} else if err == nil && base != nil {
			want, err = t.fromBase(ctx, want, base)
		}
		if err != nil {
			return err
		}
		t.box.Record.Spec = want.Spec
	}
	if err := t.removeImageRepository(ctx, want); err != nil {
		return err
	}
	if err := t.sync(ctx, want); err != nil {
		return err
	}
	t.filled = want
	var original model.Record
	if want.from != nil {
		original = want.from.Of
	}
	if err := t.syncHome(ctx, want, original); err != nil {
		return err
	}
	notes, err := t.noteSynced(ctx, want)
	if err != nil {
		return err
	}
	t.image = notes.OfImage()
	initial := want.files.With(t.image)
	if err := t.runSetup(ctx, want, caching, initial); err != nil {
		return err
	}
	unlockSetup()
	if err := t.sealAndStart(ctx, want, unsealed); err != nil {
		return err
	}
	_, hasHook := want.Spec.Hooks[model.OnReady]
	if caching.wanted() || want.from == nil && (want.runsSetup() || hasHook || len(want.Spec.Services) > 0) {
		notes = work.NoteInitial(ctx, t.box, initial, changes.Copy.NoteSetup)
		if err := t.noteHome(ctx); err != nil {
			return err
		}
	}
	return t.box.Save(ctx, model.PhaseReady, want.files.With(notes))
}

// createFromAny has the backend make the sandbox, from a base if it can have one.
func (t *task) createFromAny(ctx context.Context, want *desired) (*desired, error) {
	if t.wantsBase(want) {
		if based, err := t.createFromBase(ctx, want); based != nil || err != nil {
			return based, err
		}
	}
	return want, t.createOnBackend(ctx, want)
}

// createOnBackend has the backend make the sandbox, from its snapshot if it has one.
func (t *task) createOnBackend(ctx context.Context, want *desired) error {
	if want.Spec.Workspace.Mount {
		if err := t.project.Engine.WatchMount(ctx, want.Spec.Workspace.Source); err != nil {
			return err
		}
	}
	req := sdk.CreateRequest{Spec: want.unsealed(), ShortLived: t.box.Record.DestroyAfterRun, HostPorts: t.hostPorts, Progress: t.progress}
	if want.imported != nil {
		req.ImportFile = want.imported.File()
		t.progress("setup from cache")
		want.exports().Touch(*want.imported)
		t.refillBaseline(want)
	} else if from := cmp.Or(want.from, want.base); from != nil {
		used := *from
		req.Snapshot, used.UsedAt = used.ID, t.box.Record.CreatedAt
		if err := t.store.PutSnapshot(ctx, used, nil); err != nil {
			return err
		}
		if used.Kind == model.SnapshotSetup {
			t.progress("setup from cache")
		} else if want.base == nil {
			t.progress("copying the snapshot")
		}
		t.project.Engine.CopyBaseline(used.ID, t.id)
	}
	created := t.holdLease(want)
	if err := t.box.Create(ctx, req); err != nil {
		return err
	}
	created(t.box.Ref())
	return nil
}

// sealAndStart gives the sandbox its final policy, its secrets and its services, and runs on_ready.
func (t *task) sealAndStart(ctx context.Context, want *desired, unsealed sdk.Spec) error {
	if final := want.Spec.ForBackend(); !unsealed.Equal(final) {
		t.progress("sealing")
		if err := t.box.Update(ctx, final); err != nil {
			return err
		}
		t.publishFacts() // a port with a host_ip may have its address only now
	}
	t.sealed = true
	if err := t.installCredentials(ctx, want); err != nil {
		return err
	}
	if err := t.sendSecrets(ctx, want, nil); err != nil {
		return err
	}
	if err := t.box.ReconcileServices(ctx, nil, want.declared, t.progress); err != nil {
		return err
	}
	if command, declared := want.Spec.Hooks[model.OnReady]; declared {
		return t.runStep(ctx, want, `hook "on_ready"`, sandbox.Command{Command: command, Timeout: hookTimeout}, want.Spec)
	}
	return nil
}
