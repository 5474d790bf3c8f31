package conformance

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// mostAside is how many checks may be waiting beside the one whose turn it is.
const mostAside = 6

// interrupted is the status of a check that has no place in a report.
const interrupted Status = ""

// runAll starts each check when the one before it has ended or stepped aside.
// It leaves it to offer whether a check is run.
func (s *suite) runAll(ctx context.Context, offer func(name string, run func() Result)) Report {
	all := slices.DeleteFunc(checks(), func(c check) bool { return s.target.Only != nil && !s.target.Only.MatchString(c.name) })
	results := make([]Result, len(all))
	places := make(chan struct{}, mostAside)
	if s.target.Serial {
		places = nil
	}
	var running sync.WaitGroup
	for i, c := range all {
		if ctx.Err() != nil {
			break
		}
		turn := &turn{places: places, over: make(chan struct{})}
		running.Go(func() {
			defer turn.end()
			offer(c.name, func() Result {
				results[i] = s.run(ctx, c, turn.stepAside)
				return results[i]
			})
		})
		<-turn.over
	}
	running.Wait()
	return Report{Host: s.host, Results: slices.DeleteFunc(results, func(r Result) bool { return r.Status == interrupted })}
}

// turn is the time in which no later check starts.
type turn struct {
	places chan struct{}
	over   chan struct{}

	mu           sync.Mutex
	aside, ended bool
}

// stepAside keeps the turn if every place is taken.
func (t *turn) stepAside() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.aside || t.ended {
		return
	}
	select {
	case t.places <- struct{}{}:
		t.aside = true
		close(t.over)
	default:
	}
}

func (t *turn) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended = true; t.aside {
		<-t.places
	} else {
		close(t.over)
	}
}

func (s *suite) run(ctx context.Context, c check, stepAside func()) Result {
	// In reverse, so that the longest match gives the reason.
	for _, prefix := range slices.Backward(slices.Sorted(maps.Keys(s.target.Unprovable))) {
		if strings.HasPrefix(c.name, prefix) {
			return Result{Name: c.name, Rule: c.rule, Status: StatusSkip, Reason: "cannot be proved here: " + s.target.Unprovable[prefix]}
		}
	}
	began := time.Now()
	checkCtx, cancel := context.WithTimeout(ctx, checkDeadline)
	t := &trial{
		suite: s, ctx: checkCtx, plugin: s.mainPlugin(checkCtx), owner: newName(), stepAside: stepAside,
		result: Result{Name: c.name, Rule: c.rule, Status: StatusPass},
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.run(t)
	}()
	<-ended
	cancel()
	t.background.Wait()

	result := t.result
	if result.Status == StatusFail && ctx.Err() != nil {
		result.Status, result.Reason = interrupted, ""
	}
	stepAside()
	cleanupCtx, cancel := cleanupContext(ctx)
	defer cancel()
	for _, cleanup := range slices.Backward(slices.Concat(t.lastCleanups, t.cleanups)) {
		if err := cleanup(cleanupCtx); err != nil {
			result.Status = StatusFail
			result.Reason = strings.TrimSpace(result.Reason + "\ncleaning up: " + err.Error())
		}
	}
	result.Duration = time.Since(began)
	return result
}
