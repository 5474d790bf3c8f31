package engine_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/internal/engine/run"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/engine/snapshot"
	"github.com/sbx-provisioner/sbx/sdk"
)

func moved(from, to string) string {
	return fmt.Sprintf("moved {\n  from = %s\n  to = %s\n}\n", from, to)
}

// movable has what would be replaced if a move made it look different.
func movable(name, keys, root string) string {
	return fmt.Sprintf(`sandbox %q {
		%s
		secrets = { TOKEN = "one" }
		workspace { source = "%ssrc" }
		setup "deps" {
			run    = "echo made >made"
			inputs = ["%[3]ssrc/a"]
		}
	}
	`, name, keys, root)
}

func calling(name, keys string) string {
	return fmt.Sprintf("module %q {\n  source = \"./team\"\n  %s\n}\n", name, keys)
}

// addresses lists the records, and then the snapshots.
func (h *harness) addresses() string {
	h.t.Helper()
	records, err := h.open().Records(h.t.Context())
	h.must(err)
	snapshots, err := h.open().Snapshots(h.t.Context())
	h.must(err)
	for _, s := range snapshots {
		records = append(records, s.Of)
	}
	var names []string
	for _, record := range records {
		names = append(names, record.Address.Dotted())
	}
	return strings.Join(names, " ")
}

func (h *harness) snapshot(name string) {
	h.t.Helper()
	_, err := snapshot.Create(h.t.Context(), h.open(), name, "")
	h.must(err)
}

func TestAMoveKeepsTheIDFilesSnapshotsAndJobs(t *testing.T) {
	h := applied(t, movable("box", "", ""), "src/a", "a", "team/sbx.hcl", movable("box", "", "${path.root}/"))
	ctx, id := t.Context(), h.box("box").Record.ID
	h.sh("box", "echo mine >mine")
	h.snapshot("box")
	job, err := h.box("box").StartJob(ctx, line("exec sleep 1000"))
	h.must(err)

	for _, step := range []struct{ configuration, name string }{
		{movable("web", "", "") + moved("sandbox.box", "sandbox.web"), "web"},
		{movable("web", "count = 1", "") + moved("sandbox.web", "sandbox.web[0]"), "web.0"},
		{movable("web", `for_each = toset(["a"])`, "") + moved("sandbox.web[0]", `sandbox.web["a"]`), "web.a"},
		{calling("team", "") + moved(`sandbox.web["a"]`, "module.team.sandbox.box"), "team/box"},
		{calling("crew", "") + moved("module.team", "module.crew"), "crew/box"},
		{calling("crew", `for_each = toset(["x"])`) + moved("module.crew", `module.crew["x"]`), "crew.x/box"},
		{movable("box", "", "") + moved(`module.crew["x"].sandbox.box`, "sandbox.box"), "box"},
	} {
		h.write("sbx.hcl", step.configuration)
		_, err := sandbox.Open(ctx, h.open(), step.name)
		h.fails(err, sdk.CodeNotFound, "has not moved yet")
		planned := h.plan(provision.Options{})
		h.equal(fmt.Sprint(len(planned.Moves), planned.Changes), "1 []")
		h.must(h.apply(ctx))
		h.equal(h.plan(provision.Options{}).Empty(), true)
		h.equal(h.addresses(), step.name+" "+step.name)
		h.equal(h.sh(step.name, "echo $SBX_SANDBOX_ID $TOKEN $(cat mine made)"), id+" one mine made\n")
		all, err := h.box(step.name).Processes(ctx)
		h.must(err)
		h.equal(fmt.Sprint(all.Jobs[0].ID, all.Jobs[0].Status), fmt.Sprint(job.ID, sdk.JobRunning))
		h.equal(h.collect(gc.Options{}), "") // it removes a snapshot with no name whose sandbox is gone
	}
	h.equal(len(h.backend.Calls("Create", "Destroy")), 1)
}

