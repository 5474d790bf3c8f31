// Package engine does what commands ask for: it plans, carries plans out in
// dependency order, and runs commands in sandboxes. It prints nothing.
package engine

import (
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Options wire an Engine.
type Options struct {
	Home     string // absolute
	StateURL string // of shared state, if any
	Plugins  Plugins
	Logger   hclog.Logger
}

// Plugins is what the engine needs of a plugin manager. pluginhost.Manager
// documents the methods.
type Plugins interface {
	Names() []string
	Path(name string) string
	Program(name string) (func() *exec.Cmd, error)
	Describe(ctx context.Context, name string) (sdk.Description, error)
	CheckDigest(name string, digests []string) error
	CheckVersion(ctx context.Context, name, constraint string) error
	Meets(ctx context.Context, name string, digests []string, constraint string) bool

	// Configure returns a backend whose runtimes are each a pluginhost.Runtime.
	Configure(ctx context.Context, name string, settings sdk.Settings) (sdk.ClientBackend, error)
}

// ProjectOptions choose a configuration and one instance of it.
type ProjectOptions struct {
	Dir      string   // absolute: where discovery starts
	Files    []string // -f
	Instance string   // default: model.DefaultInstance
	Vars     []string
	VarFiles []string
	Environ  []string

	// Saved holds the variables of a saved plan.
	Saved map[string]json.RawMessage

	// ID chooses a project by its name in state, instead of by discovery.
	ID string

	// AllInstances widens a destroy, and its lock, to the whole project.
	AllInstances bool

	// Stateless says that the command does not use this project's records.
	Stateless bool

	LockTimeout time.Duration

	// Discard lets changes remove and overwrite work without saving it.
	Discard bool

	// Observer, if set, is told of progress, one event at a time.
	Observer func(Event)
}

// EventType is what an Event reports.
type EventType string

// The types of event. A replacement is a delete and then a create, each with
// its own started and done.
const (
	EventStarted  EventType = "started"
	EventProgress EventType = "progress" // Message names the stage that has begun
	EventOutput   EventType = "output"   // Message is a line that a setup step wrote
	EventDone     EventType = "done"
	EventFailed   EventType = "failed"
	EventSkipped  EventType = "skipped" // Message says why
	EventNotice   EventType = "notice"  // Message is for the user; there may be no Address
)

// Event is one moment of an operation.
type Event struct {
	Type    EventType
	Time    time.Time
	Address model.Address
	Action  plan.Action
	ID      string
	Message string
	Elapsed time.Duration // for done and failed
}

// PlanOptions narrow or force a plan.
type PlanOptions struct {
	Destroy bool     // from state alone
	Targets []string // selectors
	Replace []string

	// File is where the plan is saved, which must not count as a change to a workspace.
	File string
}

// OutputChange is an output whose value an apply will change.
type OutputChange struct {
	Name          string
	Before, After *model.Output // nil if absent; a nil Value is unknown or sensitive
}

// Plan is what an apply will do.
type Plan struct {
	Changes  []plan.Change // in address order, without the unchanged
	Outputs  []OutputChange
	Counts   plan.Counts
	Warnings diag.List

	work planWork
}

// Empty reports whether applying the plan would change nothing.
func (p *Plan) Empty() bool { return len(p.Changes) == 0 && len(p.Outputs) == 0 }

// ApplyOptions tune an apply.
type ApplyOptions struct {
	Parallelism int // default: DefaultParallelism
}

// DefaultParallelism is how many sandboxes are worked on at once.
const DefaultParallelism = 10

// Summary is what an apply did.
type Summary struct {
	Done            plan.Counts
	Failed, Skipped int
	Elapsed         time.Duration
	Outputs         map[string]model.Output // with no sensitive values
}

// Command is something to run in a sandbox.
type Command struct {
	model.Command

	// Shell runs the sandbox's interactive shell instead. Exec rules see it as "sh".
	Shell bool

	Dir, User   string
	Env         map[string]string
	Timeout     time.Duration
	OutputLimit int64 // for both streams together

	// Capture puts the output in the Result instead of the writers, and gives
	// Timeout and OutputLimit defaults.
	Capture bool

	// Detach starts a job, and returns only its id. Capture and all that
	// follows here then count for nothing.
	Detach bool

	Terminal       *sdk.WindowSize
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Signals        <-chan sdk.Signal
	Resizes        <-chan sdk.WindowSize

	// Started, if set, is called once the command runs.
	Started func()

	snippet *Snippet
}

// Result is how a command ended.
type Result struct {
	ExitCode int
	Reason   sdk.ExitReason
	Duration time.Duration

	// Limit is the sandbox's limit that a failed command reached, if any.
	Limit sdk.Capability

	// Notice explains a timeout, an output limit or a Limit.
	Notice string

	// These are set by Capture. If it was Cut, Stdout is empty, Stderr is the
	// notice, and the ends of the streams are in the partial fields.
	Stdout, Stderr               string
	PartialStdout, PartialStderr string

	Snippet *SnippetResult // for a command made by WithSnippet

	// Job is all that is set for a command that was detached.
	Job *StartedJob
}

// Cut reports whether sbx stopped the command, so that its output is not whole.
func (r Result) Cut() bool { return r.Reason == sdk.ExitTimeout || r.Reason == sdk.ExitOutputLimit }

// BackendReport is what a backend can do on this host.
type BackendReport struct {
	Backend model.Backend
	Host    sdk.Host
	Err     error // it could not be probed
}

// PluginReport is one installed plugin, probed with its default settings.
type PluginReport struct {
	BackendReport
	Path        string // empty for a built-in one
	Description sdk.Description
}
