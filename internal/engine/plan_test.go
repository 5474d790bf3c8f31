package engine_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/sdk"
)

func actionsOf(planned *provision.Plan) string {
	var actions []string
	for _, change := range planned.Changes {
		actions = append(actions, fmt.Sprint(change.Action, " ", change.Address.Short()))
	}
	return strings.Join(actions, ", ")
}

const dbAndWeb = `
	variable "image" { default = "one" }
	sandbox "db" {
		config "localproc" { image = var.image }
	}
	sandbox "web" { env = { DB = sandbox.db.id, SELF = self.id } }
	output "db" { value = sandbox.db.id }
	output "token" {
		value     = "for-${sandbox.db.id}"
		sensitive = true
	}`

func TestApplyPassesIDsToDependentsAndOutputs(t *testing.T) {
	h := applied(t, dbAndWeb)
	db, web := h.box("db").Record.ID, h.box("web").Record.ID
	h.equal(h.sh("web", "echo $DB $SELF"), db+" "+web+"\n")
	h.equal(actionsOf(h.plan(provision.Options{})), "")

	outputs, err := h.open().Outputs(t.Context())
	h.must(err)
	h.equal(string(outputs["db"].Value)+string(outputs["token"].Value), strconv.Quote(db))
	outputs, err = h.open().Outputs(t.Context(), "token")
	h.must(err)
	h.equal(string(outputs["token"].Value), strconv.Quote("for-"+db))

	h.options.Vars = []string{"image=two"}
	h.equal(actionsOf(h.plan(provision.Options{})), "replace db, update web")
	h.must(h.apply(t.Context()))
	h.equal(h.sh("web", "echo $DB $SELF"), h.box("db").Record.ID+" "+web+"\n")

	h.must(h.destroy(t.Context()))
	outputs, err = h.open().Outputs(t.Context())
	h.must(err)
	h.equal(len(outputs), 0)
}

func TestTargetsFollowDependencies(t *testing.T) {
	h := declared(t, dbAndWeb+"\n"+`sandbox "other" {}`)
	h.equal(actionsOf(h.plan(provision.Options{Targets: []string{"web"}})), "create db, create web")
	h.must(h.apply(t.Context()))
	h.equal(actionsOf(h.plan(provision.Options{Destroy: true, Targets: []string{"db"}})), "delete db, delete web")
	h.equal(actionsOf(h.plan(provision.Options{Replace: []string{"other"}})), "replace other")

	_, err := provision.NewPlan(t.Context(), h.open(), provision.Options{Targets: []string{"wbe"}})
	h.fails(err, sdk.CodeNotFound, `Did you mean "web"?`)
	_, err = provision.NewPlan(t.Context(), h.open(), provision.Options{Destroy: true, Replace: []string{"db"}})
	h.fails(err, sdk.CodeInvalid, "--replace does not go with a destroy")
}

func TestAFailureSkipsOnlyWhatDependsOnIt(t *testing.T) {
	h := declared(t, `
		sandbox "db" {
			setup "install" {
				run     = "echo the key is $KEY; echo Could not resolve host; exit 3"
				secrets = { KEY = "hunter2" }
			}
			hook "on_error" { run = "echo cleaning up" }
		}
		sandbox "web" { depends_on = [sandbox.db] }
		sandbox "other" {}`)
	summary, err := h.plan(provision.Options{}).Apply(t.Context(), provision.ApplyOptions{})
	h.fails(err, diag.CodeFailed, "exited with code 3.\nIts last output:\n  the key is ***\n  Could not resolve host\nSetup had no network")
	h.equal(fmt.Sprint(summary.Done.Create, summary.Failed, summary.Skipped), "1 1 1")
	h.told("on_error: cleaning up", "sandbox.db failed")
	h.equal(fmt.Sprint(h.backend.SandboxIDs()), fmt.Sprint([]string{h.box("other").Record.ID}))
}

