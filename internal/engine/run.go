package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Run makes a private copy of a sandbox and of all that it depends on, runs a
// command in each member, and destroys the copy. Cancelling ctx stops the
// creation; commands that have begun end by their signals.
func (p *Project) Run(ctx context.Context, options RunOptions) (result RunResult, err error) {
	named, err := parseSelection("The command", []string{options.Name})
	if err != nil {
		return result, err
	}
	private := p.sibling("run-" + newID())
	unlock, err := private.Lock(ctx, "run")
	if err != nil {
		return result, err
	}
	defer unlock()

	planned, err := private.planApply(ctx, named, &selection{})
	if err != nil {
		return result, err
	}
	commands, err := memberCommands(planned, named, options)
	if err != nil {
		return result, err
	}
	if applied, _ := p.Records(ctx); slices.ContainsFunc(applied, func(r model.Record) bool { return named.matches(r.Address) }) {
		p.notice("This run has a private %s. To use the one that is applied, use `sbx exec`.", named.selectors[0])
	}

	defer func() { err = errors.Join(err, private.endRun(context.WithoutCancel(ctx), options.Keep)) }()
	if _, err := private.Apply(ctx, planned, ApplyOptions{}); err != nil {
		return result, err
	}
	if err := ctx.Err(); err != nil {
		return result, err
	}
	return private.runMembers(context.WithoutCancel(ctx), commands)
}

// memberCommands settles what each member runs, before anything is created.
func memberCommands(planned *Plan, named *selection, options RunOptions) (map[model.Address]Command, error) {
	members := slices.DeleteFunc(slices.Clone(planned.Changes), func(c plan.Change) bool { return !named.matches(c.Address) })
	commands := map[model.Address]Command{}
	for _, member := range members {
		command := options.Command(member.Address, len(members))
		if command.IsZero() && member.After.Command.IsZero() {
			return nil, diag.Errorf(sdk.CodeInvalid, "No command to run", "Give one after --, or set command in %s.", member.Address)
		}
		if !command.IsZero() {
			if err := checkCommand(member.Address, member.After.Policy.Exec, command.Command); err != nil {
				return nil, err
			}
		}
		commands[member.Address] = command
	}
	return commands, nil
}

func (p *Project) runMembers(ctx context.Context, commands map[model.Address]Command) (RunResult, error) {
	records, err := p.Records(ctx)
	if err != nil {
		return RunResult{}, err
	}
	records = slices.DeleteFunc(records, func(r model.Record) bool {
		_, member := commands[r.Address]
		return !member
	})
	results := make([]MemberResult, len(records))
	var running sync.WaitGroup
	for i, record := range records {
		running.Go(func() {
			command := commands[record.Address]
			if command.IsZero() {
				command.Command = record.Spec.Command
			}
			results[i] = MemberResult{Address: record.Address, ID: record.ID, Action: plan.Create}
			var s *Sandbox
			if s, results[i].Err = p.open(ctx, record); results[i].Err == nil {
				results[i].Result, results[i].Err = s.Exec(ctx, command)
			}
		})
	}
	running.Wait()
	return RunResult{Members: results}, nil
}

// endRun destroys a run's private instance, or says how to reach it.
func (p *Project) endRun(ctx context.Context, keep bool) error {
	records, err := p.Records(ctx)
	if err != nil {
		return err
	}
	if keep && len(records) > 0 {
		p.notice("Kept. Reach it with --instance %s, and remove it with `sbx destroy --instance %[1]s`.", p.instance.Key)
		return nil
	}
	// prevent_destroy guards what was applied, not a run's own copy.
	teardown := &Plan{work: planWork{reach: p.asRecorded}}
	for _, record := range records {
		teardown.add(plan.Remove(&model.Observed{Record: record}, ""))
	}
	_, err = p.Apply(ctx, teardown, ApplyOptions{})
	return err
}
