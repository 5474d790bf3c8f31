package provision

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planDestroy needs state alone. It leaves asking the backends to the apply, so
// that one that is down does not keep the others' sandboxes alive.
func planDestroy(ctx context.Context, p *project.Project, targets *project.Selection, instances []model.Instance) (*Plan, error) {
	planned := NewRemoval(p, recovery.Destroy, nil)
	if instances != nil {
		planned.instances = instances
	}
	for _, in := range planned.instances {
		records, err := p.Other(in).Records(ctx)
		if err != nil {
			return nil, err
		}
		planned.Records = append(planned.Records, records...)
	}
	if len(planned.Records) == 0 {
		if err := noticeNothingToDestroy(ctx, p); err != nil {
			return nil, err
		}
	}
	dependents := map[string][]string{}
	for _, record := range planned.Records {
		for _, dependency := range record.Spec.DependsOn {
			dependents[dependency] = append(dependents[dependency], record.Address.Block)
		}
	}
	alsoDestroyed := targets.Reachable(dependents)

	var protected []string
	cfg, err := p.Config(ctx)
	if err != nil {
		cfg = nil // the records say which are protected
	}
	for _, record := range planned.Records {
		if !targets.Matches(record.Address) && !targets.Empty() && !alsoDestroyed[record.Address.Block] {
			continue
		}
		change := plan.Remove(&model.Observed{Record: record}, "")
		if instances != nil {
			change.Reason = fmt.Sprintf("--all-instances covers instance %q", record.Key)
		}
		if change.Loses() && isProtected(ctx, p, cfg, record) {
			protected = append(protected, record.Address.String())
		}
		planned.add(change)
	}
	if len(protected) > 0 {
		return nil, diag.Errorf(sdk.CodeDenied, "Sandbox cannot be destroyed",
			"lifecycle.prevent_destroy is set on %s. Turn it off, or leave it out with --target. One that is no longer declared must first be put back with it off, and applied. If the configuration is gone, `sbx state rm` and then `sbx gc` remove it.", diag.SomeOf(protected))
	}
	return planned, targets.Unmatched().Err()
}

// isProtected reports whether prevent_destroy covers a sandbox that has not ended. The
// configuration decides, or the record if cfg is nil or is another instance's.
func isProtected(ctx context.Context, p *project.Project, cfg *project.Config, record model.Record) bool {
	protected := record.Spec.Lifecycle.PreventDestroy
	if cfg != nil && record.Instance == p.Instance {
		protected = preventsDestroy(ctx, cfg, record)
	}
	if !protected || record.Private {
		return false
	}
	observed, err := p.Engine.Observe(ctx, []model.Record{record}, p.Route)
	return err != nil || !observed[0].Ended()
}

// preventsDestroy is a sandbox's own prevent_destroy. If that depends on count or each
// and the member is no longer declared, its record decides.
func preventsDestroy(ctx context.Context, cfg *project.Config, record model.Record) bool {
	record.Address = cfg.Destination(record.Address)
	if declared, problems := cfg.Evaluate(ctx, record.Address); !problems.HasErrors() {
		return declared.Spec.Lifecycle.PreventDestroy
	}
	if prevent, uniform := cfg.PreventDestroy(ctx, record.Address.Block); uniform {
		return prevent
	}
	return record.Spec.Lifecycle.PreventDestroy
}

// noticeNothingToDestroy points at where the sandboxes may be instead.
func noticeNothingToDestroy(ctx context.Context, p *project.Project) error {
	if p.SourceErr != nil && p.Options.ID == "" {
		p.Notice("There is no configuration in %s, and no sandbox is recorded for it. `sbx ls --all` shows every project's.", p.Source.Root)
	}
	project.NoticeMove(ctx, p, nil)
	instances, err := p.Instances(ctx)
	if err != nil || len(instances) == 0 {
		return err
	}
	keys := make([]string, len(instances))
	for i, in := range instances {
		keys[i] = strconv.Quote(in.Key)
	}
	p.Notice("Instance %q has no sandboxes, but others of this project do: %s. Choose one with --instance, or destroy them all with --all-instances.",
		p.Instance.Key, diag.SomeOf(keys))
	return nil
}
