package engine_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/sdk"
)

// failingSetup succeeds once the workspace has the file "fixed".
var failingSetup = withSource(`
	setup_policy = policy.online
	setup "deps" { run = "echo half >made.txt; test -e fixed" }
	hook "on_destroy" { run = "echo saying goodbye" }
	lifecycle {
		snapshot        = "after_setup"
		prevent_destroy = true
	}`) + `policy "online" {
	network { mode = "open" }
}
output "id" { value = sandbox.box.id }`

func (h *harness) applyKeepingFailed(ctx context.Context) error {
	_, err := h.plan(provision.Options{}).Apply(ctx, provision.ApplyOptions{KeepFailed: true})
	return err
}

// inspect is sh for a sandbox that was kept.
func (h *harness) inspect(text string) string {
	h.t.Helper()
	box, err := sandbox.OpenToInspect(h.t.Context(), h.open(), "box")
	h.must(err)
	output, err := box.Capture(h.t.Context(), line(text), sandbox.Input{})
	h.must(err)
	return output.Stdout + output.Stderr
}

func (h *harness) observed() model.Observed {
	h.t.Helper()
	listed, err := h.open().List(h.t.Context())
	if h.must(err); len(listed) != 1 {
		h.t.Fatalf("there are %d sandboxes", len(listed))
	}
	return listed[0]
}

func TestAKeptSandboxHasThePolicyThatItHadAndIsNotReady(t *testing.T) {
	h, ctx := declared(t, failingSetup, "src/a", ""), t.Context()
	h.fails(h.applyKeepingFailed(ctx), diag.CodeFailed, "It is kept until the next apply, with the policy of its setup (level workspace-write, network open)")
	kept := h.observed()
	h.equal(kept.Status, model.StatusFailed)
	h.equal(kept.Spec.Policy.Network.Mode, sdk.NetworkOpen)
	h.equal(h.backend.State(kept.ID).Spec.Equal(kept.Spec.ForBackend()), true)
	h.equal(h.inspect("cat made.txt"), "half\n")
	h.told(`sandbox.box is not ready: setup "deps" exited with code 1`)

	change := h.plan(provision.Options{}).Changes[0]
	h.equal(fmt.Sprint(change.Action, ": ", change.Reason, change.Work.Files), `replace: its creation failed: setup "deps" exited with code 1[]`)
	_, err := sandbox.Open(ctx, h.open(), "box")
	h.fails(err, sdk.CodeDied, "kept only to be inspected")
	_, err = snapshot.Create(ctx, h.open(), "box", "half")
	h.fails(err, sdk.CodeDied, "is not ready")
	_, err = run.Fork(ctx, h.open(), "box", "copy")
	h.fails(err, sdk.CodeDied, "is not ready")
	outputs, err := h.open().Outputs(ctx)
	h.must(err)
	h.equal(len(outputs)+len(h.backend.SnapshotIDs()), 0)

	_, err = gc.Collect(ctx, h.open(), gc.Options{})
	h.must(err)
	h.must(sandbox.Stop(ctx, h.open(), "box"))
	h.must(sandbox.Start(ctx, h.open(), "box"))
	h.equal(h.inspect("cat made.txt"), "half\n")
	h.equal(h.observed().Status, model.StatusFailed)

	h.write("src/fixed", "")
	box, action, err := run.Ensure(ctx, h.open(), "box")
	h.must(err)
	h.equal(action, plan.Replace)
	h.equal(box.Record.Spec.Policy.Network.Mode, sdk.NetworkNone)
	h.equal(len(h.savedWork()), 0)
	h.equal(strings.Contains(h.events(), "goodbye"), false)
}

func TestEditsInAKeptSandboxAreWork(t *testing.T) {
	for name, remove := range map[string]func(*harness) error{
		"apply":   func(h *harness) error { return h.apply(h.t.Context()) },
		"destroy": func(h *harness) error { return h.destroy(h.t.Context()) },
		"expiry": func(h *harness) error {
			h.backend.Expire(h.observed().ID)
			_, err := gc.Collect(h.t.Context(), h.open(), gc.Options{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := declared(t, failingSetup, "src/a", "old")
			h.fails(h.applyKeepingFailed(t.Context()), diag.CodeFailed, "It is kept")
			h.inspect("printf mended >a")
			h.write("src/fixed", "")
			h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Work.Files), "[a]")
			_, _, err := run.Ensure(t.Context(), h.open(), "box")
			h.fails(err, diag.CodeConflict, "would discard what was done there to a")

			h.must(remove(h))
			saved := h.savedWork()
			if len(saved) != 1 || saved[0].Files != 1 {
				t.Fatalf("saved %+v, want the one edit", saved)
			}
			_, err = work.PullSaved(t.Context(), h.open(), saved[0].ID, "", work.PullOptions{})
			h.must(err)
			h.equal(h.read("src/a"), "mended")
		})
	}
}

