package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (a *app) engine() (*engine.Engine, error) {
	if a.core != nil {
		return a.core, nil
	}
	logger, err := newLogger(os.Getenv("SBX_LOG"))
	if err != nil {
		return nil, err
	}
	home, err := engine.DefaultHome()
	if err != nil {
		return nil, err
	}
	cacheDir := os.Getenv("SBX_CACHE_DIR")
	if cacheDir != "" {
		if cacheDir, err = filepath.Abs(cacheDir); err != nil {
			return nil, fmt.Errorf("finding $SBX_CACHE_DIR: %w", err)
		}
	}
	a.plugins = pluginhost.New(pluginhost.Options{Home: home, Builtins: a.Builtins, Logger: logger})
	a.core = engine.New(engine.Options{
		Home: home, CacheDir: cacheDir, StateURL: os.Getenv("SBX_STATE"), Plugins: a.plugins, Logger: logger,
		HostRelease: func(release model.Release, program string) engine.Plugins { return a.plugins.For(release, program) },
	})
	return a.core, nil
}

func newLogger(level string) (hclog.Logger, error) {
	if level == "" {
		return hclog.NewNullLogger(), nil
	}
	parsed := hclog.LevelFromString(level)
	if parsed == hclog.NoLevel {
		return nil, diag.Errorf(sdk.CodeInvalid, "Invalid SBX_LOG", "%q is not a level. Use trace, debug, info, warn, error or off.", level)
	}
	return hclog.New(&hclog.LoggerOptions{Name: "sbx", Level: parsed, Output: os.Stderr}), nil
}

// project opens the project that the flags choose.
func (a *app) project(ctx context.Context) (*project.Project, error) {
	return a.observedProject(ctx, a.view.Event)
}

func (a *app) observedProject(ctx context.Context, observer func(engine.Event)) (*project.Project, error) {
	core, err := a.engine()
	if err != nil {
		return nil, err
	}
	dir, err := os.Getwd()
	if err != nil && a.flags.project == "" {
		return nil, fmt.Errorf("finding the current folder: %w", err)
	}
	p, err := project.Open(ctx, core, project.Options{
		Dir:         dir,
		Files:       a.flags.files,
		Instance:    a.flags.instance,
		Vars:        a.flags.vars,
		VarFiles:    a.flags.varFiles,
		Environ:     os.Environ(),
		LockTimeout: a.flags.lockTimeout,
		Observer:    observer,
		Saved:       a.flags.saved,
		ID:          a.flags.project,
		Discard:     a.flags.discard,
		Stateless:   a.flags.stateless,
	})
	if err == nil {
		p.RepairGateways(ctx, a.flags.gateways)
	}
	return p, err
}

// inProject makes a command's RunE from a function that needs the project.
func (a *app) inProject(action func(ctx context.Context, p *project.Project, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := a.project(cmd.Context())
		if err != nil {
			return err
		}
		return action(cmd.Context(), p, args)
	}
}

// inSandbox makes a command's RunE from a function that needs the sandbox that
// the first argument names. It gets the other arguments.
func (a *app) inSandbox(action func(ctx context.Context, box *sandbox.Sandbox, args []string) error) func(*cobra.Command, []string) error {
	return a.inProject(func(ctx context.Context, p *project.Project, args []string) error {
		box, err := sandbox.OpenToInspect(ctx, p, args[0])
		if err != nil {
			return err
		}
		return action(ctx, box, args[1:])
	})
}

// noticeMove is for commands that would otherwise just show nothing after a move.
func noticeMove(ctx context.Context, p *project.Project) {
	if records, err := p.Records(ctx); err == nil {
		project.NoticeMove(ctx, p, records)
	}
}

// addEnsure lets a command that opens a sandbox create or resume it first.
func (a *app) addEnsure(flags *pflag.FlagSet) {
	flags.BoolVar(&a.flags.ensure, "ensure", false, "first resume or create the instance's sandbox")
}

// openToRead is open for a command that only reads.
func (a *app) openToRead(ctx context.Context, p *project.Project, name string) (*sandbox.Sandbox, error) {
	if a.flags.ensure {
		return a.open(ctx, p, name)
	}
	return sandbox.OpenToRead(ctx, p, name)
}

// open finds a sandbox, as --ensure says.
func (a *app) open(ctx context.Context, p *project.Project, name string) (*sandbox.Sandbox, error) {
	if !a.flags.ensure {
		return sandbox.OpenToInspect(ctx, p, name)
	}
	a.view.BeginProgress(runProgressDelay)
	defer a.view.EndProgress()
	box, action, err := run.Ensure(ctx, p, name)
	if err == nil {
		a.view.Ensured(box.Record, action)
	}
	return box, err
}

func (a *app) close() {
	if a.core == nil {
		return
	}
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(a.plugins.Close)
	if err := a.core.Close(); err != nil {
		a.view.Notice("Warning: " + err.Error())
	}
}
