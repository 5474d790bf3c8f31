package engine

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Records returns the instance's records, and contacts no backend.
func (p *Project) Records(ctx context.Context) ([]model.Record, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	return store.Records(ctx, p.instance)
}

// find returns the records that a name means, of which there is at least one.
func (p *Project) find(ctx context.Context, name string) ([]model.Record, error) {
	named, err := parseNames(name)
	if err != nil {
		return nil, err
	}
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	selector := named.selectors[0]
	records, err := store.Block(ctx, p.instance, selector.Block())
	if err != nil {
		return nil, err
	}
	if records = slices.DeleteFunc(records, func(r model.Record) bool { return !selector.Matches(r.Address) }); len(records) == 0 {
		return nil, p.explainMissing(ctx, selector)
	}
	return records, nil
}

func (p *Project) explainMissing(ctx context.Context, selector model.Selector) error {
	records, err := p.Records(ctx)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		if hints := p.moveHints(ctx); hints != "" {
			return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "Nothing has been created from this folder, so there is no %s. `sbx apply` creates what is declared.\n%s", selector, hints)
		}
	}
	var names []string
	blockExists := false
	for _, record := range records {
		names = append(names, record.Address.Short())
		blockExists = blockExists || record.Address.Block == selector.Block()
	}
	where := "this project"
	if p.instance.Key != model.DefaultInstance {
		where = "instance " + p.instance.Key
	}
	switch {
	case !blockExists && slices.Contains(p.Declared(ctx), selector.Block()):
		return diag.Errorf(sdk.CodeNotFound, selector.String()+" does not exist yet", "It is declared, but has not been created in %s. Run `sbx apply` first, or use `sbx run`.", where)
	case len(records) > 0:
		return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "There is no %s in %s.%s", selector, where, suggest(selector, names))
	case p.sourceErr != nil:
		return p.sourceErr
	default:
		return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "Nothing has been created in %s, so there is no %s.%s Run `sbx apply` first.",
			where, selector, diag.DidYouMean(selector.Block(), p.Declared(ctx)))
	}
}

// List returns the instance's sandboxes as they are now.
func (p *Project) List(ctx context.Context) ([]model.Observed, error) {
	records, err := p.Records(ctx)
	if err != nil {
		return nil, err
	}
	return p.engine.observe(ctx, records, p.asRecorded)
}

// ListAll returns the sandboxes of every project and instance as they are now.
func (e *Engine) ListAll(ctx context.Context) ([]model.Observed, error) {
	records, err := e.allRecords(ctx)
	if err != nil {
		return nil, err
	}
	return e.observe(ctx, records, (&Project{engine: e}).asRecorded)
}

// Show returns the sandboxes that a name means, as they are now.
func (p *Project) Show(ctx context.Context, name string) ([]model.Observed, error) {
	records, err := p.find(ctx, name)
	if err != nil {
		return nil, err
	}
	observed, err := p.engine.observe(ctx, records, p.asRecorded)
	if err != nil {
		return nil, err
	}
	for i, o := range observed {
		if !intact(&o) {
			continue
		}
		s, err := p.open(ctx, o.Record)
		if err == nil && o.Spec.Policy.Network.Mode == sdk.NetworkAllowlist {
			observed[i].Refusals, err = s.backend.Refusals(ctx, s.ref)
		}
		if err == nil && len(o.Spec.Caches) > 0 {
			observed[i].Caches, err = s.cacheLocations(ctx)
		}
		if err != nil && sdk.CodeOf(err) != sdk.CodeUnsupported {
			return nil, failure("look at", o.Address, err)
		}
	}
	return observed, nil
}

// Outputs returns the outputs of the last apply. Sensitive ones are not stored:
// those named in reveal are computed again, and the others have no value.
func (p *Project) Outputs(ctx context.Context, reveal ...string) (map[string]model.Output, error) {
	store, err := p.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	outputs, err := store.Outputs(ctx, p.instance)
	if err != nil || !slices.ContainsFunc(reveal, func(name string) bool { return outputs[name].Sensitive }) {
		return outputs, err
	}
	cfg, _, err := p.configWithFacts(ctx)
	if err != nil {
		return nil, err
	}
	computed, problems := cfg.Outputs()
	if problems.HasErrors() {
		return nil, problems
	}
	for _, name := range reveal {
		if !outputs[name].Sensitive {
			continue
		}
		if computed[name].Value == nil {
			return nil, diag.Errorf(sdk.CodeNotFound, "Output "+name+" cannot be computed", "It is sensitive, so it is not stored, and the configuration no longer gives it a value. Run `sbx apply`.")
		}
		outputs[name] = computed[name]
	}
	return outputs, nil
}
