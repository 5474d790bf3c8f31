package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
)

func allowlisted(body string) string {
	return `policy "some" {
			network { mode = "allowlist" }
		}
		sandbox "box" {
			policy = policy.some
			` + body + `
		}`
}

// refuse has the backend report one refusal from long ago, and one from just now.
func (h *harness) refuse() {
	h.backend.Inject(enginetest.Every("Refusals"), enginetest.Rewrite(func(refusals *[]sdk.Refusal) {
		*refusals = []sdk.Refusal{
			{Time: time.Unix(1, 0), Target: "old.example.com:80", Count: 1},
			{Time: time.Now(), Target: "new.example.com:80", Count: 2, Reason: "no rule", Add: []string{"new.example.com:80"}},
		}
	}))
}

func TestARunShowsOnlyItsOwnRefusals(t *testing.T) {
	h := applied(t, allowlisted(`lifecycle { reuse = "instance" }`))
	h.refuse()
	_, _, err := h.run(run.Options{Name: "box"}, "true")
	h.must(err)
	h.told("new.example.com:80 (2×): no rule")
	h.equal(strings.Contains(h.events(), "old.example.com"), false)
}

func TestAFailedHookNamesTheFinalPolicy(t *testing.T) {
	h := declared(t, `policy "none" {}
		`+allowlisted(`setup_policy = policy.none
		setup "ok" { run = "true" }
		hook "on_ready" { run = "false" }`))
	h.refuse()
	h.fails(h.apply(t.Context()), diag.CodeFailed, `network.allow of its policy: "new.example.com:80"`)
}

func TestFollowingTheNetworkLogShowsEachChangeOnce(t *testing.T) {
	h := applied(t, allowlisted(""))
	counts := []int{1, 1, 2}
	h.backend.Inject(enginetest.Every("NetworkLog"), enginetest.Rewrite(func(log *sdk.NetworkLog) {
		log.Entries = []sdk.NetworkEntry{{Target: "example.com:80", Count: counts[0], Time: time.Unix(int64(counts[0]), 0)}}
		counts = counts[1:]
	}))
	var shown []int
	h.must(sandbox.FollowNetworkLogs(t.Context(), h.open(), "box", func(logs []sandbox.NetworkLog) error {
		for _, e := range logs[0].Entries {
			shown = append(shown, e.Count)
		}
		if len(counts) == 0 {
			return h.destroy(t.Context())
		}
		return nil
	}))
	h.equal(fmt.Sprint(shown), "[1 2]")
}
