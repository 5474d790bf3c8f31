package project

import (
	"cmp"
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Config is a configuration that has loaded.
type Config struct {
	*config.Config
	Warnings diag.List
}

// Inputs is what the configuration is evaluated with.
func (p *Project) Inputs() config.Inputs {
	return config.Inputs{
		Instance: p.Instance.Key, Environ: p.Options.Environ, Texts: &p.shared.texts,
		Vars: p.Options.Vars, VarFiles: p.Options.VarFiles, Saved: p.Options.Saved, Plugins: p.Engine.Plugins,
		Releases: locked{p}, Repositories: locked{p}, CheckTrust: p.Engine.CheckTrust,
	}
}

// CheckSource returns an error if there is no configuration, or one that is not trusted.
func (p *Project) CheckSource() error {
	if p.SourceErr != nil {
		return p.SourceErr
	}
	if err := p.Engine.CheckTrust(p.Source.Files); err != nil {
		return err
	}
	_, err := p.Pins()
	return err
}

// Config loads the configuration, once.
func (p *Project) Config(ctx context.Context) (*Config, error) {
	return p.loads.Get(struct{}{}, func() (*Config, error) {
		if err := p.CheckSource(); err != nil {
			return nil, err
		}
		cfg, problems := config.Load(ctx, p.Source, p.Inputs())
		return &Config{cfg, problems}, cmp.Or(ctx.Err(), problems.Err())
	})
}

// ConfigWithFacts also reads the instance's records, and gives the configuration
// their ids, paths and ports.
func (p *Project) ConfigWithFacts(ctx context.Context) (*Config, []model.Record, error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil, nil, err
	}
	records, err := p.Records(ctx)
	for _, record := range records {
		if record.Phase.Provisioned() {
			cfg.SetFacts(cfg.Destination(record.Address), FactsOf(record))
		}
	}
	return cfg, records, err
}

// ConfigToQuery is [Project.ConfigWithFacts], or an empty configuration in a folder that has none.
func (p *Project) ConfigToQuery(ctx context.Context) (*Config, error) {
	if p.SourceErr != nil && diag.From(p.SourceErr)[0].Code == sdk.CodeNotFound {
		cfg, problems := config.Load(ctx, p.Source, p.Inputs())
		return &Config{cfg, problems}, problems.Err()
	}
	cfg, _, err := p.ConfigWithFacts(ctx)
	return cfg, err
}

// FactsOf is what expressions can read of a sandbox that exists.
func FactsOf(record model.Record) config.Facts {
	return config.Facts{ID: record.ID, WorkspacePath: record.WorkspacePath, Seeds: record.Seeds(), Ports: record.Ports}
}

// Validate checks the configuration against the plugins' schemas. It opens no
// state and contacts no backend.
func (p *Project) Validate(ctx context.Context) diag.List {
	if err := p.CheckSource(); err != nil {
		return diag.From(err)
	}
	return config.Validate(ctx, p.Source, p.Inputs())
}

// Declared names the sandbox blocks, or nothing if the configuration is broken.
func (p *Project) Declared(ctx context.Context) []string {
	cfg, err := p.Config(ctx)
	if err != nil {
		return nil
	}
	return slices.Sorted(slices.Values(cfg.Blocks()))
}

// OwnFiles are the configuration, variable and lock files, with any of modules, and their targets if they are links.
func (p *Project) OwnFiles(ofModules ...string) (paths []string) {
	for _, file := range slices.Concat(p.Source.Files, p.Options.VarFiles, p.lockFile(), ofModules) {
		paths = append(paths, hostpath.RealDir(file), hostpath.Real(file))
	}
	return paths
}