func TestAMoveTakesAlongItsModulesBackendAndItsDependents(t *testing.T) {
	app := func(module string) string {
		return fmt.Sprintf("sandbox \"app\" { env = { DB = module.%s.id } }\n", module)
	}
	h := applied(t, calling("old", "")+app("old"), "team/sbx.hcl", `
		backend "localproc" { api_key = "key" }
		sandbox "db" {}
		output "id" { value = sandbox.db.id }`)
	h.snapshot("old/db")
	h.write("sbx.hcl", calling("new", "")+app("new"))
	h.fails(h.apply(t.Context()), sdk.CodeUnavailable, "was in module.old")

	h.write("sbx.hcl", calling("new", "")+app("new")+moved("module.old", "module.new"))
	h.equal(len(h.plan(provision.Options{}).Changes), 0)
	h.must(h.apply(t.Context()))
	h.write("sbx.hcl", calling("new", "")+app("new"))
	h.restart()
	h.sh("new/db", "true") // it needs the key from the backend's block
	snapshots, err := snapshot.List(t.Context(), h.open(), "module.new")
	h.must(err)
	h.equal(snapshots[0].Of.Spec.Backend.Name, "new/localproc")
	h.equal(len(h.plan(provision.Options{Destroy: true, Targets: []string{"new/db"}}).Changes), 2)
}

func TestMovesAreMadeAllOrNone(t *testing.T) {
	h := applied(t, `sandbox "old" { count = 2 }`)
	h.snapshot("old.1")
	h.write("sbx.hcl", "sandbox \"new\" { count = 2 }\n"+moved("sandbox.old", "sandbox.new"))
	db, err := sql.Open("sqlite", filepath.Join(h.home, "state.db"))
	h.must(err)
	defer db.Close() //nolint:errcheck // the statements have reported
	// The snapshot is rewritten last.
	_, err = db.Exec(`CREATE TRIGGER cut BEFORE UPDATE ON sbx_snapshots BEGIN SELECT RAISE(ABORT, 'cut short'); END`)
	h.must(err)
	h.equal(strings.Contains(fmt.Sprint(h.apply(t.Context())), "cut short"), true)
	h.equal(h.addresses(), "old.0 old.1 old.1")

	_, err = db.Exec(`DROP TRIGGER cut`)
	h.must(err)
	h.must(h.apply(t.Context()))
	h.equal(h.addresses(), "new.0 new.1 new.1")
	h.equal(len(h.backend.Calls("Create", "Destroy")), 2)
}

