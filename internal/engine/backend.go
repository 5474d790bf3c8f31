package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Runtime is a connection to one sandbox, with every optional call.
type Runtime = pluginhost.Runtime

// Backend is a plugin with its settings. It remembers the answers that do not
// change during a command.
type Backend struct {
	sdk.ClientBackend
	Plugin string

	engine  *Engine
	probes  memo.Map[struct{}, sdk.Host]
	aliases memo.Map[struct{}, []string]
	reviews memo.Map[string, sdk.Review]
}

// Backend checks a plugin against its pins, and returns the one backend that
// these settings have in this command.
func (e *Engine) Backend(ctx context.Context, declared model.Backend, sensitive sdk.Settings) (*Backend, error) {
	plugins, err := e.PluginsFor(declared.Pin.Release)
	if err != nil {
		return nil, err
	}
	if err := plugins.CheckDigest(declared.Plugin, declared.Pin.SHA256); err != nil {
		return nil, err
	}
	if err := plugins.CheckVersion(ctx, declared.Plugin, declared.Pin.Version); err != nil {
		return nil, err
	}
	settings := model.Merge(declared.Settings, sensitive)
	key, err := json.Marshal(settings)
	if err != nil {
		return nil, fmt.Errorf("encoding the settings of backend %q: %w", declared.Name, err)
	}
	return e.backends.Get(declared.Plugin+declared.Pin.Release.Key()+string(key), func() (*Backend, error) {
		client, err := plugins.Configure(ctx, declared.Plugin, settings)
		return &Backend{ClientBackend: client, Plugin: declared.Plugin, engine: e}, err
	})
}

// ResetBackends drops the remembered answers, for a command that runs for hours.
func (e *Engine) ResetBackends() { e.backends.Drain() }

// Host is Probe, asked once.
func (b *Backend) Host(ctx context.Context) (sdk.Host, error) {
	return b.probes.Get(struct{}{}, func() (sdk.Host, error) { return b.Probe(ctx) })
}

// Require returns an error unless the backend has all of the capabilities here.
func (b *Backend) Require(ctx context.Context, capabilities ...sdk.Capability) error {
	host, err := b.Host(ctx)
	if err != nil {
		return err
	}
	return host.Require(capabilities...)
}

// CachedReview is Review, asked once for all the sandboxes that have the same request.
func (b *Backend) CachedReview(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	key, err := json.Marshal(req)
	if err != nil {
		return sdk.Review{}, fmt.Errorf("encoding a spec: %w", err)
	}
	return b.reviews.Get(string(key), func() (sdk.Review, error) { return b.Review(ctx, req) })
}

// WithRuntime connects to a running sandbox for the length of a call.
func (b *Backend) WithRuntime(ctx context.Context, ref sdk.Ref, use func(Runtime) error) error {
	connected, err := b.Connect(ctx, ref)
	if err != nil {
		return err
	}
	defer connected.Close()
	runtime, ok := connected.(Runtime)
	if !ok {
		return fmt.Errorf("the connection to plugin %q is a %T, which lacks some calls", b.Plugin, connected)
	}
	return use(runtime)
}

// HasSnapshot asks the backend, since its own tools can remove one.
func (b *Backend) HasSnapshot(ctx context.Context, owner, id string) (bool, error) {
	listed, err := b.Snapshots(ctx, sdk.ListRequest{Owner: owner})
	return slices.ContainsFunc(listed, func(s sdk.Snapshot) bool { return s.ID == id && !s.Partial }), err
}

func (b *Backend) listByID(ctx context.Context, owner string) (map[string]sdk.Sandbox, error) {
	sandboxes, err := b.List(ctx, sdk.ListRequest{Owner: owner})
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeUnavailable, "listing sandboxes: %w", err)
	}
	byID := make(map[string]sdk.Sandbox, len(sandboxes))
	for _, sandbox := range sandboxes {
		byID[sandbox.ID] = sandbox
	}
	return byID, nil
}

// Refused reports whether a backend clearly said no, as opposed to a call that
// was interrupted and may still take effect.
func Refused(err error) bool {
	code := sdk.CodeOf(err)
	return code == sdk.CodeInvalid || code == sdk.CodeUnsupported || code == sdk.CodeDenied || code == sdk.CodeNotFound
}
