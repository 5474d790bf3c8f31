package run

import (
	"context"
	"errors"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

// pull brings back the members' changes in address order, so that each merges
// with those before it. A member whose pull fails is kept.
func (r *run) pull(ctx context.Context, members []model.Record) error {
	if !r.options.Pull {
		return nil
	}
	var errs []error
	for _, record := range slices.SortedFunc(slices.Values(members), func(a, b model.Record) int { return a.Address.Compare(b.Address) }) {
		p := r.projectOf(record)
		result, err := work.Pull(ctx, p, record.Address.String(), work.PullOptions{})
		if err != nil {
			errs = append(errs, err, r.keep(ctx, record))
			p.Notice("%s is kept, since its changes were not pulled. See them with `sbx diff %[1]s --instance %s`.", record.Address.Short(), p.Instance.Key)
			continue
		}
		var paths []string
		for _, pulled := range result.Pulled {
			if pulled.Outcome != changes.Present {
				paths = append(paths, pulled.Path())
			}
		}
		if len(paths) > 0 {
			p.Notice("Pulled %s from %s.", diag.SomeOf(paths), record.Address.Short())
		}
		p.Warn(result.Warnings)
	}
	return errors.Join(errs...)
}

// keep leaves a member, and what it depends on, out of the cleanup.
func (r *run) keep(ctx context.Context, member model.Record) error {
	var errs []error
	for _, record := range r.ready {
		if !r.kept[record.ID] && (record.ID == member.ID || slices.Contains(member.Spec.DependsOn, record.Address.Block) || member.Spec.LinksTo(record.ID)) {
			r.kept[record.ID] = true
			errs = append(errs, diag.Failed("keep", record.Address, r.keepOne(ctx, record)))
			if record.ID != member.ID {
				errs = append(errs, r.keep(ctx, record))
			}
		}
	}
	return errors.Join(errs...)
}

func (r *run) keepOne(ctx context.Context, record model.Record) error {
	p := r.projectOf(record)
	unlock, err := p.Lock(ctx, "run")
	if err != nil {
		return err
	}
	defer unlock()
	records, err := p.Records(ctx)
	if i := slices.IndexFunc(records, func(now model.Record) bool { return now.ID == record.ID && now.DestroyAfterRun }); i >= 0 {
		return r.keepAfterRun(ctx, records[i])
	}
	return err
}
