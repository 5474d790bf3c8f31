package enginetest

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Backend is an [sdk.ClientBackend]. It outlives the engines that use it, as a real one does.
type Backend struct {
	dir string
	log callLog

	mu        sync.Mutex // also guards the fields of sandboxes, sessions and jobs
	disabled  map[sdk.Capability]bool
	sandboxes map[string]*sandbox
	snapshots map[string]*snapshot
	caches    map[string]time.Time // when each was last used
	leases    []*lease
}

var _ sdk.ClientBackend = (*Backend)(nil)

// New returns an empty backend, whose processes and files go when the test ends. It has
// every capability but terminals, users, killing daemons, service images, a choice of path, names and an interpreter.
func New(t testing.TB) *Backend {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	b := newBackend(dir)
	t.Cleanup(func() {
		for _, id := range b.SandboxIDs() {
			b.Lose(id)
		}
	})
	return b
}

func newBackend(dir string) *Backend {
	b := &Backend{
		dir: dir, disabled: map[sdk.Capability]bool{},
		sandboxes: map[string]*sandbox{}, snapshots: map[string]*snapshot{}, caches: map[string]time.Time{},
	}
	b.Disable(sdk.CapTerminal, sdk.CapJobTerminal, sdk.CapUser, sdk.CapKillTree, sdk.CapServiceImages, sdk.CapServiceIsolation, sdk.CapWorkspacePath, sdk.CapNames, sdk.CapInterpreter)
	return b
}

// locked is call for an effect that needs the backend's lock and some capabilities.
func locked[Answer any](ctx context.Context, b *Backend, method, id string, request any, effect func() (Answer, error), needs ...sdk.Capability) (Answer, error) {
	return call(ctx, b, method, id, request, func() (none Answer, _ error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if err := b.host().Require(needs...); err != nil {
			return none, err
		}
		return effect()
	})
}

// change is locked for a call that changes one sandbox and then describes it.
func (b *Backend) change(ctx context.Context, method string, ref sdk.Ref, request any, effect func(*sandbox) error, needs ...sdk.Capability) (sdk.Sandbox, error) {
	return locked(ctx, b, method, ref.ID, request, func() (sdk.Sandbox, error) {
		s, err := b.find(ref, sdk.CodeNotFound)
		if err != nil {
			return sdk.Sandbox{}, err
		}
		err = effect(s)
		return s.describe(), err
	}, needs...)
}

// find answers with the code missing if the owner has no such sandbox.
func (b *Backend) find(ref sdk.Ref, missing sdk.Code) (*sandbox, error) {
	if s := b.sandboxes[ref.ID]; s != nil && s.ref.Owner == ref.Owner {
		return s, nil
	}
	return nil, sdk.Errorf(missing, "there is no sandbox %s", ref.ID)
}

func (b *Backend) findRunning(ref sdk.Ref) (*sandbox, error) {
	s, err := b.find(ref, sdk.CodeDied)
	if err == nil && s.status != sdk.StatusRunning {
		return nil, errNotRunning
	}
	return s, err
}

// sorted returns the sandboxes in the order of their ids.
func (b *Backend) sorted() (all []*sandbox) {
	for _, id := range slices.Sorted(maps.Keys(b.sandboxes)) {
		all = append(all, b.sandboxes[id])
	}
	return all
}

func (b *Backend) host() sdk.Host {
	host := sdk.Host{Scope: "memory:" + b.dir, Summary: "this process", DefaultLevel: sdk.LevelWorkspaceWrite, Capabilities: map[sdk.Capability]sdk.Support{}}
	for _, capability := range sdk.Capabilities() {
		if host.Capabilities[capability] = sdk.Supported("simulated"); b.disabled[capability] {
			host.Capabilities[capability] = sdk.Unsupported("it is turned off", "")
		}
	}
	return host
}

// Probe implements [sdk.Backend].
func (b *Backend) Probe(ctx context.Context) (sdk.Host, error) {
	return locked(ctx, b, "Probe", "", nil, func() (sdk.Host, error) { return b.host(), nil })
}

