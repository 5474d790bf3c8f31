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

// Deadlines of calls. They are generous, since they only guard against a backend that hangs.
const (
	queryDeadline  = time.Minute
	changeDeadline = 5 * time.Minute
	buildDeadline  = time.Hour // it may pull, build or commit an image
)

const (
	attempts     = 5
	firstBackoff = 100 * time.Millisecond // doubled each time

	// A call that took slowFailure to fail is not retried: it probably waited for
	// something that is frozen, and a retry would wait as long.
	slowFailure = 5 * time.Second
)

const creating, waiting = "create", "wait"

type noRetriesKey struct{}

// WithoutRetries makes calls fail at the first outage, for a caller that wants a prompt answer.
func WithoutRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, noRetriesKey{}, true)
}

// backend gives every call a deadline, and retries it while the backend is
// unavailable. The contract makes that safe for all but commands and file calls.
// If the plugin crashes, the calls in progress fail and the next call restarts it.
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
	configured, err := withDeadline(ctx, queryDeadline, b.plugin, "configure", func(ctx context.Context) (sdk.Backend, error) {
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

// deadlineError is the error of a call that reached its deadline.
type deadlineError struct{ error }

func (o deadlineError) Unwrap() error { return o.error }

func withDeadline[Result any](ctx context.Context, deadline time.Duration, plugin, doing string, do func(context.Context) (Result, error)) (Result, error) {
	bounded, cancel := awake.WithTimeout(ctx, deadline)
	defer cancel()
	result, err := do(bounded)
	if err != nil && ctx.Err() == nil && (bounded.Err() != nil || errors.Is(err, context.DeadlineExceeded)) {
		err = deadlineError{sdk.Errorf(sdk.CodeUnavailable, "plugin %q was asked to %s, and gave no answer in %s", plugin, doing, deadline)}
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
	for attempt, pause := 1, firstBackoff; ; attempt, pause = attempt+1, 2*pause {
		began := time.Now()
		result, err = withDeadline(ctx, deadline, b.plugin, doing, func(ctx context.Context) (Result, error) { return method(remote, ctx, req) })
		_, hung := errors.AsType[deadlineError](err)
		// Create (which may pull an image) and Wait are slow by nature, so they are retried anyway.
		hung = hung || time.Since(began) >= slowFailure && doing != creating && doing != waiting
		if sdk.CodeOf(err) != sdk.CodeUnavailable || hung || client.Exited() || attempt == attempts || ctx.Value(noRetriesKey{}) != nil {
			return result, err
		}
		b.manager.options.Logger.Debug("retrying", "plugin", b.plugin, "call", doing, "error", err)
		// The jitter keeps parallel calls from retrying at the same moment.
		if sdk.Sleep(ctx, pause/2+rand.N(pause/2)) != nil {
			return result, err
		}
	}
}

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	return validated(b.plugin, validateHost)(call(ctx, b, queryDeadline, "probe", func(r sdk.ClientBackend, ctx context.Context, _ struct{}) (sdk.Host, error) { return r.Probe(ctx) }, struct{}{}))
}

func (b *backend) Review(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	return validated(b.plugin, b.validateReview(ctx))(call(ctx, b, changeDeadline, "review", sdk.ClientBackend.Review, req))
}

func (b *backend) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	return b.validatedSandbox(req.Ref, sdk.StatusRunning)(call(ctx, b, buildDeadline, creating, sdk.ClientBackend.Create, req))
}

func (b *backend) Update(ctx context.Context, req sdk.UpdateRequest) (sdk.Sandbox, error) {
	return b.validatedSandbox(req.Ref, sdk.StatusRunning)(call(ctx, b, buildDeadline, "update", sdk.ClientBackend.Update, req))
}

func (b *backend) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.validatedSandbox(ref)(call(ctx, b, queryDeadline, "inspect", sdk.ClientBackend.Inspect, ref))
}

func (b *backend) List(ctx context.Context, req sdk.ListRequest) ([]sdk.Sandbox, error) {
	return validated(b.plugin, validateListing)(call(ctx, b, changeDeadline, "list", sdk.ClientBackend.List, req))
}

func (b *backend) Owners(ctx context.Context, req sdk.ListRequest) ([]string, error) {
	return call(ctx, b, changeDeadline, "list owners", sdk.ClientBackend.Owners, req)
}

func (b *backend) Refusals(ctx context.Context, ref sdk.Ref) ([]sdk.Refusal, error) {
	return call(ctx, b, queryDeadline, "list refusals", sdk.ClientBackend.Refusals, ref)
}

func (b *backend) NetworkLog(ctx context.Context, ref sdk.Ref) (sdk.NetworkLog, error) {
	return validated(b.plugin, validateNetworkLog)(call(ctx, b, queryDeadline, "read the network log", sdk.ClientBackend.NetworkLog, ref))
}

func (b *backend) SetCredentials(ctx context.Context, req sdk.SetCredentialsRequest) (string, error) {
	return call(ctx, b, queryDeadline, "set credentials", sdk.ClientBackend.SetCredentials, req)
}

func (b *backend) RestartGateway(ctx context.Context, ref sdk.Ref) error {
	_, err := call(ctx, b, queryDeadline, "restart a gateway", func(r sdk.ClientBackend, ctx context.Context, ref sdk.Ref) (struct{}, error) {
		return struct{}{}, r.RestartGateway(ctx, ref)
	}, ref)
	return err
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.validatedSandbox(ref, sdk.StatusStopped, sdk.StatusFailed)(call(ctx, b, changeDeadline, "stop", sdk.ClientBackend.Stop, ref))
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.validatedSandbox(ref, sdk.StatusRunning)(call(ctx, b, changeDeadline, "start", sdk.ClientBackend.Start, ref))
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
	return call(ctx, b, queryDeadline, "list caches", func(r sdk.ClientBackend, ctx context.Context, _ struct{}) ([]sdk.CacheInfo, error) {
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

// Lease puts a deadline only on acquiring the lease, which then lasts as long as ctx.
func (b *backend) Lease(ctx context.Context, req sdk.LeaseRequest) (wait func() error, err error) {
	lasting, giveUp := context.WithCancelCause(ctx)
	ended, err := call(ctx, b, queryDeadline, "lease a sandbox", func(r sdk.ClientBackend, bounded context.Context, req sdk.LeaseRequest) (func() error, error) {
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

// Wait has no deadline: it lasts as long as the sandbox runs.
func (b *backend) Wait(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return b.validatedSandbox(ref, sdk.StatusStopped, sdk.StatusFailed)(call(ctx, b, math.MaxInt64, waiting, sdk.ClientBackend.Wait, ref))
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
