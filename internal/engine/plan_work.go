package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/quantity"
	"github.com/sbx-provisioner/sbx/sdk"
)

// destroyLookTimeout keeps a backend that hangs from holding up the others' destroys.
const destroyLookTimeout = time.Minute

// nameWork tells of the work that each change would remove or overwrite. That is for
// people: an apply looks again before it acts.
func (p *Project) nameWork(ctx context.Context, planned *Plan) error {
	looking := pluginhost.WithoutRetries(ctx)
	var lookers errgroup.Group
	lookers.SetLimit(DefaultParallelism)
	for i := range planned.Changes {
		lookers.Go(func() error {
			ctx, cancel := context.WithCancel(looking)
			defer cancel()
			if planned.work.resolver == nil {
				defer time.AfterFunc(destroyLookTimeout, cancel).Stop()
			}
			change := &planned.Changes[i]
			// A plan starts nothing.
			err := p.withWorkAtRisk(ctx, planned.work, *change, (*Sandbox).read, func(w *work) { change.Work = w.summary() })
			change.Warnings = slices.Concat(change.Warnings, p.losses(*change, err))
			return nil
		})
	}
	_ = lookers.Wait() // they have no errors
	return ctx.Err()
}

// losses words what a change takes from a sandbox, given how the look at that went.
func (p *Project) losses(change plan.Change, lookErr error) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	verb, fate := "overwrites or removes", "sbx saves that first, for `sbx recover`"
	if change.Deletes() {
		verb = "removes"
	}
	if p.options.Discard {
		fate = "with --discard, that is not saved"
	}
	work := change.Work
	if lookErr != nil {
		warn("sbx cannot tell yet what work this %s, and looks again before it does: %v", verb, lookErr)
	}
	if len(work.Files) > 0 {
		warn("this %s what the sandbox changed in %s; %s", verb, someOf(work.Files), fate)
	}
	if work.Commits > 0 {
		warn("this removes %s that only the sandbox has, on %s; %s", quantity.Count(work.Commits, "commit"), someOf(work.Refs), fate)
	}
	if len(work.FileBlocks) > 0 {
		warn("this %s what the sandbox changed in %s; `sbx cp` fetches that, but file blocks may hold secrets and are not saved", verb, someOf(work.FileBlocks))
	}
	if len(work.Unreadable) > 0 {
		warn("sbx cannot read %s, and so cannot save that", someOf(work.Unreadable))
	}
	if services := change.LostServices(); len(services) > 0 {
		warn("this deletes the data of its services: %s", strings.Join(services, ", "))
	}
	return warnings
}

// withWorkAtRisk calls use with what a change would remove or overwrite, unless that can
// only be nothing.
func (p *Project) withWorkAtRisk(ctx context.Context, planned planWork, change plan.Change,
	read func(*Sandbox, context.Context, func(sdk.Runtime) error) error, use func(*work),
) error {
	have := change.Before
	if have == nil || !hasWork(have.Record) {
		return nil
	}
	var sync *overwrite
	if !change.Deletes() {
		want := planned.desires[change.Address]
		if sync = (&overwrite{from: want.held, to: want.files, offered: want.offered}); sync.from.manifest.Equal(sync.to.manifest) {
			return nil
		}
	}
	s, err := p.openBy(ctx, planned.reach, have.Record)
	if err != nil {
		return err
	}
	err = read(s, ctx, func(runtime sdk.Runtime) error {
		w, err := s.findWork(ctx, runtime, sync)
		if err != nil {
			return err
		}
		use(w)
		return w.close()
	})
	if sdk.CodeOf(err) == sdk.CodeDied {
		return nil // its backend no longer has the files
	}
	return err
}
