package engine_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/relocate"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/starter"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestNotFoundCountsOnlyInTheRecordsScope(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	status := func(scope string, isCredential bool) model.Status {
		defer h.backend.Inject(enginetest.Every("Probe"), enginetest.Rewrite(func(host *sdk.Host) { host.Scope, host.ScopeIsCredential = scope, isCredential }))()
		h.restart()
		listed, err := project.ListAll(t.Context(), h.open().Engine)
		h.must(err)
		return listed[0].Status
	}
	h.equal(status("another machine", false), model.StatusUnreachable)
	h.equal(status("a rotated key", true), model.StatusRunning)
	h.backend.Lose(h.backend.SandboxIDs()[0])
	h.equal(status("a rotated key", true), model.StatusGone)
	h.equal(status("another account's key", true), model.StatusUnreachable)
}

func TestALockedInstanceRefusesAnotherChange(t *testing.T) {
	h := declared(t, `sandbox "box" {}`)
	unlock, err := h.open().Lock(t.Context(), "apply")
	h.must(err)
	h.fails(h.apply(t.Context()), sdk.CodeUnavailable, "This instance is locked")
	unlock()
	h.must(h.apply(t.Context()))
}

func TestTheOrderOfFilesDoesNotMakeAnotherProject(t *testing.T) {
	h := declared(t, "", "a/one.hcl", `sandbox "one" {}`, "b/two.hcl", `sandbox "two" {}`)
	h.options.Files = []string{"a/one.hcl", "b/two.hcl"}
	h.must(h.apply(t.Context()))
	slices.Reverse(h.options.Files)
	h.equal(actionsOf(h.plan(provision.Options{})), "")
}

func TestAProjectIsReachedByIDAfterItsFolderIsGone(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	h.options.ID = h.open().Instance.Project
	h.must(os.RemoveAll(h.dir))
	h.equal(h.sh("box", "echo here"), "here\n")
	h.must(h.destroy(t.Context()))
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestTheStarterConfigurationApplies(t *testing.T) {
	h := declared(t, "")
	report := h.open().Engine.ProbeDefault(t.Context())
	h.must(report.Err)
	h.write("sbx.hcl", string(starter.Write(h.dir, report.Host, os.Getenv).HCL))
	h.must(h.apply(t.Context()))
	h.equal(fmt.Sprint(h.open().Declared(t.Context())), "[dev]")
}

func TestRelocateFollowsAMovedFolder(t *testing.T) {
	h := applied(t, withSource(`env = { ROOT = path.root }`)+`
		sandbox "mounted" {
			workspace {
				source = "src"
				mount  = true
			}
		}`, "src/a.txt", "one\n")
	ctx := t.Context()
	h.sh("box", "echo work >a.txt")
	_, err := snapshot.Create(ctx, h.open(), "box", "kept")
	h.must(err)
	old := h.dir
	_, err = relocate.Folder(ctx, h.open(), old, t.TempDir())
	h.fails(err, diag.CodeConflict, "The project is still in")
	h.dir = filepath.Join(hostpath.Real(t.TempDir()), "moved")
	h.must(os.Rename(old, h.dir))

	_, err = sandbox.Open(ctx, h.open(), "box")
	h.fails(err, sdk.CodeNotFound, "sbx state relocate "+old+" "+h.dir)
	h.equal(len(project.MovedWarnings(ctx, h.open())), 1)
	h.must(h.apply(ctx))
	_, err = relocate.Folder(ctx, h.open(), old, h.dir)
	h.fails(err, diag.CodeConflict, "has sandboxes in both folders")
	h.must(h.destroy(ctx))

	// As in a container, the sandbox sees its mount at the same path as before.
	h.backend.Inject(enginetest.Every("Update"), enginetest.Rewrite(func(s *sdk.Sandbox) { s.WorkspacePath = filepath.Join(old, "src") }))
	moved, err := relocate.Folder(ctx, h.open(), old, h.dir)
	h.must(err)
	h.equal(fmt.Sprint(len(moved.Records), len(moved.Snapshots)), "2 1")
	h.equal(actionsOf(h.plan(provision.Options{})), "")
	h.equal(h.sh("box", "echo $ROOT"), h.dir+"\n")
	_, err = h.pull(work.PullOptions{})
	h.must(err)
	h.equal(h.read("src/a.txt"), "work\n")
	_, err = relocate.Folder(ctx, h.open(), old, h.dir)
	h.fails(err, sdk.CodeNotFound, "Nothing is recorded for")
}

func TestARecordIsForgottenEvenIfItsBaselineCannotBeRemoved(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	baselines := filepath.Join(h.home, "baselines")
	h.must(errors.Join(os.RemoveAll(baselines), os.Symlink("baselines", baselines)))
	_, err := h.open().Forget(t.Context(), "box")
	h.fails(err, sdk.CodeInternal, "removing the baseline")
	records, err := h.open().Records(t.Context())
	h.must(err)
	h.equal(len(records), 0)
}
