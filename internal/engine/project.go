package engine

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxInstanceKey = 200

// Project is one instance of one configuration. The configuration is read only
// by operations that need it, so the rest work when it is broken or gone.
type Project struct {
	engine   *Engine
	options  ProjectOptions
	instance model.Instance

	source    config.Source
	sourceErr error
	loads     memo.Map[struct{}, loaded]

	observing sync.Mutex
}

type loaded struct {
	*config.Config
	warnings diag.List
}

// Project finds a configuration, without reading it.
func (e *Engine) Project(options ProjectOptions) (*Project, error) {
	key := cmp.Or(options.Instance, model.DefaultInstance)
	if len(key) > maxInstanceKey || strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return nil, diag.Errorf(sdk.CodeInvalid, "Invalid instance", "An instance's key is at most %d bytes of printable text, such as pr-42.", maxInstanceKey)
	}
	p := &Project{engine: e, options: options}
	if p.source, p.sourceErr = config.Discover(options.Dir, options.Files); p.sourceErr != nil {
		if len(options.Files) > 0 {
			return nil, p.sourceErr
		}
		// The files may have been deleted since the apply, which knew the
		// project by this folder.
		folder, err := filepath.EvalSymlinks(options.Dir)
		if err != nil {
			return nil, fmt.Errorf("finding the project's folder: %w", err)
		}
		p.source = config.Source{Root: folder, Project: folder}
	}
	p.instance = model.Instance{Project: p.source.Project, Key: key}
	return p, nil
}

// sibling is the same configuration under another instance's key.
func (p *Project) sibling(key string) *Project {
	return &Project{
		engine: p.engine, options: p.options, source: p.source, sourceErr: p.sourceErr,
		instance: model.Instance{Project: p.instance.Project, Key: key},
	}
}

// Instance identifies the project and the instance.
func (p *Project) Instance() model.Instance { return p.instance }

// Files lists the configuration's files.
func (p *Project) Files() ([]string, error) { return p.source.Files, p.sourceErr }

func (p *Project) inputs() config.Inputs {
	return config.Inputs{
		Instance: p.instance.Key, Environ: p.options.Environ,
		Vars: p.options.Vars, VarFiles: p.options.VarFiles, Plugins: p.engine.plugins,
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

// configWithFacts is the configuration, told about the sandboxes that exist.
func (p *Project) configWithFacts(ctx context.Context) (loaded, error) {
	cfg, err := p.config(ctx)
	if err != nil {
		return cfg, err
	}
	records, err := p.Records(ctx)
	for _, record := range records {
		if record.Phase.Whole() {
			cfg.SetFacts(record.Address, factsOf(record))
		}
	}
	return cfg, err
}

func factsOf(record model.Record) config.Facts {
	return config.Facts{ID: record.ID, WorkspacePath: record.WorkspacePath}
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
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	return store.Lock(ctx, state.LockRequest{
		Instance: p.instance, Operation: operation, Timeout: p.options.LockTimeout,
		Waiting: func(holder string) { p.notice("Waiting for the lock, which is held by %s.", holder) },
	})
}

func (p *Project) emit(event Event) {
	if p.options.Observer == nil {
		return
	}
	p.observing.Lock()
	defer p.observing.Unlock()
	event.Time = time.Now()
	p.options.Observer(event)
}

func (p *Project) notice(format string, args ...any) {
	p.emit(Event{Type: EventNotice, Message: fmt.Sprintf(format, args...)})
}
