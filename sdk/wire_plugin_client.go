package sdk

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// RemoteBackend is a backend in a plugin's process. If the plugin is not a Reviewer,
// Waiter, Collector or CacheKeeper, the SDK supplies a default. If it is not a Stopper,
// Updater or Snapshotter, those calls return [CodeUnsupported].
type RemoteBackend interface {
	Backend
	Reviewer
	Stopper
	Updater
	Waiter
	Collector
	CacheKeeper
	Snapshotter

	// Refusals returns the connections that a sandbox's gateway recently blocked under
	// its current rules, newest last. A sandbox with no gateway has none.
	Refusals(ctx context.Context, ref Ref) ([]Refusal, error)
}

// ClientBackend is what [Client.Configure] returns: a [RemoteBackend] with more
// optional calls. Each answers [CodeUnsupported] if the plugin lacks it.
type ClientBackend interface {
	RemoteBackend
	FileKeeper
	OwnerLister
	CredentialKeeper

	// NetworkLog needs [CapNetworkLog]. It is empty for a sandbox that has never had an
	// allowlist, and for one that is gone or another owner's.
	NetworkLog(ctx context.Context, ref Ref) (NetworkLog, error)

	// RestartGateway starts the gateway of a running sandbox if it has died. Unlike
	// Start, it never starts the sandbox.
	RestartGateway(ctx context.Context, ref Ref) error

	// Lease keeps a sandbox from expiring by keep_alive until ctx ends or this process
	// dies, even while this process is suspended. wait returns nil once the sandbox has
	// been destroyed.
	Lease(ctx context.Context, req LeaseRequest) (wait func() error, err error)
}

// Describe implements [Plugin].
func (c *Client) Describe(ctx context.Context) (Description, error) {
	m, err := c.plugin.Describe(ctx, &pb.DescribeRequest{})
	return Description{
		Name: m.GetName(), Version: m.GetVersion(), Summary: m.GetSummary(),
		BackendSchema: mapSlice(m.GetBackendSchema(), attributeFromWire),
		SandboxSchema: mapSlice(m.GetSandboxSchema(), attributeFromWire),
		ServiceSchema: mapSlice(m.GetServiceSchema(), attributeFromWire),
	}, c.broken.fail(ctx, err)
}

// Configure implements [Plugin]. The backend is a [ClientBackend].
func (c *Client) Configure(ctx context.Context, req ConfigureRequest) (Backend, error) {
	m, err := c.plugin.Configure(ctx, &pb.ConfigureRequest{Settings: settingsToWire(req.Settings), Home: req.Home})
	if err != nil {
		return nil, c.broken.fail(ctx, err)
	}
	return &backendClient{client: c, handle: m.GetBackend()}, nil
}

type backendClient struct {
	client *Client
	handle uint32
}

var _ ClientBackend = (*backendClient)(nil)

