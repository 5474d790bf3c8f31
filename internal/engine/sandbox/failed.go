package sandbox

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// OpenToInspect is [Open] for a person's own command, which may also reach a sandbox that
// was kept after its creation failed. It tells them so, since that may have a wider policy.
func OpenToInspect(ctx context.Context, p *project.Project, name string) (*Sandbox, error) {
	s, err := openUsable(ctx, p, name)
	if err == nil && s.Record.Phase == model.PhaseFailed {
		p.NoticeOnce("failed "+s.Record.ID, "Warning: %s is not ready: %s. It has %s.", s.Record.Address, s.Record.Failure, policyOfKept(s.Record))
	}
	return s, err
}

// CheckReady refuses a sandbox that was kept after its creation failed.
func (s *Sandbox) CheckReady() error {
	if s.Record.Phase != model.PhaseFailed {
		return nil
	}
	return diag.Errorf(sdk.CodeDied, s.Record.Address.String()+" is not ready",
		"Its creation failed, and it is kept only to be inspected: %s. `sbx apply` replaces it.", s.Record.Failure)
}

// DescribeKept tells the user how to reach a sandbox that was kept after its creation failed.
func DescribeKept(record model.Record) string {
	name, end := record.Address.Dotted(), "the next apply"
	if record.Key != model.DefaultInstance {
		name += " --instance " + record.Key
	}
	if record.Private {
		end = "you destroy it"
	}
	return fmt.Sprintf("It is kept until %s, with %s. Look inside with `sbx shell %s`.", end, policyOfKept(record), name)
}

func policyOfKept(record model.Record) string {
	if !record.Unsealed {
		return "its own policy"
	}
	policy := record.Spec.Policy
	return fmt.Sprintf("the policy of its setup (level %s, network %s)", policy.Level, policy.Network.Mode)
}
