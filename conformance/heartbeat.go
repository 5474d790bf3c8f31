package conformance

import (
	"fmt"
	"strconv"
	"strings"
)

// A heartbeat is a process that appends a byte to NAME.beat at each beat. That shows
// whether it is alive without ps, and across PID namespaces. It also exits after a while
// or when its script is removed, so that a faulty plugin leaves none behind.
const (
	heartbeatScript = `trap '' TERM HUP INT
i=0
while [ "$i" -lt "${2:-6000}" ] && [ -e beat.sh ]; do
	printf x >>"$1.beat"
	i=$((i + 1))
	` + nap + `
done
`
	// A heartbeat is dead if it makes no beat while another makes quietBeats.
	quietBeats = 12

	silenced = " </dev/null >/dev/null 2>&1"
)

// heartbeats is a script that starts some of them in the background.
type heartbeats struct {
	*box
	script string
	names  []string
}

// children are a child and an orphaned grandchild, both ignoring TERM.
func (b *box) children() heartbeats {
	b.write("beat.sh", heartbeatScript)
	return heartbeats{b, "sh beat.sh child" + silenced + " & (sh beat.sh orphan" + silenced + " &); ", []string{"child", "orphan"}}
}

// daemon forks twice and leaves the session and the process group.
func (b *box) daemon() heartbeats {
	if b.sh("command -v setsid || true") == "" {
		b.end(StatusSkip, "the sandbox has no setsid program to start a daemon with")
	}
	b.write("beat.sh", heartbeatScript)
	return heartbeats{b, "(setsid sh -c 'sh beat.sh daemon &'" + silenced + " &); ", []string{"daemon"}}
}

// counts returns each heartbeat's beats so far.
func (h heartbeats) counts() []int {
	report := h.sh("for name in " + strings.Join(h.names, " ") + `; do cat "$name.beat" 2>/dev/null | wc -c; done`)
	var counts []int
	for field := range strings.FieldsSeq(report) {
		count, err := strconv.Atoi(field)
		h.ok("counting heartbeats", err)
		counts = append(counts, count)
	}
	equal(h.trial, "the number of heartbeat counts", len(counts), len(h.names))
	return counts
}

// grownSince names the heartbeats that are past the given counts.
func (h heartbeats) grownSince(before []int) (names []string) {
	for i, count := range h.counts() {
		if count > before[i] {
			names = append(names, h.names[i])
		}
	}
	return names
}

func (h heartbeats) wantAlive() {
	before := h.counts()
	h.eventually(fmt.Sprintf("the heartbeats %q to grow", h.names), func() bool { return len(h.grownSince(before)) == len(h.names) })
}

// survivors names the heartbeats that grow while a new one beats quietBeats times.
func (h heartbeats) survivors() []string {
	before := h.counts()
	h.yield()
	h.wantOutput(fmt.Sprintf(": >control.beat; sh beat.sh control %d; cat control.beat", quietBeats), strings.Repeat("x", quietBeats))
	return h.grownSince(before)
}

func (h heartbeats) wantStill() {
	if alive := h.survivors(); alive != nil {
		h.failf("expected every process to be dead, but the heartbeats %q still grow", alive)
	}
}
