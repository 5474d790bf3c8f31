package localproc

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// backend stores everything about its sandboxes under root.
type backend struct {
	root       string
	stateHome  string // sbx's own folder
	caches     cacheStore
	unconfined bool

	probed atomic.Pointer[confinement]
}

var _ interface {
	sdk.Backend
	sdk.Reviewer
	sdk.Stopper
	sdk.FileKeeper
	sdk.Updater
	sdk.Waiter
	sdk.Collector
} = (*backend)(nil)

func (b *backend) box(id string) box { return box{root: b.root, id: id} }

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	spec, err := b.accept(ctx, req.Spec)
	if err == nil && spec.Isolation.UID != 0 {
		err = mkdirTraversable(b.root)
	}
	if err != nil {
		return sdk.Sandbox{}, err
	}
	x := b.box(req.Ref.ID)
	folderLock, err := x.records().Create(ctx, req.Ref.Owner, x.workspace())
	if err != nil {
		return sdk.Sandbox{}, err
	}
	defer folderLock.Release()
	switch made, err := x.readSpec(); {
	case err == nil:
		return b.ensureRunning(ctx, x, folderLock, made)
	case !errors.Is(err, errIncomplete):
		return sdk.Sandbox{}, err
	}
	spec.CreatedAt, spec.ShortLived = time.Now().UTC(), req.ShortLived
	spec.Reverts = (req.ShortLived || req.Snapshot != "") && spec.namespaced() && spec.Mount == nil && b.canRevert()
	switch {
	case req.ImportFile != "":
		err = x.importFrom(ctx, req.ImportFile, spec)
	case req.Snapshot != "":
		spec, err = b.restore(ctx, x, spec, req)
	default:
		err = x.makeFolders(spec)
	}
	if err == nil {
		err = x.writeSpec(spec, false)
	}
	if err == nil {
		err = b.start(ctx, x, folderLock, spec)
	}
	if err != nil {
		return sdk.Sandbox{}, errors.Join(err, x.destroy(context.WithoutCancel(ctx)))
	}
	return x.inspect(ctx)
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	x := b.box(ref.ID)
	if err := x.records().Check(ref.Owner); err != nil {
		return sdk.Sandbox{}, err
	}
	return x.inspect(ctx)
}

// boxesIn lists the sandboxes or snapshots of every owner.
func boxesIn(root string) ([]box, error) {
	entries, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing sandboxes: %w", err)
	}
	var boxes []box
	for _, entry := range entries {
		if id, isSandbox := strings.CutSuffix(entry.Name(), privateSuffix); isSandbox && entry.IsDir() {
			boxes = append(boxes, box{root: root, id: id})
		}
	}
	return boxes, nil
}

func (b *backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	if req.Owner == orphanOwner {
		return b.orphans(), nil
	}
	boxes, err := boxesIn(b.root)
	if err != nil {
		return nil, err
	}
	var sandboxes []sdk.Sandbox
	for _, x := range boxes {
		switch sandbox, err := b.Inspect(ctx, sdk.Ref{ID: x.id, Owner: req.Owner}); {
		case err == nil:
			sandboxes = append(sandboxes, sandbox)
		case sdk.CodeOf(err) != sdk.CodeNotFound:
			return nil, err
		}
	}
	return sandboxes, nil
}

func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	x := b.box(req.Ref.ID)
	// The lock waits for an interrupted create to finish: see startHere.
	folderLock, err := x.records().LockToRemove(ctx, req.Ref.Owner)
	if sdk.CodeOf(err) == sdk.CodeNotFound {
		return x.killIfOrphan(ctx)
	}
	if err != nil {
		return err
	}
	defer folderLock.Release()
	b.caches.touchAll(x)
	if err := x.endProcesses(ctx); err != nil {
		return err
	}
	_ = b.makeSpare(ctx, x, req.Ref.Owner) // without one, the next create copies
	return x.removeFiles()
}

