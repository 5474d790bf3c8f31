package engine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// run captures a line of shell in each member, and returns what they wrote.
func (h *harness) run(options run.Options, text string) (output string, _ []run.Member, _ error) {
	var mu sync.Mutex
	options.Command = line(text)
	options.Execute = func(ctx context.Context, box *sandbox.Sandbox, command sandbox.Command, _ int) (int, error) {
		captured, err := box.Capture(ctx, command, sandbox.Input{})
		mu.Lock()
		defer mu.Unlock()
		output += captured.Stdout
		return captured.Code, err
	}
	members, err := run.Run(h.t.Context(), h.open(), options)
	return output, members, err
}

func TestARunLeasesPrivateSandboxesAndKeepsSharedOnes(t *testing.T) {
	h := declared(t, `
		sandbox "db" {
			service "log" { command = "echo listening; exec tail -f /dev/null" }
			lifecycle { reuse = "instance" }
		}
		sandbox "test" {
			count   = 2
			env     = { DB = sandbox.db.id }
			command = "mkdir out; echo $DB >out/report.xml; exit ${count.index}"
			hook "on_error" { run = "echo it failed" }
		}`)
	artifact, err := sandbox.ParseArtifact("out/*.xml:" + h.dir)
	h.must(err)
	_, members, err := h.run(run.Options{Name: "test", Artifacts: []sandbox.Artifact{artifact}}, "")
	h.must(err)
	h.equal(fmt.Sprint(members[0].ExitCode, members[1].ExitCode, members[1].Action), fmt.Sprint(0, 1, plan.Create))
	db := h.box("db").Record.ID
	h.equal(h.read("0/report.xml")+h.read("1/report.xml"), db+"\n"+db+"\n")
	h.told("sandbox.test[1]: on_error: it failed", `sandbox.db: service "log" is running`)
	h.equal(fmt.Sprint(h.backend.SandboxIDs()), fmt.Sprint([]string{db}))
	h.equal(len(h.backend.Calls("Lease")), 2)
	h.equal(len(h.savedWork()), 0)

	_, _, err = h.run(run.Options{Name: "db"}, "")
	h.fails(err, sdk.CodeInvalid, "No command to run")
}

func TestARunDoesNotOverwriteWorkUnlessForced(t *testing.T) {
	h := applied(t, withSource(`lifecycle { reuse = "instance" }`), "src/a.txt", "one")
	h.sh("box", "printf mine >a.txt")
	h.write("src/a.txt", "two")
	_, _, err := h.run(run.Options{Name: "box"}, "cat a.txt")
	h.fails(err, diag.CodeConflict, "would discard what was done there to a.txt")
	output, _, err := h.run(run.Options{Name: "box", Force: true}, "cat a.txt")
	h.must(err)
	h.equal(output, "two")
	h.equal(len(h.savedWork()), 1)
}

func TestARunWhosePullFailsKeepsItsSandboxes(t *testing.T) {
	h := declared(t, `sandbox "db" {}`+"\n"+withSource("depends_on = [sandbox.db]\n"+`lifecycle { keep_alive = "2h" }`), "src/a.txt", "one\n")
	_, _, err := h.run(run.Options{Name: "box", Pull: true}, "echo pulled >a.txt")
	h.must(err)
	h.equal(h.read("src/a.txt"), "pulled\n")
	h.equal(len(h.backend.SandboxIDs()), 0)

	_, members, err := h.run(run.Options{Name: "box", Pull: true}, "echo theirs >a.txt; echo ours >'"+h.dir+"/src/a.txt'")
	h.fails(err, diag.CodeConflict, "a.txt")
	h.equal(h.collect(gc.Options{}), "")
	h.equal(len(h.backend.SandboxIDs()), 2)
	h.equal(h.backend.State(members[0].ID).Spec.Lifetime.KeepAlive, 2*time.Hour)
}

func TestASessionMakesEachSandboxOnceAndSavesItsWork(t *testing.T) {
	h := declared(t, withSource("service \"db\" {\ncommand = \"exec tail -f /dev/null\"\non_demand = true\n}"), "src/a.txt", "one")
	ctx := t.Context()
	_, err := run.NewSession(ctx, h.open(), []string{"other"})
	h.fails(err, sdk.CodeNotFound, "matches nothing")
	session, err := run.NewSession(ctx, h.open(), nil)
	h.must(err)
	address := session.Offers[0].Address
	h.equal(len(h.backend.SandboxIDs()), 0)

	var clients errgroup.Group
	for range 4 {
		clients.Go(func() error {
			box, err := session.Open(ctx, address)
			if err == nil {
				_, err = box.Capture(ctx, line("echo more >>a.txt"), sandbox.Input{})
			}
			return err
		})
	}
	h.must(clients.Wait())
	_, err = session.StartService(ctx, address, "db")
	h.must(err)
	h.equal(len(h.backend.Calls("Create")), 1)
	h.equal(h.collect(gc.Options{}), "")

	h.must(session.Close(ctx))
	h.equal(len(h.backend.SandboxIDs()), 0)
	h.equal(h.savedWork()[0].Reason, recovery.MCP)
}