func TestAMoveOutlastsAnInterruptedUpdate(t *testing.T) {
	h := applied(t, `sandbox "old" {}`)
	id := h.box("old").Record.ID
	h.write("sbx.hcl", "sandbox \"new\" {\nconfig \"localproc\" { flags = \"x\" }\n}\n"+moved("sandbox.old", "sandbox.new"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	remove := h.backend.Inject(enginetest.Every("Update"), enginetest.CancelAfter(cancel))
	h.equal(h.apply(ctx) != nil, true)
	remove()
	h.must(h.apply(t.Context()))
	h.equal(h.box("new").Record.ID, id)
	h.equal(h.plan(provision.Options{}).Empty(), true)
}

func TestANarrowCommandMakesNoTwinOfWhatIsStillToMove(t *testing.T) {
	for name, command := range map[string]func(*harness) error{
		"target": func(h *harness) error {
			return h.planAndApply(h.t.Context(), provision.Options{Targets: []string{"new"}})
		},
		"ensure": func(h *harness) error {
			_, _, err := run.Ensure(h.t.Context(), h.open(), "new")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := applied(t, `sandbox "old" {}`)
			h.write("sbx.hcl", "sandbox \"new\" {}\n"+moved("sandbox.old", "sandbox.new"))
			h.must(command(h))
			h.equal(h.addresses(), "new")
			h.equal(len(h.backend.Calls("Create")), 1)
		})
	}
}

func TestASandboxThatIsStillToMoveGetsItsSecretsAgain(t *testing.T) {
	h := applied(t, movable("old", "", ""), "src/a", "a")
	h.write("sbx.hcl", movable("new", "", "")+moved("sandbox.old", "sandbox.new"))
	h.backend.Crash(h.box("old").Record.ID)
	h.must(h.box("old").Resume(t.Context()))
	h.equal(h.sh("old", "echo $TOKEN"), "one\n")
}

func TestAMoveThatWouldLoseASandboxIsPointedOut(t *testing.T) {
	h := applied(t, "sandbox \"a\" {}\nsandbox \"b\" {}\n")
	h.write("sbx.hcl", "sandbox \"b\" {}\n"+moved("sandbox.a", "sandbox.b"))
	h.fails(h.apply(t.Context()), diag.CodeConflict, "Two sandboxes would be sandbox.b")
	h.equal(h.addresses(), "a b")

	h.write("sbx.hcl", "sandbox \"b\" {}\nsandbox \"c\" {}\n"+moved("sandbox.a", "sandbox.cc"))
	h.equal(strings.Contains(h.plan(provision.Options{}).Warnings.Error(), "leads nowhere"), true)
}

func TestAPlanSuggestsTheMovedBlockThatWorks(t *testing.T) {
	for _, c := range []struct {
		before, after string
		blocks        int
	}{
		{`sandbox "a" {}`, `sandbox "b" {}`, 1},
		{`sandbox "a" { count = 3 }`, `sandbox "b" { count = 3 }`, 1},
		{`sandbox "a" {}`, `sandbox "a" { count = 1 }`, 1},
		{`sandbox "a" { count = 2 }`, `sandbox "a" { for_each = toset(["x", "$${y}"]) }`, 2},
		{`sandbox "box" {}`, calling("team", ""), 1},
		{calling("old", ""), calling("new", ""), 1},
		{`sandbox "a" {}`, `sandbox "b" { env = { OTHER = 1 } }`, 0},
	} {
		t.Run(c.after, func(t *testing.T) {
			h := applied(t, c.before, "team/sbx.hcl", "backend \"localproc\" {}\nsandbox \"box\" {}")
			h.write("sbx.hcl", c.after)
			_, blocks, _ := strings.Cut(h.plan(provision.Options{}).Warnings.Error(), "add:")
			h.equal(strings.Count(blocks, "moved {"), c.blocks)
			h.write("moved.sbx.hcl", blocks)
			h.equal(len(h.plan(provision.Options{}).Changes) == 0, c.blocks > 0)
		})
	}
}

func TestAServicesCacheFollowsItsSandbox(t *testing.T) {
	serving := func(name string) string {
		return fmt.Sprintf("sandbox %q {\n%s}\n", name, counted("api", "on_demand = true\ncache \"data\" { path = \"data\" }"))
	}
	h := applied(t, serving("a"))
	ctx := t.Context()
	h.sh("a", "echo rows >data/table")
	dataOf := func(name, configuration string) string {
		h.write("sbx.hcl", configuration)
		h.must(h.apply(ctx))
		h.equal(h.plan(provision.Options{}).Empty(), true)
		return h.sh(name, "ls data/")
	}
	h.equal(dataOf("b", serving("b")+moved("sandbox.a", "sandbox.b")), "table\n")

	// Neither the record nor the block is needed for that.
	h.must(h.destroy(ctx))
	h.equal(dataOf("b", serving("b")), "table\n")
	h.must(h.destroy(ctx))
	h.equal(dataOf("c", serving("c")+moved("sandbox.b", "sandbox.c")), "table\n")

	// The first name is free for another server, whose data a later block cannot swap.
	h.equal(dataOf("a", serving("c")+serving("a")), "")
	h.equal(dataOf("c", serving("c")), "table\n")
	h.equal(dataOf("c", serving("c")+moved("sandbox.a", "sandbox.c")), "table\n")

	h.must(h.destroy(ctx))
	store, err := h.core.Store(ctx)
	h.must(err)
	projects, err := store.Projects(ctx)
	h.must(err)
	h.equal(len(projects), 0)
}