// Review implements [sdk.Reviewer]. It leaves OwnPaths unset, so that setups can be cached.
func (b *Backend) Review(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	return locked(ctx, b, "Review", "", req, func() (sdk.Review, error) {
		review := sdk.Review{Environment: sdk.Environment{System: "this machine", Shell: "/bin/sh -c"}}
		if req.Current == nil || req.Current.Equal(req.Spec) {
			return review, nil
		}
		if review.Impact, review.Reason = impact(*req.Current, req.Spec); b.disabled[sdk.CapUpdate] {
			review.Impact, review.Reason = sdk.ImpactReplace, "it cannot update"
		}
		return review, nil
	}, req.Spec.Requires()...)
}

func impact(from, to sdk.Spec) (sdk.Impact, string) {
	differs := func(name string) bool {
		return !sdk.Settings{name: from.Settings[name]}.Equal(sdk.Settings{name: to.Settings[name]})
	}
	switch {
	case differs("kernel"):
		return sdk.ImpactReplace, "its kernel is fixed"
	case differs("flags") || from.Policy.Level != to.Policy.Level:
		return sdk.ImpactRestart, "its flags and level are set when it starts"
	default:
		return sdk.ImpactNone, ""
	}
}

// Create implements [sdk.Backend].
func (b *Backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	if req.Progress != nil {
		req.Progress("creating")
	}
	return locked(ctx, b, "Create", req.Ref.ID, req, func() (sdk.Sandbox, error) {
		if s := b.sandboxes[req.Ref.ID]; s != nil {
			return s.describe(), s.checkOwner(req.Ref)
		}
		s := &sandbox{ref: sdk.Ref{ID: req.Ref.ID, Owner: req.Ref.Owner}, name: req.Name, dir: filepath.Join(b.dir, req.Ref.ID), created: time.Now()}
		err := b.fill(s, req.Snapshot)
		if err == nil {
			err = b.reshape(s, req.Spec)
		}
		if err != nil {
			_ = hostfs.RemoveTree(s.dir) // the first error says more
			return sdk.Sandbox{}, err
		}
		b.sandboxes[s.ref.ID] = s
		err = s.start()
		return s.describe(), err
	}, req.Spec.Requires()...)
}

// Update implements [sdk.Updater].
func (b *Backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	return b.change(ctx, "Update", req.Ref, req, func(s *sandbox) error {
		if disturbs, _ := impact(s.spec, req.Spec); disturbs != sdk.ImpactNone {
			s.stop(sdk.CauseRequested)
		}
		if err := s.start(); err != nil {
			return err
		}
		return b.reshape(s, req.Spec)
	}, append(req.Spec.Requires(), sdk.CapUpdate)...)
}

// Inspect implements [sdk.Backend].
func (b *Backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, "Inspect", ref, ref, func(*sandbox) error { return nil })
}

// Stop implements [sdk.Stopper].
func (b *Backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, "Stop", ref, ref, func(s *sandbox) error {
		s.stop(sdk.CauseRequested)
		return nil
	}, sdk.CapStop)
}

// Start implements [sdk.Stopper].
func (b *Backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.change(ctx, "Start", ref, ref, (*sandbox).start, sdk.CapStop)
}

// Wait implements [sdk.Waiter].
func (b *Backend) Wait(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return call(ctx, b, "Wait", ref.ID, ref, func() (sdk.Sandbox, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		for ctx.Err() == nil {
			s, err := b.find(ref, sdk.CodeNotFound)
			if err != nil {
				return sdk.Sandbox{}, err
			}
			if s.status != sdk.StatusRunning {
				return s.describe(), nil
			}
			b.await(ctx, s.session.ctx.Done())
		}
		return sdk.Sandbox{}, ctx.Err()
	})
}