func TestASessionRecoversOnceStateCanBeOpened(t *testing.T) {
	h := declared(t, `sandbox "box" {}`)
	ctx := t.Context()
	session, err := run.NewSession(ctx, h.open(), nil)
	h.must(err)
	database := filepath.Join(h.home, "state.db")
	h.must(errors.Join(os.RemoveAll(database), os.Mkdir(database, 0o700)))
	if _, err := session.Open(ctx, session.Offers[0].Address); err == nil {
		t.Fatal("state opened, though a folder is in its place")
	}
	h.must(os.Remove(database))
	h.await("the session to open a sandbox", func() bool {
		_, err := session.Open(ctx, session.Offers[0].Address)
		return err == nil
	})
	h.must(session.Close(ctx))
}

func TestEnsureCreatesOrResumesButNeverSyncs(t *testing.T) {
	h := declared(t, withSource(""), "src/a.txt", "one")
	ensure := func() plan.Action {
		_, action, err := run.Ensure(t.Context(), h.open(), "box")
		h.must(err)
		return action
	}
	h.equal(ensure(), plan.Create)
	h.write("src/a.txt", "two")
	h.equal(ensure(), plan.None)
	h.backend.Crash(h.box("box").Record.ID)
	h.equal(ensure(), plan.Start)
	h.equal(h.sh("box", "cat a.txt"), "one")
}

func TestSnapshotsRestoreForkAndGo(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	ctx := t.Context()
	h.sh("box", "echo before >a.txt")
	_, err := snapshot.Create(ctx, h.open(), "box", "good")
	h.must(err)
	_, err = snapshot.Create(ctx, h.open(), "box", "good")
	h.fails(err, diag.CodeConflict, "The snapshot good exists")
	h.sh("box", "echo after >a.txt")

	_, err = run.Fork(ctx, h.open(), "box", "idea")
	h.must(err)
	_, err = run.Fork(ctx, h.open(), "box", "idea")
	h.fails(err, diag.CodeConflict, "Instance idea already has sandbox.box")

	_, err = h.box("box").StartJob(ctx, line("exec tail -f /dev/null"))
	h.must(err)
	_, err = run.Restore(ctx, h.open(), "box", "good", false)
	h.fails(err, diag.CodeConflict, "would end the command of job")
	_, err = run.Restore(ctx, h.open(), "box", "good", true)
	h.must(err)
	h.equal(h.sh("box", "cat a.txt"), "before\n")
	h.options.Instance = "idea"
	h.equal(h.sh("box", "cat a.txt"), "after\n")

	listed, err := snapshot.List(ctx, h.open(), "box")
	h.must(err)
	h.equal(len(listed), 1)
	h.fails(snapshot.RemoveByLabel(ctx, h.open(), []string{"good", "godo"}), sdk.CodeNotFound, `Did you mean "good"?`)
	h.must(snapshot.RemoveByLabel(ctx, h.open(), []string{"good"}))
	h.equal(len(h.backend.SnapshotIDs()), 0)
}

func TestAnApplyKeepsWhatADeadRunMeantToDestroy(t *testing.T) {
	h := applied(t, `sandbox "box" {}`)
	box := h.box("box")
	box.Record.DestroyAfterRun = true
	h.must(box.Save(t.Context(), model.PhaseReady, nil))
	h.equal(h.collect(gc.Options{DryRun: true}), "its run died")
	h.must(h.apply(t.Context()))
	h.equal(h.collect(gc.Options{}), "")
}

func TestASessionKeepsASandboxWhoseWorkCannotBeSaved(t *testing.T) {
	h := declared(t, `sandbox "box" {}`)
	session, err := run.NewSession(t.Context(), h.open(), nil)
	h.must(err)
	box, err := session.Open(t.Context(), session.Offers[0].Address)
	h.must(err)
	h.equal(h.backend.State(box.Record.ID).Spec.Lifetime.KeepAlive, engine.LeaseKeepAlive)
	h.backend.Inject(enginetest.Every("ConnectFiles"), enginetest.FailBefore(enginetest.ErrOutage))
	h.fails(session.Close(t.Context()), diag.CodeConflict, "cannot be saved")
	h.equal(h.backend.State(box.Record.ID).Spec.Lifetime.KeepAlive, time.Duration(0))
	h.equal(h.collect(gc.Options{}), "")
}

