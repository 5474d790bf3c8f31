package engine_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/sdk"
)

const migrating = `hook "on_update" { run = "test ! -e ~/broken && cat version >>~/migrated" }`

func TestOnUpdateRunsAfterUpdatesOnly(t *testing.T) {
	h := applied(t, withSource(migrating), "src/version", "1")
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.must(h.apply(t.Context()))
	h.write("src/version", "2")
	h.must(h.apply(t.Context()))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ~/migrated"), "2")

	h.write("sbx.hcl", withSource(migrating+"\npolicy = policy.strict")+"policy \"strict\" {\n exec { deny = [\"cat *\"] }\n}")
	_, err := provision.NewPlan(t.Context(), h.open(), provision.Options{})
	h.fails(err, sdk.CodeDenied, `hook "on_update"`)
}

func TestOnUpdateRunsAgainUntilItSucceeds(t *testing.T) {
	h := applied(t, withSource(migrating), "src/version", "1")
	h.sh("box", "touch ~/broken")
	h.write("src/version", "2")
	for range 2 {
		h.fails(h.apply(t.Context()), diag.CodeFailed, "the next apply runs the hook again")
		change := h.plan(provision.Options{}).Changes[0]
		h.equal(change.Reason, `an earlier update did not finish: hook "on_update" exited with code 1`)
		h.equal(change.Contents.Differs, false)
	}
	h.sh("box", "rm ~/broken")

	ctx, cancel := context.WithCancel(t.Context())
	remove := h.backend.Inject(enginetest.Every("Exec"), enginetest.CancelBefore(cancel))
	h.fails(h.apply(ctx), sdk.CodeCanceled, "Interrupted")
	remove()
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.must(sandbox.Start(t.Context(), h.open(), "box"))

	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat ~/migrated"), "2")
	h.equal(h.observed().Failure, "")
	h.equal(h.plan(provision.Options{}).Empty(), true)
}

func TestSyncChangesOnlyFiles(t *testing.T) {
	const body = migrating + `
		setup "deps" {
			run    = "true"
			inputs = ["src/lock"]
		}`
	h := applied(t, withSource(body)+`sandbox "other" {}`, "src/version", "1", "src/lock", "1")
	sync := func() error {
		_, err := run.Sync(t.Context(), h.box("box"))
		return err
	}
	h.must(sync())
	h.sh("box", "echo mine >notes")
	h.write("src/version", "2")
	h.configure(body)
	h.must(sync())
	h.equal(h.sh("box", "cat version ~/migrated notes"), "22mine\n")
	h.equal(len(h.backend.SandboxIDs()), 2)

	h.write("src/version", "3")
	h.configure(body + "\nenv = { A = 1 }")
	h.fails(sync(), diag.CodeConflict, "pending update, for a change to env.A")
	h.configure(body)
	h.write("src/lock", "2")
	h.fails(sync(), diag.CodeConflict, "pending replace")
	h.write("src/lock", "1")
	h.sh("box", "printf edited >version")
	h.fails(sync(), diag.CodeConflict, "would discard what was done there to version")
	h.write("sbx.hcl", `sandbox "other" {}`)
	h.fails(sync(), diag.CodeConflict, "no longer in the configuration")
	h.equal(h.sh("box", "cat version"), "edited")

	h.configure(body)
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.must(sync())
	h.equal(fmt.Sprint(h.backend.State(h.box("box").Record.ID).Status), fmt.Sprint(sdk.StatusStopped))
}