func TestPreventDestroyHoldsForEachMember(t *testing.T) {
	h := applied(t, `
		variable "names" {
			type    = set(string)
			default = ["db", "web"]
		}
		sandbox "box" {
			for_each = var.names
			lifecycle { prevent_destroy = each.key == "db" }
		}`)
	h.fails(h.destroy(t.Context()), sdk.CodeDenied, `prevent_destroy is set on sandbox.box["db"]`)
	h.fails(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box.db"}}), sdk.CodeDenied, "would replace it")
	h.options.Vars = []string{`names=["web"]`}
	h.fails(h.apply(t.Context()), sdk.CodeDenied, "would destroy it")
	h.options.Vars = []string{`names=["db"]`}
	h.must(h.apply(t.Context()))
	h.equal(len(h.backend.SandboxIDs()), 1)
}

func TestAPlanRefusesWhatTheBackendCannotDo(t *testing.T) {
	for capability, body := range map[sdk.Capability]string{
		sdk.CapNetworkNone: ``,
		sdk.CapTTL:         `lifecycle { ttl = "1h" }`,
		sdk.CapPorts:       `port "web" { port = 80 }`,
		sdk.CapCaches:      `cache "go" { path = "~/go" }`,
		sdk.CapServices:    `service "db" { command = "true" }`,
		sdk.CapMount:       "workspace {\n source = \".\"\n mount = true\n}",
	} {
		t.Run(string(capability), func(t *testing.T) {
			h := declared(t, "sandbox \"box\" {\n"+body+"\n}")
			h.equal(actionsOf(h.plan(provision.Options{})), "create box")
			h.backend.Disable(capability)
			h.restart()
			h.fails(h.apply(t.Context()), sdk.CodeUnsupported, "it is turned off")
			h.equal(len(h.backend.Calls("Create")), 0)
		})
	}
}

func TestALinksConfigurationErrorKeepsItsCode(t *testing.T) {
	h := applied(t, `
		variable "backend" { default = "localproc" }
		sandbox "db" {
			port "sql" { port = 5432 }
		}
		sandbox "app" {
			link "db" { to = merge(sandbox.db.ports.sql, { backend = var.backend }) }
		}`)
	h.equal(actionsOf(h.plan(provision.Options{})), "")
	h.options.Vars = []string{"backend=nowhere"}
	h.fails(h.apply(t.Context()), sdk.CodeNotFound, "sandbox.app cannot have its link")
}

func TestTwoSandboxesCannotShareAHostPort(t *testing.T) {
	h := declared(t, `
		sandbox "web" {
			count = 2
			port "http" {
				port      = 80
				host_port = 8080
			}
		}`)
	h.fails(h.apply(t.Context()), sdk.CodeInvalid, "host_port 8080 of sandbox.web[1] is also that of sandbox.web[0]")
}

func TestASavedPlanAppliesOnlyWhileItIsCurrent(t *testing.T) {
	h := declared(t, withSource(""), "src/a.txt", "one")
	options := provision.Options{File: filepath.Join(h.dir, "src", "saved.plan")}
	h.must(h.plan(options).Save(t.Context(), options))
	replan := func() (*provision.Plan, error) {
		saved, err := provision.ReadPlan(options.File)
		h.must(err)
		return provision.Replan(t.Context(), h.open(), saved)
	}

	h.write("src/a.txt", "changed")
	_, err := replan()
	h.fails(err, diag.CodeConflict, "The files that it would copy in have changed")
	h.write("src/a.txt", "one")
	h.write("sbx.hcl", withSource(`env = { A = "b" }`))
	_, err = replan()
	h.fails(err, diag.CodeConflict, "The configuration, a sandbox or a secret has changed")
	h.write("sbx.hcl", withSource(""))

	planned, err := replan()
	h.must(err)
	_, err = planned.Apply(t.Context(), provision.ApplyOptions{})
	h.must(err)
	h.equal(h.sh("box", "ls"), "a.txt\n")
	_, err = replan()
	h.fails(err, diag.CodeConflict, "State has changed")

	h.fails(planned.Save(t.Context(), provision.Options{File: filepath.Join(h.dir, "sbx.hcl")}), sdk.CodeInvalid, "Will not overwrite")
	_, err = provision.ReadPlan(filepath.Join(h.dir, "nothing"))
	h.fails(err, sdk.CodeNotFound, "There is no saved plan")
}

func TestASetupIsCachedUntilAnInputChanges(t *testing.T) {
	h := applied(t, withSource(`
		count = 2
		env   = { SELF = self.id }
		cache "log" { path = "~/log" }
		setup "build" {
			run    = "echo ran >>~/log/runs; echo $(cat deps.txt) $SELF >built; echo patched >vendored.txt"
			inputs = ["src/deps.txt"]
		}
		lifecycle { snapshot = "after_setup" }`), "src/deps.txt", "v1", "src/main.txt", "old", "src/vendored.txt", "plain")
	h.equal(h.sh("box.1", "cat ~/log/runs built"), "ran\nv1\n")
	cacheMiss := func() string {
		return h.plan(provision.Options{Replace: []string{"box.0"}}).Changes[0].SetupCache.Reason
	}

	h.write("src/main.txt", "new")
	h.equal(cacheMiss(), "")
	h.must(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box.0"}}))
	h.equal(h.sh("box.0", "cat ~/log/runs main.txt"), "ran\nnew")
	h.equal(len(h.savedWork()), 0)

	h.write("src/vendored.txt", "upgraded")
	h.equal(cacheMiss(), "of a change to vendored.txt (setup changes it)")
	h.write("src/deps.txt", "v2")
	h.equal(cacheMiss(), `of a change to an input of setup "build"`)
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box.0", "cat ~/log/runs built"), "ran\nran\nv2\n")

	h.equal(h.collect(gc.Options{}), "a later setup has taken its place")
	destroyed := h.plan(provision.Options{Destroy: true})
	h.must(h.destroy(t.Context()))
	h.must(gc.RemoveCaches(t.Context(), h.open(), destroyed.Records, false))
	h.told("Removed the cache")
	h.equal(len(h.backend.SnapshotIDs()), 0)
}

func TestSetupIsCachedStepByStep(t *testing.T) {
	step := func(name string) string {
		return fmt.Sprintf("setup %q {\nrun = \"cat %[1]s >>built; cat %[1]s >>~/log/runs; test $(cat %[1]s) != bad\"\ninputs = [\"src/%[1]s\"]\n}\n", name)
	}
	const rest = `cache "log" { path = "~/log" }
		lifecycle { snapshot = "after_setup" }`
	h := declared(t, withSource(step("a")+step("b")+rest), "src/a", "A", "src/b", "bad", "src/c", "C")
	var leaveProcesses atomic.Bool
	var pid atomic.Int64
	h.backend.Inject(func(call enginetest.Call) bool { return call.Request == sdk.PathRequest{Path: "/proc"} }, func(_ context.Context, _ func() error, answer any) error {
		if leaveProcesses.Load() {
			pid.Add(1)
		}
		*answer.(*[]sdk.FileInfo) = []sdk.FileInfo{{Name: fmt.Sprint(pid.Load())}}
		return nil
	})
	build := func(cached, built, runs string) {
		t.Helper()
		options := provision.Options{}
		h.equal(fmt.Sprint(*h.plan(options).Changes[0].SetupCache), cached)
		h.must(h.planAndApply(t.Context(), options))
		h.equal(h.sh("box", "cat built; echo; cat ~/log/runs; rm ~/log/runs"), built+"\n"+runs)
	}

	h.fails(h.apply(t.Context()), diag.CodeFailed, `Setup "b" exited`)
	h.write("src/b", "B")
	build("{false it has not run yet [a]}", "AB", "AbadB")
	h.write("src/b", "b")
	build(`{false of a change to an input of setup "b" [a]}`, "Ab", "b")
	h.equal(h.collect(gc.Options{}), "a later setup has taken its place")
	h.equal(len(h.backend.SnapshotIDs()), 2)
	h.write("sbx.hcl", withSource(step("a")+step("b")+step("c")+rest))
	build("{false it has not run yet [a b]}", "AbC", "C")
	h.equal(len(h.savedWork()), 0)

	// A later step may need a process that an earlier one left, and no snapshot has that.
	leaveProcesses.Store(true)
	h.write("src/a", "a")
	build(`{false of a change to an input of setup "a" []}`, "abC", "abC")
	h.write("src/c", "c")
	build(`{false of a change to an input of setup "c" []}`, "abc", "abc")
}

func TestAReadOnlyWorkspaceIsOpenedOnlyForASync(t *testing.T) {
	h := applied(t, withSource("policy = policy.review")+`policy "review" { level = "readonly" }`, "src/a.txt", "one")
	h.write("src/a.txt", "two")
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat a.txt"), "two")
	h.equal(h.backend.State(h.box("box").Record.ID).Spec.Policy.Level, sdk.LevelReadOnly)
}

func TestDestroyPointsAtOtherInstancesAndCanCoverThem(t *testing.T) {
	h := declared(t, `sandbox "box" {}`)
	h.options.Instance = "pr-42"
	h.must(h.apply(t.Context()))
	h.options.Instance = ""
	h.must(h.destroy(t.Context()))
	h.told(`others of this project do: "pr-42"`)
	instances, err := h.open().Instances(t.Context())
	h.must(err)
	h.must(h.planAndApply(t.Context(), provision.Options{Destroy: true, Instances: instances}))
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestIgnoredChangesAreNotSynced(t *testing.T) {
	withFile := func(content string) string {
		return withSource(`file "note" { content = "` + content + `" }` + "\nlifecycle { ignore_changes = [workspace] }")
	}
	h := applied(t, withFile("old"), "src/a.txt", "old")
	h.write("src/a.txt", "new")
	h.equal(h.plan(provision.Options{}).Empty(), true)
	h.write("sbx.hcl", withFile("new"))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat a.txt note"), "oldnew")
}