func TestARunFetchesFromTheReplacementThatItsQueuedCommandRanIn(t *testing.T) {
	h := applied(t, `
		policy "p" {
			exec { serialize = true }
		}
		sandbox "box" {
			policy = policy.p
			lifecycle { reuse = "instance" }
		}`)
	unlock, err := h.open().Engine.Lock(t.Context(), state.LockRequest{Name: state.ExecLock(h.box("box").Record.ID), Operation: "test"})
	h.must(err)
	var members []run.Member
	var running errgroup.Group
	running.Go(func() (err error) {
		artifact := sandbox.Artifact{Pattern: "report", Destination: h.dir + "/"}
		_, members, err = h.run(run.Options{Name: "box", Artifacts: []sandbox.Artifact{artifact}}, "printf passed >report")
		return err
	})
	h.await("the command to queue", func() bool { return strings.Contains(h.events(), "runs one command at a time") })
	h.must(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box"}}))
	unlock()
	h.must(running.Wait())
	h.equal(h.read("report"), "passed")
	h.equal(members[0].ID, h.box("box").Record.ID)
}

func TestASessionKeepsASandboxWhoseBackendIsOutOfReachAtTheEnd(t *testing.T) {
	h := declared(t, `sandbox "box" {}`)
	h.backend.Disable(sdk.CapKeepAlive)
	ctx := t.Context()
	session, err := run.NewSession(ctx, h.open(), nil)
	h.must(err)
	_, err = session.Open(ctx, session.Offers[0].Address)
	h.must(err)
	h.core.ResetBackends()
	mend := h.backend.Inject(enginetest.Every("Configure"), enginetest.FailBefore(enginetest.ErrOutage))
	h.fails(session.Close(ctx), sdk.CodeUnavailable, "Its record is kept")
	h.told("sandbox.box is kept")
	mend()
	h.restart()
	h.equal(h.collect(gc.Options{}), "")
	h.equal(len(h.backend.SandboxIDs()), 1)
}

func TestASessionServesASandboxThatTheHostsFilesConflictWith(t *testing.T) {
	const body = "lifecycle { reuse = \"instance\" }\nsetup \"deps\" {\nrun = \"true\"\ninputs = [\"src/lock\"]\n}\n"
	h := applied(t, withSource(body), "src/a.txt", "one", "src/lock", "1")
	h.sh("box", "printf agent >a.txt")
	reconnect := func() error {
		session, err := run.NewSession(t.Context(), h.open(), nil)
		h.must(err)
		_, err = session.Open(t.Context(), session.Offers[0].Address)
		return errors.Join(err, session.Close(t.Context()))
	}
	for _, name := range []string{"src/a.txt", "src/lock"} { // a sync, and then a replacement
		h.write(name, "host")
		h.must(reconnect())
		h.equal(h.sh("box", "cat a.txt lock"), "agent1")
		h.must(h.box("box").Stop(t.Context()))
	}
	h.told("sandbox.box is served as it is")

	h.write("sbx.hcl", "policy \"p\" {\nexec { deny = [\"git *\"] }\n}\n"+withSource(body+"policy = policy.p"))
	h.fails(reconnect(), diag.CodeConflict, "would be lost")
}

func TestAnEditHoldsUpOnlyItsOwnSandbox(t *testing.T) {
	h := applied(t, "sandbox \"stuck\" {}\nsandbox \"other\" {}")
	h.must(h.box("stuck").Edit(t.Context(), func(engine.Runtime) error {
		impatient, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if err := h.box("stuck").Edit(impatient, func(engine.Runtime) error { return errors.New("two edits at once") }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an edit that gave up waiting gives %v", err)
		}
		return h.box("other").Edit(t.Context(), func(engine.Runtime) error { return nil })
	}))
}

func TestARunHasTheModulesOfItsOwnInstance(t *testing.T) {
	h := declared(t, `
		module "db" {
			source   = "./db"
			for_each = toset([sbx.instance])
		}
		sandbox "test" { env = { DB = module.db[sbx.instance].id } }`,
		"db/sbx.hcl", "sandbox \"box\" {}\noutput \"id\" { value = sandbox.box.id }")
	output, _, err := h.run(run.Options{Name: "test"}, "printf %s $DB")
	h.must(err)
	h.equal(output, h.backend.Calls("Create")[0].ID)
	output, _, err = h.run(run.Options{Name: "db/box"}, "echo $SBX_SANDBOX")
	h.must(err)
	h.equal(strings.HasPrefix(output, `db["run-`), true)
	h.equal(len(h.backend.SandboxIDs()), 0)
}
