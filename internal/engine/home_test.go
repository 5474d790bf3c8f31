package engine_test

import (
	"fmt"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/sdk"
)

func withHomeFile(name, body string) string {
	return withSource(fmt.Sprintf("file %q { %s }", name, body))
}

func TestHomeFiles(t *testing.T) {
	h := applied(t, withHomeFile("~/.rc", `source = "rc"`), "src/a", "", "rc", "one")
	h.equal(h.sh("box", "cat ~/.rc; ls -A; echo edited >~/.rc; printf own >~/.new"), "onea\n")

	h.write("rc", "two")
	h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Work.FileBlocks), "[~/.rc]")
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ~/.rc"), "two")

	h.write("sbx.hcl", withHomeFile("~/.new", `content = "new"`))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "test ! -e ~/.rc && cat ~/.new ~/.new.before-sbx"), "newown")

	h.write("sbx.hcl", withHomeFile("./~/.new", `content = "inside"`))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "test ! -e ~/.new && cat ./~/.new"), "inside")
}

func TestAHomeFileNeverReplacesWhatWasMovedAside(t *testing.T) {
	h := applied(t, withSource(""), "src/a", "")
	for _, own := range []string{"first", "second", "third"} {
		h.sh("box", "printf "+own+" >~/.rc")
		h.write("sbx.hcl", withHomeFile("~/.rc", `content = "block"`))
		h.must(h.apply(t.Context()))
		h.configure("")
		h.must(h.apply(t.Context()))
	}
	h.equal(h.sh("box", "cat ~/.rc.before-sbx ~/.rc.before-sbx.2 ~/.rc.before-sbx.3"), "firstsecondthird")
	h.told("its own ~/.rc is now ~/.rc.before-sbx.3")
}

func TestRemovingAHomeFileThatWasNeverWrittenLeavesTheSandboxsOwn(t *testing.T) {
	h := applied(t, withSource(""), "src/a", "")
	h.sh("box", "printf own >~/.rc")
	h.write("sbx.hcl", withHomeFile("~/.rc", `content = "block"`))
	remove := h.backend.Inject(enginetest.Every("Move"), enginetest.FailBefore(enginetest.ErrOutage))
	h.fails(h.apply(t.Context()), sdk.CodeUnavailable, "~/.rc")
	remove()
	h.configure("")
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ~/.rc"), "own")
}

func TestHomeFileConvergesAfterAFailedUpdate(t *testing.T) {
	const two = `file "~/a" { content = %[1]q }
file "~/b/c" { content = %[1]q }`
	h := applied(t, withSource(fmt.Sprintf(two, "old")), "src/a", "")
	h.sh("box", "rm -r ~/b; touch ~/b")
	h.write("sbx.hcl", withSource(fmt.Sprintf(two, "new")))
	if h.apply(t.Context()) == nil {
		t.Fatal("a file was written below another")
	}
	h.equal(h.sh("box", "rm ~/b; cat ~/a"), "new")

	h.write("sbx.hcl", withSource(fmt.Sprintf(two, "old")))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ~/a ~/b/c"), "oldold")
}

func TestCountUnpulled(t *testing.T) {
	h := applied(t, withSource(""), "src/a", "")
	h.sh("box", "echo new >a; touch b")
	p := h.open()
	listed, err := p.List(t.Context())
	h.must(err)
	h.equal(work.CountUnpulled(t.Context(), p, listed)[0].String(), "2 files")

	h.backend.Inject(enginetest.Every("Stat"), enginetest.FailBefore(sdk.Errorf(sdk.CodeUnavailable, "down")))
	h.equal(sdk.CodeOf(work.CountUnpulled(t.Context(), p, listed)[0].Err), sdk.CodeUnavailable)
}
