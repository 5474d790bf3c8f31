package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Project is one instance of one configuration. The configuration is read only
// by operations that need it, so the rest work when it is broken or gone.
type Project struct {
	engine   *Engine
	options  ProjectOptions
	instance model.Instance

	// aliases is set if state may know the project by several ids: see spellings.
	aliases []string

	source    config.Source
	sourceErr error
	texts     *config.Texts // shared with its siblings
	loads     memo.Map[struct{}, loaded]

	locked []model.Instance

	// origin is set while a snapshot is being restored.
	origin *origin
}

type loaded struct {
	*config.Config
	warnings diag.List
}

// Instance identifies the project and the instance.
func (p *Project) Instance() model.Instance { return p.instance }

// Files lists the configuration's files.
func (p *Project) Files() ([]string, error) { return p.source.Files, p.sourceErr }

func (p *Project) inputs() config.Inputs {
	return config.Inputs{
		Instance: p.instance.Key, Environ: p.options.Environ, Texts: p.texts,
		Vars: p.options.Vars, VarFiles: p.options.VarFiles, Saved: p.options.Saved, Plugins: p.engine.plugins,
	}
}

func (p *Project) config(ctx context.Context) (loaded, error) {
	return p.loads.Get(struct{}{}, func() (loaded, error) {
		if p.sourceErr != nil {
			return loaded{}, p.sourceErr
		}
		if err := p.checkTrust(); err != nil {
			return loaded{}, err
		}
		cfg, problems := config.Load(ctx, p.source, p.inputs())
		return loaded{cfg, problems}, cmp.Or(ctx.Err(), problems.Err())
	})
}

func (p *Project) members(ctx context.Context, block string) ([]config.Sandbox, error) {
	cfg, err := p.config(ctx)
	if err != nil {
		return nil, err
	}
	members, problems := cfg.Expand(ctx, block)
	return members, problems.Err()
}

// configWithFacts is the configuration, told about the sandboxes of these records.
func (p *Project) configWithFacts(ctx context.Context) (loaded, []model.Record, error) {
	cfg, err := p.config(ctx)
	if err != nil {
		return cfg, nil, err
	}
	records, err := p.Records(ctx)
	for _, record := range records {
		if record.Phase.Provisioned() {
			cfg.SetFacts(record.Address, factsOf(record))
		}
	}
	return cfg, records, err
}

// dependsOn has the blocks that each block refers to.
func (cfg loaded) dependsOn() map[string][]string {
	edges := map[string][]string{}
	for _, block := range cfg.Blocks() {
		edges[block.Name] = block.DependsOn
	}
	return edges
}

func factsOf(record model.Record) config.Facts {
	return config.Facts{ID: record.ID, WorkspacePath: record.WorkspacePath, Seed: record.Seed, Ports: record.Ports}
}

// Validate checks the configuration against the plugins' schemas. It opens no
// state and contacts no backend.
func (p *Project) Validate(ctx context.Context) diag.List {
	if err := cmp.Or(p.sourceErr, p.checkTrust()); err != nil {
		return diag.From(err)
	}
	return config.Validate(ctx, p.source, p.inputs())
}

// Declared names the sandbox blocks, or nothing if the configuration is broken.
func (p *Project) Declared(ctx context.Context) []string {
	cfg, err := p.config(ctx)
	if err != nil {
		return nil
	}
	var names []string
	for _, block := range cfg.Blocks() {
		names = append(names, block.Name)
	}
	slices.Sort(names)
	return names
}

// Lock takes the instance's lock, which whoever plans and then applies must
// hold throughout.
func (p *Project) Lock(ctx context.Context, operation string) (unlock func(), err error) {
	var instances []model.Instance
	if p.options.AllInstances {
		if instances, err = p.instances(ctx); err != nil {
			return nil, err
		}
	} else {
		for _, id := range p.names() {
			instances = append(instances, model.Instance{Project: id, Key: p.instance.Key})
		}
	}
	if unlock, err = p.lockInstances(ctx, operation, instances); err != nil {
		return nil, err
	}
	p.locked = instances
	// Whoever had the lock may have made the instance under another name.
	if _, err := p.identifyByRecords(ctx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// lockInstances takes locks in the one order that every sbx does.
func (p *Project) lockInstances(ctx context.Context, operation string, instances []model.Instance) (unlock func(), err error) {
	instances = slices.Compact(slices.SortedFunc(slices.Values(instances), func(a, b model.Instance) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Key, b.Key))
	}))
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, in := range instances {
		release, err := p.engine.lock(ctx, state.LockRequest{
			Name: state.InstanceLock(in), Operation: operation, Timeout: p.options.LockTimeout,
			Waiting: func(holder string) { p.notice("Waiting for the lock, which is held by %s.", holder) },
		})
		if locked, ok := errors.AsType[*state.LockedError](err); ok {
			err = diag.Errorf(sdk.CodeUnavailable, "This instance is locked",
				"The lock of instance %q is held by %s. It is released when that process ends; to wait longer, raise --lock-timeout.", in.Key, locked.Holder)
		}
		if err != nil {
			unlock()
			return nil, err
		}
		held = append(held, release)
	}
	return unlock, nil
}

// covered is the instance, or with AllInstances those that Lock took.
func (p *Project) covered() []model.Instance {
	if p.options.AllInstances {
		return p.locked
	}
	return []model.Instance{p.instance}
}

// instances lists those of the project that have records.
func (p *Project) instances(ctx context.Context) ([]model.Instance, error) {
	records, err := p.projectRecords(ctx)
	instances := make([]model.Instance, len(records))
	for i, record := range records {
		instances[i] = record.Instance
	}
	return slices.Compact(instances), err
}

// projectRecords returns those of every instance.
func (p *Project) projectRecords(ctx context.Context) (records []model.Record, _ error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range p.names() {
		more, err := store.Project(ctx, id)
		if err != nil {
			return nil, err
		}
		records = append(records, more...)
	}
	return records, nil
}

func (p *Project) emit(event Event) {
	if p.options.Observer == nil {
		return
	}
	p.engine.observing.Lock()
	defer p.engine.observing.Unlock()
	event.Time = time.Now()
	p.options.Observer(event)
}

func (p *Project) notice(format string, args ...any) {
	p.emit(Event{Type: EventNotice, Message: fmt.Sprintf(format, args...)})
}

// noticeWarnings is for commands that show no diagnostics unless they fail.
func (p *Project) noticeWarnings(warnings diag.List) {
	for _, warning := range warnings {
		p.notice("Warning: %s. %s", warning.Summary, warning.Detail)
	}
}
