package project

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Records returns the instance's records, and contacts no backend.
func (p *Project) Records(ctx context.Context) ([]model.Record, error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	return store.Records(ctx, p.Instance)
}

// AllRecords returns the records of all of the project's instances.
func (p *Project) AllRecords(ctx context.Context) ([]model.Record, error) {
	return readUnderEachID(ctx, p, (*state.Store).Project)
}

// Snapshots returns the snapshots of all of the project's instances, the oldest first.
func (p *Project) Snapshots(ctx context.Context) ([]model.Snapshot, error) {
	return readUnderEachID(ctx, p, (*state.Store).Snapshots)
}

func readUnderEachID[Row any](ctx context.Context, p *Project, read func(*state.Store, context.Context, string) ([]Row, error)) (rows []Row, _ error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	for _, id := range p.IDs() {
		more, err := read(store, ctx, id)
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return rows, nil
}

// Instances lists the project's instances that have records.
func (p *Project) Instances(ctx context.Context) ([]model.Instance, error) {
	records, err := p.AllRecords(ctx)
	instances := make([]model.Instance, len(records))
	for i, record := range records {
		instances[i] = record.Instance
	}
	return slices.Compact(instances), err
}

// Find returns the records that a name means, of which there is at least one.
func (p *Project) Find(ctx context.Context, name string) ([]model.Record, error) {
	selector, err := ParseName(name)
	if err != nil {
		return nil, err
	}
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	var records []model.Record
	if block, only := selector.Block(); only {
		records, err = store.Block(ctx, p.Instance, block)
	} else {
		records, err = store.Records(ctx, p.Instance)
	}
	if err != nil {
		return nil, err
	}
	if records = slices.DeleteFunc(records, func(r model.Record) bool { return !selector.Matches(r.Address) }); len(records) == 0 {
		return nil, diag.NotFound(diag.MissingSandbox, explainMissing(ctx, p, selector))
	}
	return records, nil
}

func explainMissing(ctx context.Context, p *Project, selector model.Selector) error {
	records, err := p.Records(ctx)
	if err != nil {
		return err
	}
	if len(records) == 0 {
		if hints := moveHints(ctx, p); hints != "" {
			return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "Nothing has been created from this folder, so there is no %s. `sbx apply` creates what is declared.\n%s", selector, hints)
		}
	}
	var names []string
	blockExists := false
	for _, record := range records {
		names = append(names, record.Address.Short())
		blockExists = blockExists || selector.Reaches(record.Address.Block)
	}
	where := "this project"
	if p.Instance.Key != model.DefaultInstance {
		where = "instance " + p.Instance.Key
	}
	typed, only := selector.Block()
	if !only {
		typed = selector.Short()
	}
	if cfg, err := p.Config(ctx); err == nil {
		if i := slices.IndexFunc(records, func(r model.Record) bool { return selector.Matches(cfg.Destination(r.Address)) }); i >= 0 {
			return diag.Errorf(sdk.CodeNotFound, selector.String()+" has not moved yet", "It is %s until `sbx apply` moves it.", records[i].Address.Dotted())
		}
	}
	switch {
	case !blockExists && slices.ContainsFunc(p.Declared(ctx), selector.Reaches):
		return diag.Errorf(sdk.CodeNotFound, selector.String()+" does not exist yet", "It is declared, but has not been created in %s. Run `sbx apply` first, or use `sbx run`.", where)
	case len(records) > 0:
		return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "There is no %s in %s.%s", selector, where, suggest(selector, names))
	case p.SourceErr != nil:
		return p.SourceErr
	default:
		return diag.Errorf(sdk.CodeNotFound, "No such sandbox", "Nothing has been created in %s, so there is no %s.%s Run `sbx apply` first.",
			where, selector, diag.DidYouMean(typed, p.Declared(ctx)))
	}
}

// List returns the instance's sandboxes as they are now.
func (p *Project) List(ctx context.Context) ([]model.Observed, error) {
	records, err := p.Records(ctx)
	if err != nil {
		return nil, err
	}
	return p.Engine.Observe(ctx, records, p.Route)
}

// ListAll returns the sandboxes of every project and instance as they are now.
func ListAll(ctx context.Context, e *engine.Engine) ([]model.Observed, error) {
	records, err := e.AllRecords(ctx)
	if err != nil {
		return nil, err
	}
	return e.Observe(ctx, records, None(e, nil).Route)
}

// Forget deletes the records that a name means, and leaves their sandboxes as they are.
func (p *Project) Forget(ctx context.Context, name string) ([]model.Record, error) {
	unlock, err := p.Lock(ctx, "state rm")
	if err != nil {
		return nil, err
	}
	defer unlock()
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	records, err := p.Find(ctx, name)
	for i, record := range records {
		// This is the user's last resort, so the record goes even if its baseline cannot.
		if err := errors.Join(p.Engine.Baseline(record.ID).Remove(), store.Delete(ctx, record.ID)); err != nil {
			return records[:i], err
		}
	}
	return records, err
}

// Outputs returns the outputs of the last apply. Sensitive ones are not stored:
// those named in reveal are computed again, and the others have no value.
func (p *Project) Outputs(ctx context.Context, reveal ...string) (map[string]model.Output, error) {
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return nil, err
	}
	outputs, err := store.Outputs(ctx, p.Instance)
	if err != nil || !slices.ContainsFunc(reveal, func(name string) bool { return outputs[name].Sensitive }) {
		return outputs, err
	}
	cfg, _, err := p.ConfigWithFacts(ctx)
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
