package sandbox

import (
	"context"
	"errors"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Stop ends the processes of the sandboxes that a name means. Their files stay.
func Stop(ctx context.Context, p *project.Project, name string) error {
	return changeEach(ctx, p, name, "stop", (*Sandbox).stopAndSave, "stopped")
}

// Start resumes the sandboxes that a name means.
func Start(ctx context.Context, p *project.Project, name string) error {
	return changeEach(ctx, p, name, "start", (*Sandbox).Resume, "running")
}

// changeEach takes the instance's lock, and changes all the sandboxes that a name means.
func changeEach(ctx context.Context, p *project.Project, name, verb string, change func(*Sandbox, context.Context) error, outcome string) error {
	unlock, err := p.Lock(ctx, verb)
	if err != nil {
		return err
	}
	defer unlock()
	records, err := p.Find(ctx, name)
	if err != nil {
		return err
	}
	changeOne := func(record model.Record) error {
		if !record.Phase.Usable() {
			return sdk.Errorf(sdk.CodeInvalid, "sbx was interrupted while %s it; `sbx apply` replaces it", record.Phase)
		}
		s, err := FromRecord(ctx, p, record)
		if err != nil {
			return err
		}
		if err := s.Backend.CheckScope(ctx, record); err != nil {
			return err
		}
		err = change(s, ctx)
		switch code := sdk.CodeOf(err); {
		case code == sdk.CodeNotFound || code == sdk.CodeExpired:
			return s.ExplainEnd(ctx, err)
		case err == nil:
			p.Notice("%s is %s.", record.Address, outcome)
		}
		return err
	}
	errs := make([]error, len(records))
	engine.InParallel(len(records), func(i int) { errs[i] = diag.Failed(verb, records[i].Address, changeOne(records[i])) })
	return errors.Join(errs...)
}
