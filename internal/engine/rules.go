package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/guardrail"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// RefusedError is a command that the policy does not let start.
type RefusedError struct{ diag.List }

func (e RefusedError) Unwrap() error { return e.List }

func checkCommand(address model.Address, rules model.ExecRules, command model.Command) error {
	err := guardrail.Check(rules, command)
	if err == nil {
		return nil
	}
	return RefusedError{problemWith(address, sdk.CodeDenied, "The policy of "+address.String()+" refuses this command", "%s", sentence(err.Error()))}
}

// ceiling is what a call asks for, if the policy allows that much. Zero is no bound.
func ceiling[Bound ~int64](policy, call Bound) Bound {
	if policy > 0 && call > 0 {
		return min(policy, call)
	}
	return cmp.Or(policy, call)
}

// admit returns once the policy lets a command start, which under
// exec.serialize is when no other sbx has one running in the sandbox.
func (s *Sandbox) admit(ctx context.Context, command model.Command) (done func(), err error) {
	check := func() error { return checkCommand(s.record.Address, s.record.Spec.Policy.Exec, command) }
	// Nobody else can enter a sandbox that is still being made.
	if err := check(); err != nil || !s.record.Spec.Policy.Exec.Serialize || !s.record.Phase.Provisioned() {
		return func() {}, err
	}
	done, err = s.project.engine.lock(cmp.Or(s.patience, ctx), state.LockRequest{
		Name: state.ExecLock(s.record.ID), Operation: "exec", Timeout: state.Forever,
		Waiting: func(holder string) {
			s.project.notice("%s runs one command at a time. Waiting for %s.", s.record.Address, holder)
		},
	})
	if err != nil {
		return nil, err
	}
	// The policy may have changed during the wait.
	records, err := s.project.find(ctx, s.record.Address.String())
	var now model.Record
	if err == nil {
		now, err = usable(records)
	}
	if err == nil {
		s.record, s.ref = now, refOf(s.ref.Owner, now)
		err = check()
	}
	if err != nil {
		done()
	}
	return done, err
}

// limitNotice explains a command that failed at one of the sandbox's limits.
func limitNotice(limits sdk.Limits, reached sdk.Capability) string {
	switch reached {
	case sdk.CapLimitMemory:
		if limits.Memory == 0 {
			return "the sandbox ran out of memory"
		}
		return fmt.Sprintf("the sandbox reached its memory limit of %s (limits.memory)", units.BytesSize(float64(limits.Memory)))
	case sdk.CapLimitPIDs:
		if limits.PIDs == 0 {
			return "the sandbox ran out of processes"
		}
		return fmt.Sprintf("the sandbox reached its limit of %d processes and threads (limits.pids)", limits.PIDs)
	default:
		return ""
	}
}

// outOfTurn is the sandbox for commands of sbx's own housekeeping. A hook must
// not queue behind the very command that a destroy is to end.
func (s *Sandbox) outOfTurn() *Sandbox {
	box := *s
	box.record.Spec.Policy.Exec.Serialize = false
	return &box
}
