package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// backend is a plugin with its settings, and what it has told this command.
type backend struct {
	sdk.ClientBackend
	engine  *Engine
	plugin  string
	probes  memo.Map[struct{}, sdk.Host]
	aliases memo.Map[struct{}, []string]
	reviews memo.Map[string, sdk.Review]
}

// backend returns the one backend that these settings have in this command.
func (e *Engine) backend(ctx context.Context, declared model.Backend, sensitive sdk.Settings) (*backend, error) {
	if err := e.plugins.CheckDigest(declared.Plugin, declared.Pin.SHA256); err != nil {
		return nil, err
	}
	if err := e.plugins.CheckVersion(ctx, declared.Plugin, declared.Pin.Version); err != nil {
		return nil, err
	}
	settings := merged(declared.Settings, sensitive)
	key, err := json.Marshal(settings)
	if err != nil {
		return nil, fmt.Errorf("encoding the settings of backend %q: %w", declared.Name, err)
	}
	return e.backends.Get(declared.Plugin+string(key), func() (*backend, error) {
		remote, err := e.plugins.Configure(ctx, declared.Plugin, settings)
		return &backend{ClientBackend: remote, engine: e, plugin: declared.Plugin}, err
	})
}

func (b *backend) host(ctx context.Context) (sdk.Host, error) {
	return b.probes.Get(struct{}{}, func() (sdk.Host, error) { return b.Probe(ctx) })
}

// review asks once for all the sandboxes that have the same question.
func (b *backend) review(ctx context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	key, err := json.Marshal(req)
	if err != nil {
		return sdk.Review{}, fmt.Errorf("encoding a spec: %w", err)
	}
	return b.reviews.Get(string(key), func() (sdk.Review, error) { return b.Review(ctx, req) })
}

func (b *backend) withRuntime(ctx context.Context, ref sdk.Ref, use func(sdk.Runtime) error) error {
	runtime, err := b.Connect(ctx, ref)
	if err != nil {
		return err
	}
	defer runtime.Close()
	return use(runtime)
}

// blame reports an answer that breaks the contract.
func (b *backend) blame(format string, args ...any) error {
	return pluginhost.ContractError(b.plugin, format, args...)
}

// recordedBackend configures a backend as it was when the record was written.
func (p *Project) recordedBackend(ctx context.Context, record model.Record) (*backend, error) {
	recorded := record.Spec.Backend
	if !p.engine.plugins.Meets(ctx, recorded.Plugin, recorded.Pin.SHA256, recorded.Pin.Version) && p.owns(record) {
		// The plugin may have been upgraded, and its pin with it.
		if cfg, err := p.config(ctx); err == nil {
			if declared, _, problems := cfg.Backend(ctx, recorded.Name); !problems.HasErrors() && declared.Plugin == recorded.Plugin {
				recorded.Pin = declared.Pin
			}
		}
	}
	if len(recorded.Sensitive) == 0 {
		return p.engine.backend(ctx, recorded, nil)
	}
	missing := func(why error) error {
		return sdk.Errorf(sdk.CodeInvalid, "backend %q needs %s, which sbx does not store and cannot read from the configuration: %w",
			recorded.Name, strings.Join(recorded.Sensitive, ", "), why)
	}
	if !p.owns(record) {
		return nil, missing(fmt.Errorf("that is in %s", record.Folder))
	}
	cfg, err := p.config(ctx)
	if err != nil {
		return nil, missing(err)
	}
	declared, sensitive, problems := cfg.Backend(ctx, recorded.Name)
	if problems.HasErrors() {
		return nil, missing(problems)
	}
	for _, name := range recorded.Sensitive {
		// Another plugin's secret must not be sent to this one.
		if sensitive[name] == nil || declared.Plugin != recorded.Plugin {
			return nil, missing(fmt.Errorf("%s is no longer set there", name))
		}
	}
	return p.engine.backend(ctx, recorded, sensitive)
}

// A route finds the backend that holds a record's sandbox.
type route func(context.Context, model.Record) (*backend, error)

// asRecorded is the route that needs state alone.
func (p *Project) asRecorded(ctx context.Context, record model.Record) (*backend, error) {
	b, err := p.recordedBackend(ctx, record)
	if err != nil {
		return nil, err
	}
	return b, b.inScope(ctx, record)
}

// asDeclared prefers the backend's settings of today, if they lead to the same
// place: the old address of an engine that has moved may not answer any more.
func (p *Project) asDeclared(cfg loaded) route {
	var declared memo.Map[string, *backend]
	return func(ctx context.Context, record model.Record) (*backend, error) {
		b, err := declared.Get(record.Spec.Backend.Name, func() (*backend, error) {
			settings, sensitive, problems := cfg.Backend(ctx, record.Spec.Backend.Name)
			if problems.HasErrors() {
				return nil, problems
			}
			return p.engine.backend(ctx, settings, sensitive)
		})
		if err == nil && b.plugin == record.Spec.Backend.Plugin && b.inScope(ctx, record) == nil {
			return b, nil
		}
		return p.asRecorded(ctx, record)
	}
}

func refOf(owner string, record model.Record) sdk.Ref {
	return sdk.Ref{ID: record.ID, Owner: owner, BackendID: record.BackendID, Notes: record.Notes}
}

// snapshotExists asks the backend, whose own tools can remove one.
func (b *backend) snapshotExists(ctx context.Context, owner, id string) (bool, error) {
	listed, err := b.Snapshots(ctx, sdk.ListRequest{Owner: owner})
	return slices.ContainsFunc(listed, func(s sdk.Snapshot) bool { return s.ID == id && !s.Partial }), err
}
