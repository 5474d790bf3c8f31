package sdk

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
	"github.com/sbx-provisioner/sbx/sdk/internal/syncmap"
)

// pollInterval is how often Wait inspects a backend that is not a Waiter.
const pollInterval = 500 * time.Millisecond

// pluginServer serves a Plugin, and adds the validation and fallbacks that the contract promises.
type pluginServer struct {
	pb.UnimplementedPluginServiceServer
	plugin Plugin

	readers syncmap.Map[string, *fileReader] // by name

	mu       sync.Mutex
	backends []*servedBackend
}

func (s *pluginServer) backend(handle uint32) (*servedBackend, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if handle == 0 || int(handle) > len(s.backends) {
		return nil, Errorf(CodeInvalid, "backend %d has not been configured", handle)
	}
	return s.backends[handle-1], nil
}

func (s *pluginServer) target(m *pb.Target) (*servedBackend, Ref, error) {
	ref := refFromWire(m)
	if err := ref.check(); err != nil {
		return nil, ref, err
	}
	b, err := s.backend(m.GetBackend())
	return b, ref, err
}

// connect opens the Runtime behind one call of the runtime service.
func (s *pluginServer) connect(ctx context.Context, target *pb.Target, needs ...Capability) (Runtime, error) {
	b, ref, err := s.target(target)
	if err != nil {
		return nil, err
	}
	if target.GetReader() != "" {
		return s.reader(target.GetReader())
	}
	if err := b.require(ctx, needs...); err != nil {
		return nil, err
	}
	return b.Connect(ctx, ref)
}

func (s *pluginServer) prepare(ctx context.Context, target *pb.Target, commands ...*ExecRequest) error {
	b, ref, err := s.target(target)
	if err != nil {
		return err
	}
	if target.GetReader() != "" {
		return errOnlyReads
	}
	return b.prepareExec(ctx, ref, commands...)
}

// A sandboxCall acts on one sandbox, and reports on it.
type sandboxCall func(*servedBackend, context.Context, Ref) (Sandbox, error)

// report makes a call on the target, and completes the sandbox that it returns for the wire.
func (s *pluginServer) report(ctx context.Context, m *pb.Target, call sandboxCall) (*pb.Sandbox, error) {
	b, ref, err := s.target(m)
	if err != nil {
		return nil, err
	}
	sandbox, err := call(b, ctx, ref)
	return sandboxToWire(b.withGateway(ctx, sandbox, ref.Owner)), err
}

// reportAndUpdateLease is report for a call that may start a new guest.
func (s *pluginServer) reportAndUpdateLease(ctx context.Context, m *pb.Target, call sandboxCall) (*pb.Sandbox, error) {
	return s.report(ctx, m, func(b *servedBackend, ctx context.Context, ref Ref) (Sandbox, error) {
		sandbox, err := call(b, ctx, ref)
		if err == nil {
			b.updateLease(ref, sandbox)
		}
		return sandbox, err
	})
}

func (s *pluginServer) Describe(ctx context.Context, _ *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	d, err := s.plugin.Describe(ctx)
	return &pb.DescribeResponse{
		Name: d.Name, Version: d.Version, Summary: d.Summary,
		BackendSchema: mapSlice(d.BackendSchema, attributeToWire),
		SandboxSchema: mapSlice(d.SandboxSchema, attributeToWire),
		ServiceSchema: mapSlice(d.ServiceSchema, attributeToWire),
	}, err
}

func (s *pluginServer) Configure(ctx context.Context, m *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	config := ConfigureRequest{Settings: settingsFromWire(m.GetSettings()), Home: m.GetHome()}
	backend, err := s.plugin.Configure(ctx, config)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backends = append(s.backends, &servedBackend{Backend: backend, config: config})
	return &pb.ConfigureResponse{Backend: uint32(len(s.backends))}, nil
}

