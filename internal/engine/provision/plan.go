// Package provision makes plans and applies them. It does the I/O around package
// plan, which decides: it asks the backends, reads the host's files, and then
// creates, updates and destroys sandboxes in dependency order.
//
// Planning and applying share a package because an apply resolves again the
// values that were unknown in the plan.
package provision

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Plan is what an apply will do.
type Plan struct {
	Changes  []plan.Change // in address order, without the unchanged
	Moves    []Move        // made first, so Changes have the new addresses
	Outputs  []OutputChange
	Counts   plan.Counts
	Warnings diag.List

	// Records are those that the plan was made from.
	Records []model.Record

	kind    kind
	project *project.Project
	route   engine.Route

	// A removal has only these.
	reason    recovery.Reason  // why it saves work
	instances []model.Instance // whose outputs go with their last sandbox

	// The other kinds have these.
	resolver  *resolver
	desired   map[model.Address]*desired
	dependsOn map[string][]string
	rewritten []model.Record    // those that the moves change
	adopted   []*model.Observed // declared sandboxes that an earlier run meant to destroy
	exact     bool              // it was saved, so only the files that it saw may be sent
}

type kind int

const (
	full    kind = iota // the configuration, as the user sees it planned
	partial             // what one command needs; it is not shown, and deletes nothing undeclared
	removal             // only deletes, from state alone
)

// Empty reports whether applying the plan would change nothing.
func (p *Plan) Empty() bool { return len(p.Changes)+len(p.Moves)+len(p.Outputs) == 0 }

// Action is what the plan does at an address.
func (p *Plan) Action(address model.Address) plan.Action {
	for _, change := range slices.Backward(p.Changes) {
		if change.Address == address {
			return change.Action
		}
	}
	return plan.None
}

func (p *Plan) add(change plan.Change) {
	p.Changes = append(p.Changes, change)
	p.Counts.Add(change.Action)
}

// Options are a user's choices for a plan.
type Options struct {
	Destroy bool     // from state alone
	Targets []string // selectors
	Replace []string

	// Instances, if not nil, are those that a destroy covers in place of the project's own.
	Instances []model.Instance

	// File is where the plan is saved, which must not count as a change to a workspace.
	File string
}

// NewPlan works out the changes, and the work that they put at risk. It changes nothing.
func NewPlan(ctx context.Context, p *project.Project, options Options) (*Plan, error) {
	targets, err := project.SelectBy("--target", options.Targets)
	if err != nil {
		return nil, err
	}
	replace, err := project.SelectBy("--replace", options.Replace)
	if err != nil {
		return nil, err
	}
	var planned *Plan
	switch {
	case options.Destroy && !replace.Empty():
		err = diag.Errorf(sdk.CodeInvalid, "--replace does not go with a destroy", "Use --target to destroy some sandboxes only.")
	case options.Destroy:
		planned, err = planDestroy(ctx, p, targets, options.Instances)
	default:
		planned, err = planDeclared(ctx, p, full, Request{Targets: targets, Replace: replace}, options.File)
	}
	if err != nil {
		return nil, err
	}
	return planned, planned.describeWork(ctx)
}

// Request says which sandboxes a command needs. All of it is optional.
type Request struct {
	Targets, Replace *project.Selection

	// Only picks the addresses to cover, in place of Targets and their dependencies.
	Only func(model.Address) bool

	// Leave picks existing sandboxes that stay as they are.
	Leave func(*model.Observed) bool

	// Known are sandboxes of another instance that this one's may refer to.
	Known []model.Record

	// Private says that the instance is a run's own, so it is normal to have no records.
	Private bool

	From *Origin
}

// Origin is a snapshot that one sandbox is to be made from. The sandbox that it
// replaces is destroyed only once the new one is ready.
type Origin struct {
	Address  model.Address
	Snapshot model.Snapshot
}

// NewPartialPlan plans what a command such as run needs, and no more.
func NewPartialPlan(ctx context.Context, p *project.Project, req Request) (*Plan, error) {
	return planDeclared(ctx, p, partial, req, "")
}

// NewRemoval is a plan of the given deletes.
func NewRemoval(p *project.Project, reason recovery.Reason, deletes []plan.Change) *Plan {
	planned := &Plan{kind: removal, project: p, route: p.Route, reason: reason, instances: []model.Instance{p.Instance}}
	for _, change := range deletes {
		planned.add(change)
	}
	return planned
}
