package conformance

import (
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func limitChecks() []check {
	const rule = " limit fails and is told why, and the sandbox lives on."
	return []check{
		{"limits/memory", "A command that outgrows the memory" + rule, func(t *trial) {
			// A string that is doubled so many times takes 2^n bytes.
			hog := func(doublings int) string {
				return fmt.Sprintf(`awk 'BEGIN { s = "x"; for (i = 0; i < %d; i++) s = s s }'`, doublings)
			}
			enforces(t, sdk.Limits{Memory: 64 << 20}, sdk.CapLimitMemory, hog(20), hog(27))
		}},
		{"limits/pids", "A command that reaches the process" + rule, func(t *trial) {
			crowd := func(n int) string {
				return fmt.Sprintf(`i=0; while [ "$i" -lt %d ]; do sleep 300%s & i=$((i + 1)); done`, n, silenced)
			}
			enforces(t, sdk.Limits{PIDs: 64}, sdk.CapLimitPIDs, crowd(4), crowd(100))
		}},
		{"limits/cpu", "A sandbox gets no more processor time than its limit.", limitsCPU},
	}
}

func enforces(t *trial, limits sdk.Limits, limit sdk.Capability, modest, greedy string) {
	specs := t.specs(limited(limits), limited(sdk.Limits{}))
	control := t.createFrom(specs[1])
	control.sh(greedy)
	control.destroyNow()

	t.createFrom(specs[0]).always(func(b *box) {
		b.sh(modest)
		b.setSecrets(map[string]string{"TOKEN": "held"})
		c := b.start(shell(greedy))
		result := c.result()
		if result.ExitCode == 0 {
			b.failf("%s: expected it to fail at %s, but it succeeded", c.name, limit)
		}
		equal(t, "the limit that the failed command reached", result.Limit, limit)

		b.ok("KillAll", b.rt.KillAll(b.ctx))
		equal(t, "the status", b.inspect().Status, sdk.StatusRunning)
		b.output(withSecret("TOKEN", modest)) // a sandbox that had restarted would have lost it
		equal(t, "the limit that a command which fails by itself reached", b.start(shell("exit 3")).result().Limit, "")
	})
}

// limitsCPU runs a command for one second of processor time. It sets only a lower bound
// on the elapsed time, so a busy machine cannot make it fail.
func limitsCPU(t *trial) {
	const cores, atLeast = 0.4, 1500 * time.Millisecond // 2.5 s, less a wide margin
	t.createUnder(limited(sdk.Limits{CPU: cores})).always(func(b *box) {
		began := time.Now()
		b.startLong(shell("ulimit -t 1; while :; do :; done")).ends(128+9, sdk.ExitSignal)
		if took := time.Since(began); took < atLeast {
			b.failf("expected a second of processor time to take over %s on %g cores, but it took %s", atLeast, cores, took)
		}
	})
}
