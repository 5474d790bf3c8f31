package provision

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/plan"
)

func TestWalkSkipsOnlyWhatDependsOnAFailure(t *testing.T) {
	steps := []plan.Step{
		{Kind: plan.Apply, Change: 0},
		{Kind: plan.Barrier, After: []int{0}},
		{Kind: plan.Apply, Change: 1, After: []int{1, 3}},
		{Kind: plan.Apply, Change: 2},
		{Kind: plan.Apply, Change: 3, After: []int{3}},
	}
	outcomes := walk(t.Context(), steps, 2, func(step plan.Step) error {
		if step.Change == 0 {
			return errors.New("broken")
		}
		return nil
	})
	if outcomes[0].err == nil || !outcomes[2].skipped || outcomes[2].culprit.Change != 0 || !outcomes[3].succeeded() || !outcomes[4].succeeded() {
		t.Errorf("outcomes: %+v", outcomes)
	}
}

func TestWalkFillsItsParallelismAndStopsWhenCancelled(t *testing.T) {
	const parallelism = 3
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var together sync.WaitGroup
	together.Add(parallelism) // one step more would take the counter below zero
	outcomes := walk(ctx, slices.Repeat([]plan.Step{{Kind: plan.Apply}}, 10), parallelism, func(plan.Step) error {
		together.Done()
		together.Wait()
		cancel()
		return nil
	})
	if taken := len(slices.DeleteFunc(outcomes, func(o outcome) bool { return o.skipped })); taken != parallelism {
		t.Errorf("%d steps were taken, want %d", taken, parallelism)
	}
}
