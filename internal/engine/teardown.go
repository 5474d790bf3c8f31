package engine

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// planDestroy needs state alone, and leaves asking the backends to the apply,
// so that one that is down does not keep the others' sandboxes alive.
func (p *Project) planDestroy(ctx context.Context, targets *selection) (*Plan, error) {
	var records []model.Record
	for _, in := range p.covered() {
		more, err := p.other(in).Records(ctx)
		if err != nil {
			return nil, err
		}
		records = append(records, more...)
	}
	if len(records) == 0 && p.sourceErr != nil && p.options.ID == "" {
		p.notice("There is no configuration in %s, and no sandbox is recorded for it. `sbx ls --all` shows every project's.", p.source.Root)
	}
	if len(records) == 0 {
		p.noteMoves(ctx, nil)
		if err := p.noteOtherInstances(ctx); err != nil {
			return nil, err
		}
	}
	dependents := map[string][]string{}
	for _, record := range records {
		for _, dependency := range record.Spec.DependsOn {
			dependents[dependency] = append(dependents[dependency], record.Address.Block)
		}
	}
	alsoGoes := reachable(targets.blocks(), dependents)

	result := p.teardown(recovery.Destroy)
	result.work.records = records
	var protected []string
	protects := p.protection(ctx)
	for _, record := range records {
		if !targets.matches(record.Address) && len(targets.selectors) > 0 && !alsoGoes[record.Address.Block] {
			continue
		}
		change := plan.Remove(&model.Observed{Record: record}, "")
		if p.options.AllInstances {
			change.Reason = fmt.Sprintf("--all-instances covers instance %q", record.Key)
		}
		if change.Loses() && protects(record) {
			protected = append(protected, record.Address.String())
		}
		result.add(change)
	}
	if len(protected) > 0 {
		return nil, diag.Errorf(sdk.CodeDenied, "Sandbox cannot be destroyed",
			"lifecycle.prevent_destroy is set on %s. Turn it off, or leave it out with --target. One that is no longer declared must first be put back with it off, and applied. If the configuration is gone, `sbx state rm` and then `sbx gc` remove it.", someOf(protected))
	}
	return result, targets.unmatched().Err()
}

// teardown is a plan that takes only deletes.
func (p *Project) teardown(reason recovery.Reason) *Plan {
	return &Plan{work: planWork{reach: p.asRecorded, reason: reason}}
}

// protection tells whether prevent_destroy covers a sandbox: by the
// configuration if that loads and declares it, and otherwise by its record.
func (p *Project) protection(ctx context.Context) func(model.Record) bool {
	cfg, unreadable := p.config(ctx)
	return func(record model.Record) bool {
		protected := record.Spec.Lifecycle.PreventDestroy
		if unreadable == nil && record.Instance == p.instance {
			protected = cfg.protects(ctx, record)
		}
		if !protected || record.Private {
			return false
		}
		observed, err := p.engine.observe(ctx, []model.Record{record}, p.asRecorded)
		return err != nil || !observed[0].Ended()
	}
}

// protects is a sandbox's own prevent_destroy. A member that is no longer
// declared has no count or each to work that out from, so its record may have to tell.
func (cfg loaded) protects(ctx context.Context, record model.Record) bool {
	if declared, problems := cfg.Evaluate(ctx, record.Address); !problems.HasErrors() {
		return declared.Spec.Lifecycle.PreventDestroy
	}
	if prevent, uniform := cfg.PreventDestroy(ctx, record.Address.Block); uniform {
		return prevent
	}
	return record.Spec.Lifecycle.PreventDestroy
}

// noteOtherInstances is for a destroy that found nothing, perhaps for want of --instance.
func (p *Project) noteOtherInstances(ctx context.Context) error {
	instances, err := p.instances(ctx)
	if err != nil || len(instances) == 0 || p.options.AllInstances {
		return err
	}
	keys := make([]string, len(instances))
	for i, in := range instances {
		keys[i] = strconv.Quote(in.Key)
	}
	p.notice("Instance %q has no sandboxes, but others of this project do: %s. Choose one with --instance, or destroy them all with --all-instances.",
		p.instance.Key, someOf(keys))
	return nil
}
