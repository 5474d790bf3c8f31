package pluginhost

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Deadlines of calls. They catch a backend that hangs, so they are generous.
const (
	lookDeadline   = time.Minute
	changeDeadline = 5 * time.Minute
	buildDeadline  = time.Hour // it may pull, build or commit an image
)

const (
	attempts   = 5
	firstPause = 100 * time.Millisecond // doubled each time

	// slowFailure tells a call that waited for something frozen, and would again.
	slowFailure = 5 * time.Second
)

const creating, waiting = "create", "wait"

type oneTryKey struct{}

// WithoutRetries is for a caller that wants to know how a backend is right now.
func WithoutRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, oneTryKey{}, true)
}

// backend gives every call a deadline, and repeats it while the backend is
// unavailable, which the contract makes safe for all but commands and files. A
// plugin that crashes fails its calls, and is started afresh for the cleanup.
type backend struct {
	manager  *Manager
	plugin   string
	settings sdk.Settings

	mu     sync.Mutex
	client *sdk.Client
	remote sdk.ClientBackend
}

func (b *backend) current(ctx context.Context) (*sdk.Client, sdk.ClientBackend, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	client, err := b.manager.client(ctx, b.plugin)
	if err != nil || client == b.client {
		return client, b.remote, err
	}
	configured, err := within(ctx, lookDeadline, b.plugin, "configure", func(ctx context.Context) (sdk.Backend, error) {
		return client.Configure(ctx, sdk.ConfigureRequest{Settings: b.settings, Home: b.manager.options.Home})
	})
	if err != nil {
		return nil, nil, err
	}
	remote, ok := configured.(sdk.ClientBackend)
	if !ok {
		return nil, nil, fmt.Errorf("configuring plugin %q: the SDK returned a %T, which is not a remote backend", b.plugin, configured)
	}
	b.client, b.remote = client, remote
	return b.client, b.remote, nil
}

// overdue is a call that ran into its deadline.
type overdue struct{ error }

func (o overdue) Unwrap() error { return o.error }

func within[Result any](ctx context.Context, deadline time.Duration, plugin, doing string, do func(context.Context) (Result, error)) (Result, error) {
	bounded, cancel := awake.WithTimeout(ctx, deadline)
	defer cancel()
	result, err := do(bounded)
	if err != nil && ctx.Err() == nil && (bounded.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
		err = overdue{sdk.Errorf(sdk.CodeUnavailable, "plugin %q was asked to %s, and gave no answer in %s", plugin, doing, deadline)}
	}
	return result, err
}

func call[Request, Result any](
	ctx context.Context, b *backend, deadline time.Duration, doing string,
	method func(sdk.ClientBackend, context.Context, Request) (Result, error), req Request,
) (result Result, err error) {
	client, remote, err := b.current(ctx)
	if err != nil {
		return result, err
	}
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		began := time.Now()
		result, err = within(ctx, deadline, b.plugin, doing, func(ctx context.Context) (Result, error) { return method(remote, ctx, req) })
		_, hung := errors.AsType[overdue](err)
		// A pull that breaks off, or a wait, is worth another try however long it took.
		hung = hung || time.Since(began) >= slowFailure && doing != creating && doing != waiting
		if sdk.CodeOf(err) != sdk.CodeUnavailable || hung || client.Exited() || attempt == attempts || ctx.Value(oneTryKey{}) != nil {
			return result, err
		}
		b.manager.options.Logger.Debug("retrying", "plugin", b.plugin, "call", doing, "error", err)
		// At random, so that parallel jobs fall out of step.
		if sdk.Sleep(ctx, pause/2+rand.N(pause/2)) != nil {
			return result, err
		}
	}
}

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	return judged(b.plugin, judgeHost)(call(ctx, b, lookDeadline, "probe", func(r sdk.ClientBackend, ctx context.Context, _ struct{}) (sdk.Host, error) { return r.Probe(ctx) }, struct{}{}))
}

func (b *backend) Review(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	return judged(b.plugin, b.judgeReview(ctx))(call(ctx, b, changeDeadline, "review", sdk.ClientBackend.Review, req))
}

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	return b.about(req.Ref, sdk.StatusRunning)(call(ctx, b, buildDeadline, creating, sdk.ClientBackend.Create, req))
}

func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	return b.about(req.Ref, sdk.StatusRunning)(call(ctx, b, buildDeadline, "update", sdk.ClientBackend.Update, req))
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.about(ref)(call(ctx, b, lookDeadline, "inspect", sdk.ClientBackend.Inspect, ref))
}

