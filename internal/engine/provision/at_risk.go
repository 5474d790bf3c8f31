package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/internal/quantity"
)

// removalScanTimeout keeps a backend that hangs from holding up the others' destroys.
const removalScanTimeout = time.Minute

// describeWork adds to each change the work that it would remove or overwrite. That is
// only for the user to read: an apply scans again before it acts.
func (p *Plan) describeWork(ctx context.Context) error {
	engine.InParallel(len(p.Changes), func(i int) {
		ctx, cancel := context.WithCancel(pluginhost.WithoutRetries(ctx))
		defer cancel()
		if p.kind == removal {
			defer time.AfterFunc(removalScanTimeout, cancel).Stop()
		}
		change := &p.Changes[i]
		var err error
		change.Work, _, err = p.workAtRisk(ctx, *change, sandbox.NeverStart)
		change.Warnings = slices.Concat(change.Warnings, lossWarnings(*change, p.project.Options.Discard, err))
	})
	return ctx.Err()
}

func lossWarnings(change plan.Change, discard bool, scanErr error) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	verb, fate := "overwrites or removes", "sbx saves that first, for `sbx recover`"
	if change.Deletes() {
		verb = "removes"
	}
	if discard {
		fate = "with --discard, that is not saved"
	}
	lost := change.Work
	if scanErr != nil {
		warn("sbx cannot tell yet what work this %s, and looks again before it does: %v", verb, scanErr)
	}
	if len(lost.Files) > 0 {
		warn("this %s what the sandbox changed in %s; %s", verb, diag.SomeOf(lost.Files), fate)
	}
	if lost.Commits > 0 {
		warn("this removes %s that only the sandbox has, on %s; %s", quantity.Count(lost.Commits, "commit"), diag.SomeOf(lost.Refs), fate)
	}
	if len(lost.FileBlocks) > 0 {
		warn("this %s what the sandbox changed in %s; `sbx cp` fetches that, but file blocks may hold secrets and are not saved", verb, diag.SomeOf(lost.FileBlocks))
	}
	if len(lost.Unreadable) > 0 {
		warn("sbx cannot read %s, and so cannot save that", diag.SomeOf(lost.Unreadable))
	}
	if services := change.LostServices(); len(services) > 0 {
		warn("this deletes the data of its services: %s", strings.Join(services, ", "))
	}
	return warnings
}

// workAtRisk is [work.AtRisk] for a change. It asks no backend if the answer can only be nothing.
func (p *Plan) workAtRisk(ctx context.Context, change plan.Change, mode sandbox.StartMode) (summary plan.Work, unpulled []string, _ error) {
	if change.Before == nil {
		return summary, nil, nil
	}
	var pending *work.Sync
	scans, homeFiles := work.Possible(change.Before.Record), p.homeFilesAtRisk(change)
	if scans && !change.Deletes() {
		pending = new(p.desired[change.Address].sync())
		scans = !pending.From.Manifest.Equal(pending.To.Manifest)
	}
	if !scans && len(homeFiles) == 0 {
		return summary, nil, nil
	}
	box, err := sandbox.Reach(ctx, p.project, p.route, change.Before.Record)
	if err != nil {
		return summary, nil, err
	}
	if scans {
		if summary, unpulled, err = work.AtRisk(ctx, box, mode, pending); err != nil {
			return summary, nil, err
		}
	}
	edited, err := work.EditedHomeFiles(ctx, box, homeFiles)
	summary.FileBlocks = slices.Concat(summary.FileBlocks, edited)
	return summary, unpulled, err
}

// homeFilesAtRisk names the file blocks in a running sandbox's home that a change overwrites or removes.
func (p *Plan) homeFilesAtRisk(change plan.Change) []string {
	have := change.Before
	if len(have.Spec.HomeFiles) == 0 || have.Status != model.StatusRunning && !have.Kept() || have.Throwaway {
		return nil
	}
	if !change.Deletes() {
		return changedHomeFiles(have.Spec.HomeFiles, p.desired[change.Address].Spec.HomeFiles)
	}
	return slices.DeleteFunc(changedHomeFiles(have.Spec.HomeFiles, nil), func(name string) bool {
		return !change.Creates() && slices.ContainsFunc(have.Spec.Caches, func(c model.Cache) bool { return have.Home.Within(name, c.Path) })
	})
}

// CheckHarmless is for changes that nobody has approved. It refuses those that would
// interrupt another run or discard work, and names override as the way to go on.
func (p *Plan) CheckHarmless(ctx context.Context, changes []plan.Change, override string) error {
	var problems diag.List
	refuse := func(change plan.Change, summary, detail string) {
		problems = append(problems, diag.About(change.Address, diag.CodeConflict, summary,
			"A pending %s of %s %s. `sbx plan` shows the change, and %s goes on with it.", change.Action, change.Address, detail, override)...)
	}
	for _, change := range changes {
		if change.Before == nil || !change.Before.Exists() && !change.Before.Kept() {
			continue
		}
		if change.Deletes() || change.Restarts {
			user, err := sandbox.UsedBy(ctx, p.project, change.Before.Record)
			if err != nil {
				return err
			}
			if user != "" {
				refuse(change, "Another run would be interrupted", "would end the command of "+user)
				continue
			}
		}
		all, unpulled, err := p.workAtRisk(ctx, change, sandbox.StartLocked)
		if err != nil {
			return diag.Failed("look for changes in", change.Address, err)
		}
		if lost := slices.Concat(unpulled, all.FileBlocks, all.Unreadable, all.Refs); len(lost) > 0 {
			refuse(change, "Changes in the sandbox would be lost", "would discard what was done there to "+diag.SomeOf(lost))
		}
	}
	return problems.Err()
}