func (b *backend) Connect(_ context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	x := b.box(ref.ID)
	if err := x.records().Check(ref.Owner); sdk.CodeOf(err) == sdk.CodeNotFound {
		return nil, sdk.Errorf(sdk.CodeDied, "%w", err)
	} else if err != nil {
		return nil, err
	}
	runtime, err := x.guest()
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeDied, "sandbox %s is not running", x.id)
	}
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "connecting to sandbox %s: %w", x.id, err)
	}
	x.refreshLinked()
	return &connection{GuestClient: runtime, backend: b, box: x}, nil
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, ref, func(x box, _ hostfs.Hold) (sdk.Sandbox, error) {
		if err := x.stop(ctx); err != nil {
			return sdk.Sandbox{}, err
		}
		return x.inspect(ctx)
	})
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, ref, func(x box, folderLock hostfs.Hold) (sdk.Sandbox, error) {
		spec, err := x.readSpec()
		if err != nil {
			return sdk.Sandbox{}, err
		}
		return b.ensureRunning(ctx, x, folderLock, spec)
	})
}

func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	return b.change(ctx, req.Ref, func(x box, folderLock hostfs.Hold) (sdk.Sandbox, error) {
		current, err := x.readSpec()
		if err != nil {
			return sdk.Sandbox{}, err
		}
		spec, err := decodeSpec(req.Spec)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		if reason := current.whyReplace(spec); reason != "" {
			return sdk.Sandbox{}, sdk.Errorf(sdk.CodeInvalid, "%s, so the sandbox must be replaced", reason)
		}
		spec.Isolation, spec.CreatedAt, spec.Reverts, spec.ShortLived = current.Isolation, current.CreatedAt, current.Reverts, current.ShortLived
		if err := b.check(ctx, spec); err != nil {
			return sdk.Sandbox{}, err
		}
		b.caches.touchAll(x)
		// Stop before writing the spec, so that a running guest always has the recorded policy.
		if current.needsRestart(spec) {
			err = x.stop(ctx)
		}
		if err == nil && !reflect.DeepEqual(spec, current) {
			err = x.writeSpec(spec, true)
		}
		if err == nil {
			err = x.sendExpiry(ctx, spec)
		}
		if err == nil {
			err = x.refreshHosts(spec)
		}
		if err != nil {
			return sdk.Sandbox{}, err
		}
		return b.ensureRunning(ctx, x, folderLock, spec)
	})
}

// change checks the sandbox's owner, and runs work under its lock.
func (b *backend) change(ctx context.Context, ref sdk.Ref, work func(box, hostfs.Hold) (sdk.Sandbox, error)) (sdk.Sandbox, error) {
	x := b.box(ref.ID)
	folderLock, err := x.records().Lock(ctx, ref.Owner)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	defer folderLock.Release()
	return work(x, folderLock)
}

func (b *backend) ensureRunning(ctx context.Context, x box, folderLock hostfs.Hold, spec boxSpec) (sdk.Sandbox, error) {
	sandbox, err := x.inspect(ctx)
	if err != nil || sandbox.Status == sdk.StatusRunning {
		return sandbox, err
	}
	if sandbox.Cause == sdk.CauseExpired {
		return sdk.Sandbox{}, x.errExpired()
	}
	if sandbox.Status == sdk.StatusFailed {
		return sdk.Sandbox{}, sdk.Errorf(sdk.CodeInvalid, "sandbox %s cannot start: %s; replace it", x.id, sandbox.Detail)
	}
	// The host may have changed since the spec was accepted.
	if err := b.check(ctx, spec); err != nil {
		return sdk.Sandbox{}, err
	}
	if err := x.endProcesses(ctx); err != nil { // a killed guest may have left some
		return sdk.Sandbox{}, err
	}
	if err := b.start(ctx, x, folderLock, spec); err != nil {
		return sdk.Sandbox{}, err
	}
	return x.inspect(ctx)
}

func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	for {
		// The lock waits for a destroy or restart that has just stopped the guest.
		sandbox, err := b.change(ctx, ref, func(x box, _ hostfs.Hold) (sdk.Sandbox, error) { return x.inspect(ctx) })
		if err != nil || sandbox.Status != sdk.StatusRunning {
			return sandbox, err
		}
		guest, err := b.box(ref.ID).findGuest()
		if guest != nil {
			err = guest.wait(ctx)
			guest.close()
		}
		if err != nil {
			return sdk.Sandbox{}, err
		}
	}
}
