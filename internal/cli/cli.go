// Package cli is sbx's command line. It turns arguments into calls on the
// engine, and hands what they report to package view.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Options are what the program's main knows.
type Options struct {
	Version  string
	Builtins map[string]func() *exec.Cmd // how to start each built-in plugin
}

const (
	exitFailure    = 1
	exitChanges    = 2   // of plan --detailed-exitcode
	exitSbxFailure = 125 // where other codes belong to a sandbox's command
	exitRefused    = 126 // as for a program that cannot be run
	exitSignalBase = 128
	exitBrokenPipe = exitSignalBase + int(syscall.SIGPIPE)
)

// exitCode ends a command that has already said all that it has to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Annotations of commands.
const (
	runsCommand   = "runs-command"   // the exit code and the trailing arguments are a sandbox command's
	takesNoArgv   = "takes-no-argv"  // with runsCommand: the trailing arguments are its own all the same
	stateless     = "stateless"      // it does not use the project's records, so the project needs no name
	streamsEvents = "streams-events" // the JSON is events, ending with a summary
)

func has(cmd *cobra.Command, annotation string) bool {
	_, ok := cmd.Annotations[annotation]
	return ok
}

// app is one invocation.
type app struct {
	Options
	flags   commonFlags
	view    *view.View
	signals *relay

	// These are made on first use.
	plugins *pluginhost.Host
	core    *engine.Engine
}

// Main runs sbx with the arguments that follow the program's name, and
// returns its exit code.
func Main(args []string, options Options) int {
	a := &app{Options: options, view: &view.View{Out: view.NewStream(os.Stdout), Err: view.NewStream(os.Stderr)}}
	root := a.rootCommand()
	line := readLine(root, args)
	a.view.Options = view.Options{
		JSON:    line.json,
		NoColor: line.noColor || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb",
		Plain:   os.Getenv("SBX_LOG") != "" || os.Getenv("TERM") == "dumb",

		Annotate:   os.Getenv("GITHUB_ACTIONS") == "true",
		Repository: os.Getenv("GITHUB_WORKSPACE"),
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	a.signals = listen(a.view, cancel, has(line.command, runsCommand))
	defer a.signals.stop()
	defer a.close()

	root.SetArgs(line.args)
	return a.finish(line.command, root.ExecuteContext(ctx))
}

// finish reports err, and chooses the exit code.
func (a *app) finish(cmd *cobra.Command, err error) int {
	a.view.EndProgress()
	a.signals.announce()
	lost := errors.Join(a.view.Out.Failure(), a.view.Err.Failure())
	code, reported := errors.AsType[exitCode](err)
	switch {
	case errors.Is(lost, syscall.EPIPE):
		return exitBrokenPipe
	case lost != nil:
		a.view.Failure(diag.Errorf(sdk.CodeInternal, "The output could not be written", "%v", lost))
	case err == nil || reported:
		return int(code)
	case has(cmd, streamsEvents):
		a.view.Summary(engine.Summary{}, false, a.explain(err))
	default:
		a.view.Failure(a.explain(err))
	}
	return a.failureCode(err)
}

func (a *app) failureCode(err error) int {
	if _, refused := errors.AsType[engine.RefusedError](err); refused {
		return exitRefused
	}
	return a.signals.failureCode()
}

// explain is diag.From, with plain words for a bare cancellation.
func (a *app) explain(err error) diag.List {
	problems := diag.From(err)
	if len(problems) == 1 && problems[0].Summary == context.Canceled.Error() {
		return diag.Errorf(sdk.CodeCanceled, "Interrupted", "")
	}
	return problems
}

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
	a.plugins = pluginhost.New(pluginhost.Options{Home: home, Builtins: a.Builtins, Logger: logger})
	a.core = engine.New(engine.Options{Home: home, StateURL: os.Getenv("SBX_STATE"), Plugins: a.plugins, Logger: logger})
	return a.core, nil
}

// project opens the project that the flags choose.
func (a *app) project(ctx context.Context) (*engine.Project, error) {
	return a.observedProject(ctx, a.view.Event)
}

func (a *app) observedProject(ctx context.Context, observer func(engine.Event)) (*engine.Project, error) {
	core, err := a.engine()
	if err != nil {
		return nil, err
	}
	dir, err := os.Getwd()
	if err != nil && a.flags.project == "" {
		return nil, fmt.Errorf("finding the current folder: %w", err)
	}
	return core.Project(ctx, engine.ProjectOptions{
		Dir:          dir,
		Files:        a.flags.files,
		Instance:     a.flags.instance,
		Vars:         a.flags.vars,
		VarFiles:     a.flags.varFiles,
		Environ:      os.Environ(),
		LockTimeout:  a.flags.lockTimeout,
		Observer:     observer,
		Saved:        a.flags.saved,
		ID:           a.flags.project,
		AllInstances: a.flags.allInstances,
		Stateless:    a.flags.stateless,
	})
}

// addEnsure lets a command that opens a sandbox make sure of it first.
func (a *app) addEnsure(flags *pflag.FlagSet) {
	flags.BoolVar(&a.flags.ensure, "ensure", false, "first resume or create the instance's sandbox")
}

// open finds a sandbox, as --ensure says.
func (a *app) open(ctx context.Context, project *engine.Project, name string) (*engine.Sandbox, error) {
	if !a.flags.ensure {
		return project.Open(ctx, name)
	}
	a.view.BeginProgress(runProgressDelay)
	defer a.view.EndProgress()
	sandbox, action, err := project.Ensure(ctx, name)
	if err == nil {
		a.view.Ensured(sandbox.Record(), action)
	}
	return sandbox, err
}

// inProject makes a command's RunE from a function that needs the project.
func (a *app) inProject(run func(ctx context.Context, project *engine.Project, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		project, err := a.project(cmd.Context())
		if err != nil {
			return err
		}
		return run(cmd.Context(), project, args)
	}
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