// await releases the lock until done is closed or ctx ends.
func (b *Backend) await(ctx context.Context, done <-chan struct{}) {
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// List implements [sdk.Backend].
func (b *Backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	return locked(ctx, b, "List", "", req, func() (listed []sdk.Sandbox, _ error) {
		for _, s := range b.sorted() {
			if s.ref.Owner == req.Owner {
				listed = append(listed, s.describe())
			}
		}
		return listed, nil
	})
}

// Owners implements [sdk.OwnerLister].
func (b *Backend) Owners(ctx context.Context, req sdk.ListRequest) ([]string, error) {
	return locked(ctx, b, "Owners", "", req, func() ([]string, error) {
		owners := map[string]bool{}
		for _, s := range b.sandboxes {
			owners[s.ref.Owner] = true
		}
		for _, s := range b.snapshots {
			owners[s.owner] = true
		}
		delete(owners, req.Owner)
		return slices.Sorted(maps.Keys(owners)), nil
	})
}

// Collect implements [sdk.Collector]: it reports other owners' expired sandboxes.
func (b *Backend) Collect(ctx context.Context, req sdk.CollectRequest) (sdk.Garbage, error) {
	return locked(ctx, b, "Collect", "", req, func() (garbage sdk.Garbage, _ error) {
		for _, s := range b.sorted() {
			if s.ref.Owner != req.Owner && s.cause == sdk.CauseExpired {
				garbage.Sandboxes = append(garbage.Sandboxes, s.ref)
			}
		}
		return garbage, nil
	})
}

// NetworkLog is empty. [Rewrite] can fill it.
func (b *Backend) NetworkLog(ctx context.Context, ref sdk.Ref) (sdk.NetworkLog, error) {
	return call(ctx, b, "NetworkLog", ref.ID, ref, func() (sdk.NetworkLog, error) { return sdk.NetworkLog{}, nil })
}

// SetCredentials holds them until the sandbox stops, and has no authority.
func (b *Backend) SetCredentials(ctx context.Context, req sdk.SetCredentialsRequest) (string, error) {
	return locked(ctx, b, "SetCredentials", req.Ref.ID, req, func() (string, error) {
		s, err := b.findRunning(req.Ref)
		if err == nil {
			s.session.credentials = req.Credentials
		}
		return "", err
	}, sdk.CapCredentials)
}

// RestartGateway has no gateway to restart.
func (b *Backend) RestartGateway(ctx context.Context, ref sdk.Ref) error {
	_, err := call(ctx, b, "RestartGateway", ref.ID, ref, func() (struct{}, error) { return struct{}{}, nil })
	return err
}

// Refusals reports none. [Rewrite] can add some.
func (b *Backend) Refusals(ctx context.Context, ref sdk.Ref) ([]sdk.Refusal, error) {
	return call(ctx, b, "Refusals", ref.ID, ref, func() ([]sdk.Refusal, error) { return nil, nil })
}

// Destroy implements [sdk.Backend].
func (b *Backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	_, err := locked(ctx, b, "Destroy", req.Ref.ID, req, func() (none struct{}, err error) {
		if s := b.sandboxes[req.Ref.ID]; s != nil {
			if err = s.checkOwner(req.Ref); err == nil {
				err = b.remove(s)
			}
		}
		for _, l := range b.leases {
			if err == nil && l.id == req.Ref.ID {
				l.release()
			}
		}
		return none, err
	})
	return err
}

func (b *Backend) remove(s *sandbox) error {
	s.stop(sdk.CauseRequested)
	delete(b.sandboxes, s.ref.ID)
	return hostfs.RemoveTree(s.dir)
}

type lease struct {
	id      string
	held    context.Context
	release context.CancelFunc
}

// Lease implements [sdk.ClientBackend]. Its only effect is on [Backend.Leased].
func (b *Backend) Lease(ctx context.Context, req sdk.LeaseRequest) (wait func() error, err error) {
	return locked(ctx, b, "Lease", req.Ref.ID, req, func() (func() error, error) {
		l := &lease{id: req.Ref.ID}
		l.held, l.release = context.WithCancel(ctx)
		b.leases = append(b.leases, l)
		return func() error {
			<-l.held.Done()
			return context.Cause(ctx)
		}, nil
	}, sdk.CapKeepAlive)
}

// Connect implements [sdk.Backend]. As with a plugin, it is the runtime's calls that fail.
func (b *Backend) Connect(_ context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	return runtime{backend: b, ref: ref}, nil
}

// ConnectFiles implements [sdk.FileKeeper].
func (b *Backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	return locked(ctx, b, "ConnectFiles", ref.ID, ref, func() (sdk.Runtime, error) {
		_, err := b.find(ref, sdk.CodeDied)
		return runtime{backend: b, ref: ref, onlyReads: true}, err
	}, sdk.CapStoppedFiles)
}