func (b *backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	return judged(b.plugin, judgeListing)(call(ctx, b, changeDeadline, "list", sdk.ClientBackend.List, req))
}

func (b *backend) Owners(ctx context.Context, req sdk.ListRequest) ([]string, error) {
	return call(ctx, b, changeDeadline, "list owners", sdk.ClientBackend.Owners, req)
}

func (b *backend) Refusals(ctx context.Context, ref sdk.Ref) ([]sdk.Refusal, error) {
	return call(ctx, b, lookDeadline, "list refusals", sdk.ClientBackend.Refusals, ref)
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.about(ref, sdk.StatusStopped, sdk.StatusFailed)(call(ctx, b, changeDeadline, "stop", sdk.ClientBackend.Stop, ref))
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.about(ref, sdk.StatusRunning)(call(ctx, b, changeDeadline, "start", sdk.ClientBackend.Start, ref))
}

func (b *backend) Collect(ctx context.Context, req sdk.CollectRequest) (sdk.Garbage, error) {
	return call(ctx, b, buildDeadline, "collect", sdk.ClientBackend.Collect, req)
}

func (b *backend) Destroy(ctx context.Context, req sdk.DestroyRequest) error {
	_, err := call(ctx, b, changeDeadline, "destroy", func(r sdk.ClientBackend, ctx context.Context, req sdk.DestroyRequest) (struct{}, error) {
		return struct{}{}, r.Destroy(ctx, req)
	}, req)
	return err
}

func (b *backend) Caches(ctx context.Context) ([]sdk.CacheInfo, error) {
	return call(ctx, b, lookDeadline, "list caches", func(r sdk.ClientBackend, ctx context.Context, _ struct{}) ([]sdk.CacheInfo, error) {
		return r.Caches(ctx)
	}, struct{}{})
}

func (b *backend) RemoveCache(ctx context.Context, req sdk.RemoveCacheRequest) error {
	_, err := call(ctx, b, buildDeadline, "remove a cache", func(r sdk.ClientBackend, ctx context.Context, req sdk.RemoveCacheRequest) (struct{}, error) {
		return struct{}{}, r.RemoveCache(ctx, req)
	}, req)
	return err
}

func (b *backend) Snapshot(ctx context.Context, req sdk.SnapshotRequest) (sdk.Snapshot, error) {
	return call(ctx, b, buildDeadline, "take a snapshot", sdk.ClientBackend.Snapshot, req)
}

func (b *backend) Snapshots(ctx context.Context, req sdk.ListRequest) ([]sdk.Snapshot, error) {
	return call(ctx, b, changeDeadline, "list snapshots", sdk.ClientBackend.Snapshots, req)
}

func (b *backend) RemoveSnapshot(ctx context.Context, req sdk.RemoveSnapshotRequest) error {
	_, err := call(ctx, b, buildDeadline, "remove a snapshot", func(r sdk.ClientBackend, ctx context.Context, req sdk.RemoveSnapshotRequest) (struct{}, error) {
		return struct{}{}, r.RemoveSnapshot(ctx, req)
	}, req)
	return err
}

// Lease lasts as long as ctx, which the deadline of its first answer must not end.
func (b *backend) Lease(ctx context.Context, req sdk.LeaseRequest) (wait func() error, err error) {
	lasting, giveUp := context.WithCancelCause(ctx)
	ended, err := call(ctx, b, lookDeadline, "tether a sandbox", func(r sdk.ClientBackend, bounded context.Context, req sdk.LeaseRequest) (func() error, error) {
		defer context.AfterFunc(bounded, func() { giveUp(context.Cause(bounded)) })()
		return r.Lease(lasting, req)
	}, req)
	if err != nil {
		giveUp(err)
		return nil, err
	}
	return func() error {
		defer giveUp(nil)
		return ended()
	}, nil
}

// Wait takes as long as the sandbox lives.
func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.about(ref, sdk.StatusStopped, sdk.StatusFailed)(call(ctx, b, math.MaxInt64, waiting, sdk.ClientBackend.Wait, ref))
}

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	_, remote, err := b.current(ctx)
	if err != nil {
		return nil, err
	}
	connected, err := remote.Connect(ctx, ref)
	if err != nil {
		return nil, err
	}
	return newRuntime(b.plugin, connected)
}

func (b *backend) ConnectFiles(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	connected, err := call(ctx, b, changeDeadline, "open a sandbox's files", sdk.ClientBackend.ConnectFiles, ref)
	if err != nil {
		return nil, err
	}
	return newRuntime(b.plugin, connected)
}