func (s *pluginServer) Probe(ctx context.Context, m *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err != nil {
		return nil, err
	}
	host, err := b.Probe(ctx)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.host = new(describeGateway(host))
	return hostToWire(*b.host), nil
}

func (s *pluginServer) Review(ctx context.Context, m *pb.ReviewRequest) (*pb.ReviewResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err != nil {
		return nil, err
	}
	spec := specFromWire(m.GetSpec())
	if err := b.validate(ctx, spec); err != nil {
		return nil, err
	}
	req := ReviewRequest{NeedsOwnLoopback: m.GetNeedsOwnLoopback(), Credentials: mapSlice(m.GetCredentials(), bindingFromWire)}
	req.Services = mapSlice(m.GetServices(), serviceSpecFromWire)
	req.Spec, _ = b.split(spec)
	current := specFromWire(m.GetCurrent())
	currentInner, currentRecord := b.split(current)
	if m.GetCurrent() != nil {
		req.Current = &currentInner
	}
	var review Review
	if reviewer, ok := b.Backend.(Reviewer); ok {
		if review, err = reviewer.Review(ctx, req); err != nil {
			return nil, err
		}
	}
	if review.Settings != nil {
		spec.Settings = review.Settings
	}
	// Only now, since the settings may say whose loopback the sandbox has.
	_, record, err := b.accept(ctx, spec)
	if err == nil && record != nil {
		b.fillChosenPorts(currentRecord, *record)
		if err = b.checkHostPorts(*record, currentRecord); err == nil {
			err = reviewParents(ctx, *record)
		}
	}
	if err != nil {
		return nil, err
	}
	current.Names = spec.Names // they alone are not worth a replacement
	if req.Current != nil && review.Impact != ImpactReplace && !current.Equal(spec) {
		if err := b.require(ctx, CapUpdate); err != nil {
			review.Impact, review.Reason = ImpactReplace, err.Error()
		}
	}
	return reviewToWire(review), nil
}

func (s *pluginServer) Create(m *pb.CreateRequest, stream grpc.ServerStreamingServer[pb.CreateResponse]) error {
	ctx := stream.Context()
	b, ref, err := s.target(m.GetTarget())
	if err != nil {
		return err
	}
	spec, rules, err := b.accept(ctx, specFromWire(m.GetSpec()))
	if err != nil {
		return err
	}
	if err := b.acceptSnapshot(ctx, m.GetSnapshot(), spec); err != nil {
		return err
	}
	out := &sharedSender[pb.CreateResponse]{stream: stream}
	defer out.close()
	req := CreateRequest{Ref: ref, Spec: spec, Name: m.GetName(), Snapshot: m.GetSnapshot(), ImportFile: m.GetImportFile(), Throwaway: m.GetThrowaway(), ShortLived: m.GetShortLived(), Progress: func(message string) {
		// If the client is gone, ctx is cancelled.
		_ = out.send(&pb.CreateResponse{Event: &pb.CreateResponse_Progress{Progress: message}})
	}}
	if req.HostPorts = convertPorts[uint16](m.GetHostPorts()); rules != nil {
		rules.Prefer(req.HostPorts)
	}
	sandbox, err := b.withRules(ctx, ref, rules,
		func() (Sandbox, error) { return b.Create(ctx, req) },
		func(ctx context.Context) error { return b.Destroy(ctx, DestroyRequest{Ref: ref, Name: req.Name}) })
	if err != nil {
		return err
	}
	b.updateLease(ref, sandbox)
	return out.send(&pb.CreateResponse{Event: &pb.CreateResponse_Sandbox{Sandbox: sandboxToWire(b.withGateway(ctx, sandbox, ref.Owner))}})
}

func (s *pluginServer) Inspect(ctx context.Context, m *pb.Target) (*pb.Sandbox, error) {
	return s.report(ctx, m, (*servedBackend).Inspect)
}

