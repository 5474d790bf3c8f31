package engine_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/work"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
	"github.com/sbx-provisioner/sbx/sdk"
)

// changed lists the paths of the diff of the sandbox box.
func (h *harness) changed(paths ...string) (changed string) {
	h.t.Helper()
	box, err := sandbox.OpenToRead(h.t.Context(), h.open(), "box")
	h.must(err)
	h.must(work.Diff(h.t.Context(), box, paths, func(files *changes.Work, _ diag.List) error {
		changed = strings.Join(files.Paths(), " ")
		return nil
	}))
	return changed
}

func (h *harness) pull(options work.PullOptions) (work.PullResult, error) {
	return work.Pull(h.t.Context(), h.open(), "box", options)
}

const (
	withHistory = `sandbox "box" {
		workspace {
			source  = "src"
			history = true
			exclude = ["secret.txt"]
		}
	}`
	commit = "git -c user.name=Test -c user.email=test@example.com commit -qam"
)

// onHost runs a line of shell in the folder src.
func (h *harness) onHost(line string) string {
	h.t.Helper()
	cmd := exec.CommandContext(h.t.Context(), "sh", "-ec", line)
	cmd.Dir, cmd.Env = filepath.Join(h.dir, "src"), append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

func TestPullMergesOrChangesNothing(t *testing.T) {
	h := applied(t, withSource(""), "src/a.txt", "1\n2\n3\n4\n5\n", "src/b.txt", "b\n")
	h.sh("box", `printf 'one\n2\n3\n4\n5\n' >a.txt; echo theirs >b.txt; echo '' >extra.sbx.hcl`)
	h.equal(h.changed(), "a.txt b.txt extra.sbx.hcl")
	h.equal(h.changed("b.txt"), "b.txt")
	h.write("src/a.txt", "1\n2\n3\n4\nfive\n")
	h.write("src/b.txt", "ours\n")

	_, err := h.pull(work.PullOptions{})
	h.fails(err, diag.CodeConflict, "b.txt")
	h.equal(h.read("src/a.txt"), "1\n2\n3\n4\nfive\n")
	_, err = h.pull(work.PullOptions{Paths: []string{"../a.txt"}})
	h.fails(err, sdk.CodeInvalid, "is not in the workspace")

	result, err := h.pull(work.PullOptions{Paths: []string{"a.txt", "extra.sbx.hcl"}})
	h.must(err)
	h.equal(h.read("src/a.txt"), "one\n2\n3\n4\nfive\n")
	h.equal(result.Warnings[0].Summary, "The sandbox changed sbx's own files")
	h.equal(h.changed(), "b.txt")
}

func TestWorkIsNamedInThePlanSavedAndRecovered(t *testing.T) {
	h := applied(t, withSource(`setup "build" { run = "echo built >built.txt" }`), "src/a.txt", "one\n")
	ctx := t.Context()
	h.sh("box", "echo mine >a.txt; echo new >new.txt")
	h.write("src/a.txt", "two\n")
	h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Work.Files), "[a.txt]")
	h.must(h.apply(ctx))
	h.must(h.destroy(ctx))

	reasons := map[recovery.Reason]string{}
	for _, entry := range h.savedWork() {
		reasons[entry.Reason] = entry.ID
	}
	h.must(work.DiffSaved(ctx, h.open(), reasons[recovery.Destroy], nil, func(files *changes.Work, _ diag.List) error {
		h.equal(fmt.Sprint(files.Paths()), "[new.txt]")
		return nil
	}))
	_, err := work.PullSaved(ctx, h.open(), reasons[recovery.Destroy], "", work.PullOptions{})
	h.must(err)
	h.equal(h.read("src/new.txt"), "new\n")
	_, err = work.PullSaved(ctx, h.open(), reasons[recovery.Sync], "", work.PullOptions{})
	h.fails(err, diag.CodeConflict, "--to NEW_FOLDER")

	h.fails(work.RemoveSaved(h.open(), []string{reasons[recovery.Sync], "nothing"}), sdk.CodeNotFound, "No such saved work")
	h.must(work.RemoveSaved(h.open(), []string{reasons[recovery.Sync]}))
	h.equal(len(h.savedWork()), 1)
}

func TestWorkThatCannotBeReadStopsAllButADestroy(t *testing.T) {
	h := applied(t, withSource(""), "src/a.txt", "one")
	h.sh("box", "echo mine >a.txt")
	h.backend.Inject(enginetest.Every("ConnectFiles"), enginetest.FailBefore(enginetest.ErrOutage))
	h.fails(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box"}}), diag.CodeConflict, "Try again once it answers")
	h.equal(h.sh("box", "cat a.txt"), "mine\n")
	h.must(h.destroy(t.Context()))
	h.told("could not save its work")
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestAStoppedSandboxIsStartedToBeReadIfItsBackendNeedsThat(t *testing.T) {
	h := declared(t, withSource(""), "src/a.txt", "one")
	h.backend.Disable(sdk.CapStoppedFiles)
	h.must(h.apply(t.Context()))
	h.sh("box", "echo mine >a.txt")
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))

	warnings := h.plan(provision.Options{Destroy: true}).Changes[0].Warnings
	h.equal(strings.Contains(fmt.Sprint(warnings), "cannot tell yet"), true)
	h.equal(len(h.backend.Calls("Start")), 0)
	h.equal(h.changed(), "a.txt")
	h.equal(h.backend.State(h.box("box").Record.ID).Status, sdk.StatusStopped)
	h.must(h.destroy(t.Context()))
	h.equal(len(h.savedWork()), 1)
}

