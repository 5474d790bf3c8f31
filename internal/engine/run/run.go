// Package run provisions sandboxes for one command and without showing a plan: `sbx run`,
// an MCP session, --ensure, and restoring or forking from a snapshot.
package run

import (
	"context"
	"errors"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
)

// Options describe one `sbx run`.
type Options struct {
	Name      string
	Keep      bool // destroy nothing afterwards
	Force     bool // apply changes that lose work or interrupt another run
	Private   bool // make everything anew and destroy it, whatever its lifecycle
	Pull      bool // bring the members' changes back, or else keep the members
	Artifacts []sandbox.Artifact

	// KeepFailed goes with Keep, and extends it to a sandbox whose creation fails.
	KeepFailed bool

	// Parallelism, if set, is how many sandboxes are created at once, and how many commands run.
	Parallelism int

	// Command is what to run. If it names nothing, each sandbox's own command is run.
	Command sandbox.Command

	// Detached says that Execute starts jobs.
	Detached bool

	// Execute runs the command in one of so many members, side by side. Its
	// context is never cancelled: a command that has begun ends by a signal.
	Execute func(ctx context.Context, member *sandbox.Sandbox, command sandbox.Command, members int) (exitCode int, err error)
}

// Member is the outcome in one sandbox of a run.
type Member struct {
	Address  model.Address
	ID       string
	Action   plan.Action // what it took to make the sandbox ready
	ExitCode int
	Err      error // sbx or the sandbox failed
	Elapsed  time.Duration
}

// Run provisions a sandbox and all that it depends on, runs a command in each member,
// and cleans up as their lifecycles say. Cancelling ctx stops the provisioning. The
// members are in address order.
func Run(ctx context.Context, p *project.Project, options Options) (members []Member, err error) {
	lasting := context.WithoutCancel(ctx)
	leases, endLeases := context.WithCancel(lasting)
	defer endLeases()
	r := newRun(newCommon(leases, p, recovery.Run, "--force"), options)
	began := time.Now()
	named, err := r.planStages(ctx)
	if err == nil {
		err = r.validateCommand(named)
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.cleanUp(lasting)) }()
	if err := r.provisionAll(ctx, nil); err != nil {
		return nil, err
	}
	r.locks.keep(lasting, r.ready)
	defer r.noticeRefusals(lasting, began)
	return r.execute(lasting, named)
}

// common is what the runs of one command share. A session has many runs.
// Each sandbox is either the user's instance's, or private, in an instance made
// for the command.
type common struct {
	shared, private *project.Project

	leases    context.Context                 // the leases on private sandboxes end with it
	keepAlive map[model.Address]time.Duration // of those, as declared

	reason   recovery.Reason // for the work that the cleanup saves
	override string          // what the user can do about a change that is refused as harmful
}

func newCommon(leases context.Context, p *project.Project, reason recovery.Reason, override string) *common {
	return &common{shared: p, private: p.Sibling("run-" + engine.NewID()), leases: leases, keepAlive: map[model.Address]time.Duration{}, reason: reason, override: override}
}

func (s *common) projectOf(record model.Record) *project.Project {
	if record.Instance == s.private.Instance {
		return s.private
	}
	return s.shared
}

// run provisions one name, and later cleans up after it.
type run struct {
	*common
	options Options

	named  *project.Selection
	stages []stage

	ready   []model.Record         // the sandboxes that it has provisioned
	actions map[string]plan.Action // by id: what that took
	kept    map[string]bool        // by id: those that stay because a pull failed
	locks   useLocks
}

func newRun(s *common, options Options) *run {
	return &run{common: s, options: options, actions: map[string]plan.Action{}, kept: map[string]bool{}, locks: useLocks{project: s.shared}}
}

// destroys reports whether this run means to destroy a sandbox of p.
// prevent_destroy guards the instance's own, not a run's private copy.
func (r *run) destroys(p *project.Project, spec model.Spec) bool {
	protected := p == r.shared && spec.Lifecycle.PreventDestroy
	return r.options.Private || !r.options.Keep && spec.Lifecycle.EndsWithRun() && !protected
}
