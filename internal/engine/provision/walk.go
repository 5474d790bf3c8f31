package provision

import (
	"context"

	"github.com/sbx-provisioner/sbx/internal/plan"
)

// outcome is how one step of a walk ended.
type outcome struct {
	err     error
	skipped bool
	culprit *plan.Step // the failed step that it was skipped for, if any
}

func (o outcome) succeeded() bool { return o.err == nil && !o.skipped }

// walk takes each step once all that it comes after have succeeded, at most
// parallelism at a time, and starts none once ctx is done.
func walk(ctx context.Context, steps []plan.Step, parallelism int, take func(plan.Step) error) []outcome {
	outcomes := make([]outcome, len(steps))
	waitingFor := make([]int, len(steps))
	followers := make([][]int, len(steps))
	var ready []int
	for i, step := range steps {
		if waitingFor[i] = len(step.After); waitingFor[i] == 0 {
			ready = append(ready, i)
		}
		for _, first := range step.After {
			followers[first] = append(followers[first], i)
		}
	}

	finish := func(i int) {
		for _, follower := range followers[i] {
			switch o := outcomes[i]; {
			case o.err != nil:
				outcomes[follower] = outcome{skipped: true, culprit: &steps[i]}
			case o.skipped:
				outcomes[follower] = o
			}
			if waitingFor[follower]--; waitingFor[follower] == 0 {
				ready = append(ready, follower)
			}
		}
	}

	finished := make(chan int)
	for running := 0; running > 0 || len(ready) > 0; {
		if len(ready) == 0 || running >= max(parallelism, 1) {
			finish(<-finished)
			running--
			continue
		}
		i := ready[0]
		ready = ready[1:]
		switch {
		case outcomes[i].skipped || steps[i].Kind == plan.Barrier:
			finish(i)
		case ctx.Err() != nil:
			outcomes[i].skipped = true
			finish(i)
		default:
			running++
			go func() {
				outcomes[i].err = take(steps[i])
				finished <- i
			}()
		}
	}
	return outcomes
}
