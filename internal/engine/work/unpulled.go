package work

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Unpulled counts what a sandbox has and the host lacks.
type Unpulled struct {
	Files, Commits int

	// Err says why there may be more.
	Err error
}

// String is "" if there is nothing.
func (u Unpulled) String() string {
	if u.Files+u.Commits == 0 {
		return ""
	}
	return amount(u.Files, u.Commits)
}

// CountUnpulled has an answer for each sandbox. It starts none of them.
func CountUnpulled(ctx context.Context, p *project.Project, sandboxes []model.Observed) []Unpulled {
	ctx, counts := pluginhost.WithoutRetries(ctx), make([]Unpulled, len(sandboxes))
	engine.InParallel(len(sandboxes), func(i int) {
		s := sandboxes[i]
		if !s.Phase.Usable() || s.Spec.Workspace.Mount || s.Status == model.StatusGone {
			return
		}
		box, err := sandbox.FromRecord(ctx, p, s.Record)
		if err != nil {
			counts[i].Err = err
			return
		}
		all, files, err := AtRisk(ctx, box, sandbox.NeverStart, nil)
		if err == nil && len(all.Unreadable) > 0 {
			err = sdk.Errorf(sdk.CodeDenied, "cannot read %s", diag.SomeOf(all.Unreadable))
		}
		counts[i] = Unpulled{len(files), all.Commits, err}
	})
	return counts
}
