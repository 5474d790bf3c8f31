package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/sdk"
)

// withLargeSource declares a sandbox whose workspace is worth a base. Its size is that of a hole.
func withLargeSource(t *testing.T, body string, files ...string) *harness {
	h := declared(t, withSource(body), append(files, "src/large", "", "src/word", "one")...)
	h.must(os.Truncate(filepath.Join(h.dir, "src/large"), 32<<20))
	return h
}

func (h *harness) mustRun(text string) string {
	h.t.Helper()
	output, _, err := h.run(run.Options{Name: "box"}, text)
	h.must(err)
	return output
}

// basesMade counts the attempts.
func (h *harness) basesMade() int { return len(h.backend.Calls("Snapshot")) }

func (h *harness) startedFromBase() bool {
	creates := h.backend.Calls("Create")
	return creates[len(creates)-1].Request.(sdk.CreateRequest).Snapshot != ""
}

func TestABaseLastsUntilItIsLostOrTheSourceDrifts(t *testing.T) {
	h := withLargeSource(t, "")
	h.equal(h.mustRun("cat word; echo run >word"), "one")
	h.write("src/word", "two")
	h.equal(h.mustRun("cat word"), "two")
	h.equal(fmt.Sprint(h.basesMade(), h.startedFromBase()), "1 true")

	owner := h.backend.Calls("Create")[0].Request.(sdk.CreateRequest).Ref.Owner
	h.must(h.backend.RemoveSnapshot(t.Context(), sdk.RemoveSnapshotRequest{ID: h.backend.SnapshotIDs()[0], Owner: owner}))
	h.equal(h.mustRun("cat word"), "two")
	h.equal(h.startedFromBase(), false)
	h.equal(h.mustRun("cat word"), "two")
	h.equal(fmt.Sprint(h.basesMade(), h.startedFromBase()), "2 true")

	h.onHost("mv large moved")
	h.equal(h.mustRun("echo *"), "moved word\n")
	h.equal(fmt.Sprint(h.basesMade(), h.startedFromBase()), "3 true")
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestRunsCopyAfterABaseHasFailed(t *testing.T) {
	h := withLargeSource(t, "")
	h.backend.Inject(enginetest.Every("Snapshot"), enginetest.FailAfter(sdk.Errorf(sdk.CodeQuota, "no room")))
	for range 2 {
		h.equal(h.mustRun("cat word"), "one")
		h.equal(fmt.Sprint(h.basesMade(), h.startedFromBase()), "1 false")
	}
	h.equal(len(h.backend.SnapshotIDs())+len(h.backend.SandboxIDs()), 0)
}

func TestARunFromABaseHasTheTimesOfFoldersAndLinks(t *testing.T) {
	h := withLargeSource(t, "", "src/touched/file", "", "src/emptied/file", "")
	h.onHost("ln -s word link; touch -h -t 200102030000 emptied touched link")
	h.mustRun("true")
	h.onHost("rm emptied/file; touch -t 200102030000 emptied; touch -h -t 200202030000 touched link")
	listed := h.mustRun("ls -ld emptied link touched")
	h.equal(fmt.Sprint(strings.Count(listed, " 2001 "), strings.Count(listed, " 2002 "), h.basesMade()), "1 2 1")
}

func TestARunIsNewerThanWhatAnotherBuiltInACache(t *testing.T) {
	const cachedSetup = `
		setup "step" { run = "true" }
		lifecycle { snapshot = "after_setup" }`
	for name, body := range map[string]string{"base": "", "cached setup": cachedSetup} {
		t.Run(name, func(t *testing.T) {
			h := withLargeSource(t, `cache "built" { path = "out" }`+body)
			const build = "[ out/word -nt word ] || cp word out/word; cat out/word"
			h.equal(h.mustRun("printf edited >word; cp word out/word; cat out/word"), "edited")
			h.equal(h.mustRun(build), "one")
		})
	}
}

func TestNoBaseOrCachedSetupForFilesThatAreCopiedIntoAMount(t *testing.T) {
	const cachedSetup = `
		setup "step" { run = "true" }
		lifecycle { snapshot = "after_setup" }`
	for name, body := range map[string]string{"base": "", "cached setup": cachedSetup} {
		t.Run(name, func(t *testing.T) {
			h := withLargeSource(t, body, "src/mounted/file", "")
			h.backend.Inject(enginetest.Every("Review"), enginetest.Rewrite(func(review *sdk.Review) { review.Mounted = []string{"mounted"} }))
			h.mustRun("true")
			h.equal(len(h.backend.Calls("Snapshot")), 0)
			h.onHost("rm -r mounted")
			h.mustRun("true")
			h.mustRun("true")
			h.equal(h.startedFromBase(), true)
		})
	}
}
