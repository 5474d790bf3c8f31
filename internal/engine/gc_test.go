package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/doctor"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// collect returns the reasons for all that a collection removed.
func (h *harness) collect(options gc.Options) string {
	h.t.Helper()
	result, err := gc.Collect(h.t.Context(), h.open(), options)
	h.must(err)
	var reasons []string
	for _, garbage := range result.Garbage {
		reasons = append(reasons, garbage.Reason)
	}
	return strings.Join(reasons, "; ")
}

// stranger has a state of its own, and the same backend.
func (h *harness) stranger() *harness {
	other := newHarness(h.t)
	other.home = h.t.TempDir() // a copy of the empty home would have the same owner
	other.backend = h.backend
	return other
}

func TestGCSavesWorkBeforeItRemovesASandbox(t *testing.T) {
	h := applied(t, `sandbox "box" { count = 4 }`)
	h.sh("box.0", "echo work >a.txt")
	h.sh("box.1", "echo work >b.txt")
	h.backend.Expire(h.box("box.0").Record.ID)
	_, err := h.open().Forget(t.Context(), "box.1")
	h.must(err)

	h.equal(h.collect(gc.Options{DryRun: true, Grace: gc.DefaultGrace}), "it has expired")
	h.equal(len(h.backend.SandboxIDs())+len(h.savedWork()), 4)
	h.equal(h.collect(gc.Options{}), "it has expired; it has no record")
	h.equal(fmt.Sprint(len(h.backend.SandboxIDs()), len(h.savedWork())), "2 2")
}

func TestGCLeavesWhatItCannotReach(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	h.backend.Expire(h.box("box").Record.ID)
	h.backend.Inject(enginetest.Every("Probe"), enginetest.FailBefore(enginetest.ErrOutage))
	h.restart()
	result, err := gc.Collect(t.Context(), h.open(), gc.Options{})
	h.must(err)
	h.equal(result.Warnings[0].Summary, "Cannot reach sandbox.box")
	h.equal(len(h.backend.SandboxIDs()), 1)
}

func TestGCLeavesAnotherStatesWorkForAWeek(t *testing.T) {
	expiredAgo := func(age time.Duration) func(*harness) {
		return func(h *harness) {
			h.backend.Inject(enginetest.Every("Inspect"), enginetest.Rewrite(func(s *sdk.Sandbox) { s.ExpiresAt = time.Now().Add(-age) }))
		}
	}
	for name, test := range map[string]struct {
		prepare func(*harness)
		removed bool
	}{
		"expired at an unknown time": {func(*harness) {}, false},
		"expired yesterday":          {expiredAgo(24 * time.Hour), false},
		"expired last week":          {expiredAgo(recovery.Lifetime), true},
		"with --discard":             {func(h *harness) { h.options.Discard = true }, true},
		"the backend keeps no files": {func(h *harness) { h.backend.Disable(sdk.CapStoppedFiles) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			h := applied(t, `sandbox "box" {}`)
			h.backend.Expire(h.box("box").Record.ID)
			other := h.stranger()
			test.prepare(other)
			h.equal(other.collect(gc.Options{}) == "it is another state's, and has expired", test.removed)
			h.equal(len(h.backend.SandboxIDs()) == 0, test.removed)
		})
	}
}

func TestGCRemovesUnusedSnapshotsAndCaches(t *testing.T) {
	h := applied(t, "sandbox \"box\" {\ncache \"go\" { path = \"~/go\" }\n}")
	ctx := t.Context()
	for _, name := range []string{"", "named"} {
		_, err := snapshot.Create(ctx, h.open(), "box", name)
		h.must(err)
	}
	box := h.box("box")
	_, err := h.backend.Snapshot(ctx, sdk.SnapshotRequest{Ref: box.Ref(), ID: "stray"})
	h.must(err)
	shown, err := sandbox.Show(ctx, h.open(), "box")
	h.must(err)
	h.equal(len(shown[0].Caches), 1)
	h.backend.Inject(enginetest.Every("Caches"), enginetest.Rewrite(func(caches *[]sdk.CacheInfo) {
		(*caches)[0].LastUsed = time.Now().AddDate(0, -2, 0)
	}))
	h.equal(h.collect(gc.Options{}), "it has no record")
	h.must(h.destroy(ctx))
	h.equal(h.collect(gc.Options{}), "it has no name, and its sandbox is gone; it has not been used for 30 days")
	h.equal(len(h.backend.SnapshotIDs()), 1)
}

func TestDoctorFindsWhatALostStateLeft(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	_, err := snapshot.Create(t.Context(), h.open(), "box", "kept")
	h.must(err)
	h.equal(len(doctor.Examine(t.Context(), h.open()).Leftovers), 0)

	other := h.stranger()
	h.equal(other.collect(gc.Options{}), "")
	checkup := doctor.Examine(t.Context(), other.open())
	h.must(checkup.Problems.Err())
	left := checkup.Leftovers[0]
	h.equal(fmt.Sprint(len(left.Things), " ", left.Remove), "2 sbx gc --owner "+h.box("box").Ref().Owner)
	other.collect(gc.Options{Owner: left.Owner})
	h.equal(len(h.backend.SandboxIDs())+len(h.backend.SnapshotIDs()), 0)

	h.backend.Inject(enginetest.Every("Probe"), enginetest.FailBefore(enginetest.ErrOutage))
	h.restart()
	h.fails(doctor.Examine(t.Context(), h.open()).Problems, sdk.CodeUnavailable, "Backend localproc is unusable")
}
