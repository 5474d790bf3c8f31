package conformance

import (
	"slices"
	"sync"
)

// A check relies on another at the step that would fail for the same cause, often only after
// waitLimit. It is skipped there if the other has failed. Only a check that started earlier in
// the same run counts, so no two wait for each other, and a report has each failure that it names.

// The checks that the suite's own steps rely on. A check that needs a capability also relies on
// that capability's check.
const (
	creatingWorks = "lifecycle/create-is-ready"
	filesWork     = "files/round-trip"
	outputIsLive  = "streams/are-live"
	signalsWork   = "process/death-by-signal-is-128-plus-n"
	secretsWork   = "secrets/only-when-asked"
	jobsWork      = "job/replays-and-follows"
)

// startOrder returns the indexes of checks, with those that others rely on first.
func startOrder(all []check) (order []int) {
	first := []string{creatingWorks, filesWork, outputIsLive, signalsWork, secretsWork, jobsWork}
	for _, name := range first {
		if i := slices.IndexFunc(all, func(c check) bool { return c.name == name }); i >= 0 {
			order = append(order, i)
		}
	}
	for i, c := range all {
		if !slices.Contains(first, c.name) {
			order = append(order, i)
		}
	}
	return order
}

// verdict is what a check tells those that rely on it. Its cleanup has no part in that.
type verdict struct {
	check  string
	once   sync.Once
	known  chan struct{} // closed once failed is final
	failed bool
}

func newVerdict(check string) *verdict { return &verdict{check: check, known: make(chan struct{})} }

// give has no effect after the first call.
func (v *verdict) give(failed bool) {
	v.once.Do(func() {
		v.failed = failed
		close(v.known)
	})
}

// relyOn waits for another check's verdict, and skips this one if that has failed.
func (t *trial) relyOn(check string) {
	i := slices.IndexFunc(t.earlier, func(v *verdict) bool { return v.check == check })
	if i < 0 {
		return
	}
	<-t.earlier[i].known // its deadline comes before this check's
	if t.earlier[i].failed {
		t.stage = ""
		t.end(StatusSkip, "it relies on %s, which failed", check)
	}
}
