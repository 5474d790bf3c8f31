package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// work runs the members side by side, and lets all of them finish.
func (r *run) work(interruptible context.Context) (RunResult, error) {
	ctx := context.WithoutCancel(interruptible)
	records := slices.DeleteFunc(slices.Clone(r.using), func(record model.Record) bool {
		_, member := r.commands[record.Address]
		return !member
	})
	results, artifactErrs := make([]MemberResult, len(records)), make([]error, len(records))
	var running sync.WaitGroup
	for i, record := range records {
		running.Go(func() {
			member := &results[i]
			*member = MemberResult{Address: record.Address, ID: record.ID, Action: r.actions[record.ID]}
			var s *Sandbox
			if s, member.Err = r.projectOf(record).open(ctx, record); member.Err != nil {
				return
			}
			s.patience = interruptible
			if member.Result, member.Err = r.workIn(ctx, s); member.Err == nil && member.ExitCode != 0 {
				s.runHook(ctx, model.OnError, nil)
			}
			artifactErrs[i] = s.copyOut(ctx, r.options.CopyOut, !r.named.selectors[0].HasKey())
		})
	}
	running.Wait()
	r.showServices(ctx, results)
	return RunResult{Members: results}, errors.Join(append(artifactErrs, r.pull(ctx, records))...)
}

// showServices shows those of the members that failed, and of what they depend on.
func (r *run) showServices(ctx context.Context, results []MemberResult) {
	failed := func(m MemberResult) bool { return m.Err == nil && m.ExitCode != 0 }
	for _, record := range r.using {
		_, member := r.commands[record.Address]
		if slices.ContainsFunc(results, func(m MemberResult) bool { return failed(m) && (!member || m.ID == record.ID) }) {
			if s, err := r.projectOf(record).open(ctx, record); err == nil {
				s.showServices(ctx)
			}
		}
	}
}

func (r *run) workIn(ctx context.Context, s *Sandbox) (Result, error) {
	command := r.commands[s.record.Address]
	if command.IsZero() {
		command.Command = s.record.Spec.Command
	}
	return s.Exec(ctx, command)
}
