package provision

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

// task creates or updates one sandbox.
type task struct {
	*applier
	address   model.Address
	action    plan.Action
	id        string
	box       *sandbox.Sandbox  // set once its backend is known
	image     changes.Notes     // of a new sandbox's files that came with its image
	hostPorts map[string]uint16 // those of the sandbox that a new one replaces
	sealed    bool              // a new sandbox has its final policy
	filled    *desired          // what a new sandbox is made from, once it has all its files
	offline   offlineSigns      // of the last step
}

func (t *task) emit(event engine.Event) {
	event.Address, event.Action, event.ID = t.address, t.action, t.id
	t.project.Emit(event)
}

func (t *task) progress(message string) {
	t.emit(engine.Event{Type: engine.EventProgress, Message: message})
}

// planned returns what the plan resolved, or resolves it again if it had unknown values.
func (t *task) planned(ctx context.Context, have *model.Observed) (*desired, error) {
	want := t.desired[t.address]
	if want.declared.Pending {
		return t.resolveAgain(ctx, have)
	}
	return t.withLease(want), nil
}

// resolveAgain takes in the values that have become known since the plan.
func (t *task) resolveAgain(ctx context.Context, have *model.Observed) (*desired, error) {
	want, err := t.resolver.resolveAgain(ctx, t.address, existing{updated: have})
	if err != nil {
		return nil, err
	}
	return t.withLease(want), nil
}

// publishFacts lets expressions read the sandbox's id, path and ports.
func (t *task) publishFacts() { t.resolver.cfg.SetFacts(t.address, project.FactsOf(t.box.Record)) }

// sendSecrets replaces the secrets that the sandbox had with those that it should have.
func (t *task) sendSecrets(ctx context.Context, want *desired, had map[string]string) error {
	if len(want.declared.Secrets)+len(had) == 0 {
		return nil
	}
	return t.box.SetSecrets(ctx, want.declared.Secrets)
}

// runStep runs a setup step, on_ready or on_update under a spec, with its output as events.
func (t *task) runStep(ctx context.Context, want *desired, name string, command sandbox.Command, spec model.Spec) error {
	t.progress(name)
	t.offline = offlineSigns{}
	return t.box.RunStep(ctx, sandbox.Step{
		Name: name, Command: command, Spec: spec, Secrets: sandbox.SecretValues(want.declared), Log: true,
		Show: func(line string) {
			t.offline.read(line)
			t.emit(engine.Event{Type: engine.EventOutput, Message: line})
		},
	})
}