func TestCommitsHoldBackASyncAndComeBackAsABranch(t *testing.T) {
	h := declared(t, withHistory, "src/a.txt", "one\n", "src/b.txt", "one\n", "src/secret.txt", "hidden\n")
	ctx := t.Context()
	h.onHost("git init -q; git add .; " + commit + " first")
	h.equal(strings.Contains(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Warnings), "excluded files from the git history: secret.txt"), true)
	h.must(h.apply(ctx))
	h.sh("box", "echo theirs >a.txt; "+commit+" theirs; echo loose >loose.txt")

	h.onHost("echo ours >b.txt; " + commit + " ours")
	h.equal(h.plan(provision.Options{}).Warnings[0].Summary, "The host's files are not synced to sandbox.box")
	h.must(h.apply(ctx))
	h.equal(h.sh("box", "cat b.txt; git log -1 --format=%s host"), "one\nours\n")

	_, err := h.pull(work.PullOptions{Branch: "pulled"})
	h.must(err)
	const subjects = "Uncommitted changes of sandbox.box\ntheirs\nfirst\n"
	h.equal(h.onHost("git log --format=%s pulled"), subjects)
	_, err = h.pull(work.PullOptions{Branch: "pulled"})
	h.fails(err, diag.CodeConflict, "The branch exists")

	h.sh("box", "echo later >a.txt; "+commit+" later")
	h.must(h.destroy(ctx))
	h.told("--branch recovered-")
	_, err = work.PullSaved(ctx, h.open(), h.savedWork()[0].ID, "", work.PullOptions{Branch: "recovered"})
	h.must(err)
	h.equal(h.onHost("git show recovered:a.txt recovered:loose.txt"), "later\nloose\n")
}

func TestARepositoryMadeInASandboxIsRecoveredIntoANewFolder(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	h.sh("box", "git init -q; echo new >a.txt; git add .; "+commit+" made")
	_, err := h.pull(work.PullOptions{})
	h.fails(err, sdk.CodeInvalid, "has no folder to pull into")
	h.must(h.destroy(t.Context()))
	id := h.savedWork()[0].ID
	_, err = work.PullSaved(t.Context(), h.open(), id, "", work.PullOptions{})
	h.fails(err, sdk.CodeNotFound, "Its sandbox had no source folder")
	_, err = work.PullSaved(t.Context(), h.open(), id, filepath.Join(h.dir, "src"), work.PullOptions{Branch: "back"})
	h.must(err)
	h.equal(h.onHost("git show back:a.txt"), "new\n")
}

func TestAConfigurationThatAppearsInAMountMustBeTrusted(t *testing.T) {
	h := applied(t, `sandbox "box" {
		workspace {
			source  = "."
			mount   = true
			exclude = ["*.key"]
		}
	}`)
	h.write("late.key", "")
	h.equal(h.plan(provision.Options{}).Warnings[0].Summary, "sandbox.box can see files that exclude matches")
	_, err := h.pull(work.PullOptions{})
	h.must(err)
	h.told("its changes are already in")

	h.write("extra.sbx.hcl", "")
	h.must(h.destroy(t.Context()))
	h.fails(h.open().Validate(t.Context()), sdk.CodeDenied, "sbx trust")
	changed, err := h.open().Engine.Trust(t.Context(), filepath.Join(h.dir, "extra.sbx.hcl"))
	h.must(err)
	h.equal(changed, true)
	h.must(h.open().Validate(t.Context()).Err())
}

func TestAReadStopsTheSandboxAgainEvenIfItsWorkspaceHasMoved(t *testing.T) {
	h := declared(t, withSource(""), "src/a.txt", "one")
	h.backend.Disable(sdk.CapStoppedFiles)
	h.must(h.apply(t.Context()))
	h.sh("box", "echo mine >a.txt")
	h.must(sandbox.Stop(t.Context(), h.open(), "box"))
	h.backend.Inject(enginetest.Every("Start"), enginetest.Rewrite(func(s *sdk.Sandbox) { s.WorkspacePath = "/elsewhere" }))
	h.equal(h.changed(), "a.txt")
	h.equal(h.backend.State(h.box("box").Record.ID).Status, sdk.StatusStopped)
}

func TestALargeFileIsNotFetchedToBeCounted(t *testing.T) {
	h := applied(t, withSource(""), "src/a.txt", "")
	h.sh("box", "truncate -s 9M large; echo small >small")
	h.must(work.Diff(t.Context(), h.box("box"), nil, func(files *changes.Work, _ diag.List) error {
		h.equal(len(files.Changes), 2)
		return files.Fetch(t.Context())
	}))
	var fetched []string
	for _, call := range h.backend.Calls("ReadFile") {
		fetched = append(fetched, call.Request.(sdk.ReadRequest).Path)
	}
	h.equal(strings.Join(fetched, " "), "small")
}