func (s *pluginServer) List(m *pb.ListRequest, stream grpc.ServerStreamingServer[pb.ListResponse]) error {
	b, err := s.backend(m.GetBackend())
	if err := cmp.Or(err, checkName("owner", m.GetOwner())); err != nil {
		return err
	}
	sandboxes, err := b.List(stream.Context(), ListRequest{Owner: m.GetOwner()})
	if err != nil {
		return err
	}
	sandboxes = mapSlice(sandboxes, func(sandbox Sandbox) Sandbox { return b.withGateway(stream.Context(), sandbox, m.GetOwner()) })
	for batch := range slices.Chunk(sandboxes, batchSize) {
		if err := stream.Send(&pb.ListResponse{Sandboxes: mapSlice(batch, sandboxToWire)}); err != nil {
			return err
		}
	}
	return nil
}

func (s *pluginServer) Update(ctx context.Context, m *pb.UpdateRequest) (*pb.Sandbox, error) {
	return s.reportAndUpdateLease(ctx, m.GetTarget(), func(b *servedBackend, ctx context.Context, ref Ref) (Sandbox, error) {
		updater, err := optional[Updater](ctx, b, CapUpdate)
		if err != nil {
			return Sandbox{}, err
		}
		spec, rules, err := b.accept(ctx, specFromWire(m.GetSpec()))
		if err != nil {
			return Sandbox{}, err
		}
		update := func() (Sandbox, error) { return updater.Update(ctx, UpdateRequest{Ref: ref, Spec: spec}) }
		return b.withRules(ctx, ref, rules, update, nil)
	})
}

func (s *pluginServer) Stop(ctx context.Context, m *pb.Target) (*pb.Sandbox, error) {
	return s.report(ctx, m, (*servedBackend).stop)
}

func (s *pluginServer) Start(ctx context.Context, m *pb.Target) (*pb.Sandbox, error) {
	return s.reportAndUpdateLease(ctx, m, (*servedBackend).start)
}

func (s *pluginServer) Wait(ctx context.Context, m *pb.Target) (*pb.Sandbox, error) {
	return s.report(ctx, m, func(b *servedBackend, ctx context.Context, ref Ref) (Sandbox, error) {
		if waiter, ok := b.Backend.(Waiter); ok {
			return waiter.Wait(ctx, ref)
		}
		return waitByInspecting(ctx, b, ref)
	})
}

func waitByInspecting(ctx context.Context, b Backend, ref Ref) (Sandbox, error) {
	for {
		sandbox, err := b.Inspect(ctx, ref)
		if err != nil || sandbox.Status != StatusRunning {
			return sandbox, err
		}
		if err := Sleep(ctx, pollInterval); err != nil {
			return Sandbox{}, err
		}
	}
}

func (s *pluginServer) Collect(ctx context.Context, m *pb.CollectRequest) (*pb.CollectResponse, error) {
	b, err := s.backend(m.GetBackend())
	if err != nil {
		return nil, err
	}
	collector, ok := b.Backend.(Collector)
	if err := checkName("owner", m.GetOwner()); err != nil || !ok {
		return &pb.CollectResponse{}, err
	}
	garbage, err := collector.Collect(ctx, CollectRequest{Owner: m.GetOwner(), Grace: time.Duration(m.GetGraceNanos()), DryRun: m.GetDryRun()})
	return &pb.CollectResponse{
		Sandboxes: mapSlice(garbage.Sandboxes, func(ref Ref) *pb.Target { return refToWire(m.GetBackend(), ref) }),
		Removed:   garbage.Removed,
	}, err
}

func (s *pluginServer) Destroy(ctx context.Context, m *pb.DestroyRequest) (*pb.Done, error) {
	b, ref, err := s.target(m.GetTarget())
	if err != nil {
		return nil, err
	}
	if err = b.destroy(ctx, DestroyRequest{Ref: ref, Unsettled: m.GetUnsettled(), Name: m.GetName()}); err == nil {
		b.dropLease(ref)
	}
	return &pb.Done{}, err
}
