package conformance

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxWaiting is how many checks may be waiting while another has the slot.
const maxWaiting = 6

// interrupted is the status of a check that is left out of the report.
const interrupted Status = ""

// runAll starts each check when the one before it has ended or yielded. offer decides
// whether a check is run.
func (s *suite) runAll(ctx context.Context, offer func(name string, run func() Result)) Report {
	all := slices.DeleteFunc(checks(), func(c check) bool { return s.target.Only != nil && !s.target.Only.MatchString(c.name) })
	results := make([]Result, len(all))
	places := make(chan struct{}, maxWaiting)
	if s.target.Serial {
		places = nil
	}
	var running sync.WaitGroup
	var verdicts []*verdict
	for _, i := range startOrder(all) {
		if ctx.Err() != nil {
			break
		}
		c, slot := all[i], &slot{places: places, over: make(chan struct{})}
		earlier, own := verdicts, newVerdict(c.name)
		verdicts = append(verdicts, own)
		running.Go(func() {
			defer slot.end()
			defer own.give(false) // if it was not run
			offer(c.name, func() Result {
				results[i] = s.run(ctx, c, turn{slot.yield, earlier, own})
				return results[i]
			})
		})
		<-slot.over
	}
	running.Wait()
	return Report{Host: s.host, Results: slices.DeleteFunc(results, func(r Result) bool { return r.Status == interrupted })}
}

// slot is a check's right to run alone. No later check starts until it is released.
type slot struct {
	places chan struct{}
	over   chan struct{}

	mu             sync.Mutex
	waiting, ended bool
}

// yield releases the slot, unless maxWaiting checks are already waiting.
func (s *slot) yield() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting || s.ended {
		return
	}
	select {
	case s.places <- struct{}{}:
		s.waiting = true
		close(s.over)
	default:
	}
}

func (s *slot) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.waiting {
		<-s.places
	} else {
		close(s.over)
	}
}

// turn is a check's place among the others.
type turn struct {
	// yield may let the next check start while this one continues. A check calls it once
	// it has little left to do but wait, and must not change the shared sandbox's secrets
	// afterwards.
	yield func()

	earlier []*verdict
	own     *verdict
}

func (s *suite) run(ctx context.Context, c check, turn turn) Result {
	// In reverse, so that the longest match gives the reason.
	for _, prefix := range slices.Backward(slices.Sorted(maps.Keys(s.target.Unprovable))) {
		if strings.HasPrefix(c.name, prefix) {
			return Result{Name: c.name, Rule: c.rule, Status: StatusSkip, Reason: "cannot be proved here: " + s.target.Unprovable[prefix]}
		}
	}
	began := time.Now()
	checkCtx, cancel := context.WithTimeout(ctx, checkDeadline)
	t := &trial{
		suite: s, ctx: checkCtx, plugin: s.mainPlugin(checkCtx), owner: newName(), turn: turn,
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
	t.own.give(result.Status == StatusFail)
	t.yield()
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