func TestASandboxThatFailsAfterSealingIsKeptSealed(t *testing.T) {
	h := declared(t, strings.Replace(failingSetup, `"on_destroy" { run = "echo saying goodbye"`, `"on_ready" { run = "false"`, 1), "src/fixed", "")
	h.fails(h.applyKeepingFailed(t.Context()), diag.CodeFailed, "with its own policy")
	kept := h.observed()
	h.equal(kept.Spec.Policy.Network.Mode, sdk.NetworkNone)
	h.equal(h.backend.State(kept.ID).Spec.Equal(kept.Spec.ForBackend()), true)
}

func TestAKeptSandboxHasOnlyTheCredentialsOfItsSetupAsAWhole(t *testing.T) {
	h := declared(t, `
		policy "build" {
			network {
				mode  = "allowlist"
				allow = ["packages.example.com"]
			}
		}
		policy "serve" {
			network {
				mode  = "allowlist"
				allow = ["api.example.com"]
			}
		}
		sandbox "box" {
			policy       = policy.serve
			setup_policy = policy.build
			credential "API" {
				value = "for-the-finished-sandbox"
				hosts = ["api.example.com"]
			}
			setup "deps" {
				run = "false"
				credential "PACKAGES" {
					value = "for-this-step-alone"
					hosts = ["packages.example.com"]
				}
			}
		}`)
	// The first call gives the step its credential, and the second withdraws it.
	h.backend.Inject(enginetest.Nth(2, "SetCredentials"), enginetest.FailBefore(sdk.Errorf(sdk.CodeInternal, "lost")))
	h.fails(h.applyKeepingFailed(t.Context()), diag.CodeFailed, "It is kept")
	kept := h.observed()
	h.equal(len(h.backend.Calls("SetCredentials")), 3)
	h.equal(len(kept.Spec.Credentials)+len(h.backend.State(kept.ID).Credentials), 0)
}

func TestASandboxInAnUnknownStateIsNotKept(t *testing.T) {
	for method, why := range map[string]string{"Upload": "its files were not all copied in", "Update": "its backend may have either"} {
		t.Run(method, func(t *testing.T) {
			h := declared(t, failingSetup, "src/fixed", "")
			h.backend.Inject(enginetest.Every(method), enginetest.FailAfter(enginetest.ErrOutage))
			h.fails(h.applyKeepingFailed(t.Context()), sdk.CodeUnavailable, "It could not be kept: "+why)
			h.equal(len(h.backend.SandboxIDs()), 0)
		})
	}
	t.Run("interrupted", func(t *testing.T) {
		h := declared(t, failingSetup, "src/a", "")
		ctx, cancel := context.WithCancel(t.Context())
		h.backend.Inject(enginetest.Every("Exec"), enginetest.CancelBefore(cancel))
		h.fails(h.applyKeepingFailed(ctx), sdk.CodeCanceled, "Interrupted")
		h.equal(len(h.backend.SandboxIDs()), 0)
	})
}

func TestARunCopiesOutOfAFailedCreation(t *testing.T) {
	h := declared(t, failingSetup, "src/a", "")
	artifacts := []sandbox.Artifact{{Pattern: "*.txt", Destination: h.dir}, {Pattern: "*.xml", Destination: h.dir}}
	_, _, err := h.run(run.Options{Name: "box", Artifacts: artifacts}, "true")
	h.fails(err, diag.CodeFailed, `"deps" exited with code 1`)
	h.equal(h.read("made.txt"), "half\n")
	h.told("Warning: Could not copy *.xml out of sandbox.box")
	h.equal(len(h.backend.SandboxIDs()), 0)

	_, _, err = h.run(run.Options{Name: "box", Keep: true, KeepFailed: true}, "true")
	h.fails(err, diag.CodeFailed, "`sbx shell box --instance run-")
	_, err = gc.Collect(t.Context(), h.open(), gc.Options{})
	h.must(err)
	h.equal(len(h.backend.SandboxIDs()), 1)
}

func TestTheWholeOutputOfAFailedStepIsSaved(t *testing.T) {
	const step = `setup "deps" {
		run     = "echo the cause; seq 100; echo $KEY; printf %%05000d 7; exit %d"
		secrets = { KEY = "hunter2" }
	}`
	h := applied(t, withSource(fmt.Sprintf(step, 0)), "src/a", "")
	logs := func() []string {
		names, err := filepath.Glob(filepath.Join(h.home, "logs", "*"))
		h.must(err)
		return names
	}
	h.equal(len(logs()), 0)

	h.configure(fmt.Sprintf(step, 1))
	err := h.apply(t.Context())
	h.fails(err, diag.CodeFailed, "Its first output:\n  the cause\n  1\n")
	h.fails(err, diag.CodeFailed, "  19\nIts last output:\n  83\n")
	h.fails(err, diag.CodeFailed, "Its whole output is in:\n  "+logs()[0])
	var numbers strings.Builder
	for n := range 100 {
		fmt.Fprintln(&numbers, n+1)
	}
	content, err := os.ReadFile(logs()[0])
	h.must(err)
	h.equal(string(content), fmt.Sprintf("the cause\n%s***\n%05000d\n", &numbers, 7))

	h.must(os.Chtimes(logs()[0], time.Time{}, time.Now().Add(-recovery.Lifetime)))
	h.must(h.destroy(t.Context()))
	h.equal(len(logs()), 0)
}
