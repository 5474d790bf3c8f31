// Package cli is sbx's command line. It turns arguments into calls on the
// engine, and hands what they report to package view.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Options come from the program's main.
type Options struct {
	Version  string
	Builtins map[string]func() *exec.Cmd // how to start each built-in plugin

	// FindRepair is for doctor --fix. It is no part of the plugin protocol, so that no installed plugin can ask for root.
	FindRepair func(context.Context) (*Repair, error)
}

// Repair is a change to this host that needs root.
type Repair = doctor.Repair

const (
	exitFailure    = 1
	exitChanges    = 2   // of plan --detailed-exitcode
	exitSbxFailure = 125 // where other codes belong to a sandbox's command
	exitRefused    = 126 // as for a program that cannot be run
	exitSignalBase = 128
	exitBrokenPipe = exitSignalBase + int(syscall.SIGPIPE)
)

// exitCode ends a command that has already printed its result or error.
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
	plugins *pluginhost.Manager
	core    *engine.Engine
}

// Main runs sbx with the arguments that follow the program's name, and
// returns the code to exit with. It handles signals until the process ends,
// and does not return if Ctrl-C ended a sandbox's command.
func Main(args []string, options Options) int {
	a := &app{Options: options, view: &view.View{Out: termtext.NewStream(os.Stdout), Err: termtext.NewStream(os.Stderr)}}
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
	root.SetArgs(line.args)
	code := a.execute(ctx, root, line.command)
	a.signals.dieIfInterrupted(code)
	return code
}

func (a *app) execute(ctx context.Context, root, cmd *cobra.Command) int {
	defer a.close()
	return a.finish(cmd, root.ExecuteContext(ctx))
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
		a.view.Summary(provision.Summary{}, false, a.explain(err))
	default:
		a.view.Failure(a.explain(err))
	}
	return a.failureCode(err)
}

func (a *app) failureCode(err error) int {
	if _, refused := errors.AsType[sandbox.RefusedError](err); refused {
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
