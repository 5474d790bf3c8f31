package sandbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/guardrail"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// RefusedError is a command that the policy does not let start.
type RefusedError struct{ diag.List }

func (e RefusedError) Unwrap() error { return e.List }

// CheckCommand returns a [RefusedError] unless the rules allow the command.
func CheckCommand(address model.Address, rules model.ExecRules, command Command) error {
	err := guardrail.Check(rules, command.ForRules())
	if err == nil {
		return nil
	}
	return RefusedError{diag.About(address, sdk.CodeDenied, "The policy of "+address.String()+" refuses this command", "%s", diag.Sentence(err.Error()))}
}

// CheckDetachable refuses a job under exec.serialize, since the exec lock is
// released when the sbx that holds it exits.
func CheckDetachable(address model.Address, rules model.ExecRules) error {
	if !rules.Serialize {
		return nil
	}
	return RefusedError{diag.About(address, sdk.CodeDenied, "The policy of "+address.String()+" refuses detached commands",
		"It has exec.serialize, which needs sbx to stay until the command ends. Leave out --detach, or turn serialize off.")}
}

// lowerLimit is the stricter of the policy's limit and the call's. Zero is no limit.
func lowerLimit[Limit ~int64](policy, call Limit) Limit {
	if policy > 0 && call > 0 {
		return min(policy, call)
	}
	return cmp.Or(policy, call)
}

// admit returns once the policy lets a command start, which under exec.serialize
// is when it holds the exec lock. The sandbox may be updated or replaced during that
// wait, so s then becomes the one that is recorded now.
func (s *Sandbox) admit(ctx context.Context, command Command) (unlock func(), err error) {
	p, address := s.Project, s.Record.Address
	if len(s.Record.Spec.Links) > 0 {
		// A command restarts its own gateway, but not those of its links' targets, which
		// may have died since an MCP session began.
		p.RepairGateways(ctx, project.RestartGateways)
	}
	unlock = func() {}
	for lockedID := ""; ; {
		rules := s.Record.Spec.Policy.Exec
		if err = CheckCommand(address, rules, command); err == nil && (!rules.Serialize || lockedID == s.Record.ID) {
			return unlock, nil
		}
		if unlock(); err != nil {
			return nil, err
		}
		lockedID = s.Record.ID
		unlock, err = s.store.Lock(ctx, state.LockRequest{
			Name: state.ExecLock(lockedID), Operation: "exec", Timeout: state.Forever,
			Waiting: func(holder string) { p.Notice("%s runs one command at a time. Waiting for %s.", address, holder) },
		})
		if err != nil {
			return nil, err
		}
		now, err := openUsable(ctx, p, address.String())
		if err == nil && now.Record.ID != lockedID {
			err = now.CheckReady()
		}
		if err != nil {
			unlock()
			return nil, err
		}
		*s = *now
	}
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