func (b *backendClient) Probe(ctx context.Context) (Host, error) {
	m, err := b.client.plugin.Probe(ctx, &pb.ProbeRequest{Backend: b.handle})
	return hostFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Review(ctx context.Context, req ReviewRequest) (Review, error) {
	request := &pb.ReviewRequest{Backend: b.handle, Spec: specToWire(req.Spec), NeedsOwnLoopback: req.NeedsOwnLoopback, Credentials: mapSlice(req.Credentials, bindingToWire)}
	request.Services = mapSlice(req.Services, serviceSpecToWire)
	if req.Current != nil {
		request.Current = specToWire(*req.Current)
	}
	m, err := b.client.plugin.Review(ctx, request)
	return reviewFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Create(ctx context.Context, req CreateRequest) (Sandbox, error) {
	request := &pb.CreateRequest{
		Target: refToWire(b.handle, req.Ref), Spec: specToWire(req.Spec), Name: req.Name, HostPorts: convertPorts[uint32](req.HostPorts),
		Snapshot: req.Snapshot, ImportFile: req.ImportFile, Throwaway: req.Throwaway, ShortLived: req.ShortLived,
	}
	var created *pb.Sandbox
	err := receiveAll(ctx, b.client.broken, b.client.plugin.Create, request, func(m *pb.CreateResponse) error {
		if m.GetSandbox() != nil {
			created = m.GetSandbox()
		} else if req.Progress != nil {
			req.Progress(m.GetProgress())
		}
		return nil
	})
	if err == nil && created == nil {
		err = Errorf(CodeInternal, "plugin %q ended a create without a sandbox; tell its author", b.client.name)
	}
	return sandboxFromWire(created), err
}

func (b *backendClient) List(ctx context.Context, req ListRequest) ([]Sandbox, error) {
	var sandboxes []Sandbox
	err := receiveAll(ctx, b.client.broken, b.client.plugin.List, &pb.ListRequest{Backend: b.handle, Owner: req.Owner}, func(m *pb.ListResponse) error {
		sandboxes = append(sandboxes, mapSlice(m.GetSandboxes(), sandboxFromWire)...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return sandboxes, nil
}

func (b *backendClient) Inspect(ctx context.Context, ref Ref) (Sandbox, error) {
	m, err := b.client.plugin.Inspect(ctx, refToWire(b.handle, ref))
	return sandboxFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Update(ctx context.Context, req UpdateRequest) (Sandbox, error) {
	m, err := b.client.plugin.Update(ctx, &pb.UpdateRequest{Target: refToWire(b.handle, req.Ref), Spec: specToWire(req.Spec)})
	return sandboxFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Stop(ctx context.Context, ref Ref) (Sandbox, error) {
	m, err := b.client.plugin.Stop(ctx, refToWire(b.handle, ref))
	return sandboxFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Start(ctx context.Context, ref Ref) (Sandbox, error) {
	m, err := b.client.plugin.Start(ctx, refToWire(b.handle, ref))
	return sandboxFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Wait(ctx context.Context, ref Ref) (Sandbox, error) {
	m, err := b.client.plugin.Wait(ctx, refToWire(b.handle, ref))
	if isUnserved(err) {
		return waitByInspecting(ctx, b, ref)
	}
	return sandboxFromWire(m), b.client.broken.fail(ctx, err)
}

func (b *backendClient) Collect(ctx context.Context, req CollectRequest) (Garbage, error) {
	m, err := b.client.plugin.Collect(ctx, &pb.CollectRequest{Backend: b.handle, Owner: req.Owner, GraceNanos: int64(req.Grace), DryRun: req.DryRun})
	return Garbage{Sandboxes: mapSlice(m.GetSandboxes(), refFromWire), Removed: m.GetRemoved()}, b.client.broken.failIfServed(ctx, err)
}

func (b *backendClient) Destroy(ctx context.Context, req DestroyRequest) error {
	_, err := b.client.plugin.Destroy(ctx, &pb.DestroyRequest{Target: refToWire(b.handle, req.Ref), Unsettled: req.Unsettled, Name: req.Name})
	return b.client.broken.fail(ctx, err)
}

func (b *backendClient) Refusals(ctx context.Context, ref Ref) ([]Refusal, error) {
	m, err := b.client.plugin.Refusals(ctx, refToWire(b.handle, ref))
	return mapSlice(m.GetRefusals(), refusalFromWire), b.client.broken.failIfServed(ctx, err)
}

// Connect makes no call: the plugin connects anew for each call of the Runtime, so those
// are what return CodeDied.
func (b *backendClient) Connect(_ context.Context, ref Ref) (Runtime, error) {
	return b.runtimeAt(refToWire(b.handle, ref), func() error { return nil }), nil
}

func (b *backendClient) runtimeAt(target *pb.Target, release func() error) *runtimeClient {
	return &runtimeClient{
		service: b.client.runtime,
		target:  target,
		broken:  b.client.broken,
		who:     fmt.Sprintf("plugin %q", b.client.name),
		close:   release,
	}
}
