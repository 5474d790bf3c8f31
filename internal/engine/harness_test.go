package engine_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// harness is a project folder, a home and a backend. Tests call the engine only through it.
type harness struct {
	t         *testing.T
	dir, home string
	backend   *enginetest.Backend
	core      *engine.Engine // shared by the commands until restart, since opening state is slow
}

// newHarness starts from a copy of another home, unless that is "".
func newHarness(t *testing.T, home string) *harness {
	h := &harness{t: t, dir: t.TempDir(), home: t.TempDir(), backend: enginetest.New(t)}
	if home != "" {
		h.must(os.CopyFS(h.home, os.DirFS(home)))
	}
	t.Cleanup(h.restart)
	return h
}

// emptyHome has a state with no records. Copying it is much faster than making one.
func emptyHome(t *testing.T) string {
	h := newHarness(t, "")
	h.must(h.destroy(t.Context()))
	h.restart()
	return h.home
}

// restart gives the next command a new engine, as a new sbx process has.
func (h *harness) restart() {
	if core := h.core; core != nil {
		h.core = nil
		h.must(core.Close())
	}
}

func (h *harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

// write puts a file in the project's folder.
func (h *harness) write(name, content string) {
	h.t.Helper()
	path := filepath.Join(h.dir, name)
	h.must(os.MkdirAll(filepath.Dir(path), 0o755))
	h.must(os.WriteFile(path, []byte(content), 0o644))
}

func (h *harness) command(ctx context.Context, run func(*engine.Project) error) error {
	if h.core == nil {
		h.core = engine.New(engine.Options{Home: h.home, Plugins: enginetest.Plugins{model.DefaultBackend: h.backend}})
	}
	project, err := h.core.Project(ctx, engine.ProjectOptions{Dir: h.dir})
	if err != nil {
		return err
	}
	return run(project)
}

func (h *harness) planAndApply(ctx context.Context, options engine.PlanOptions) error {
	return h.command(ctx, func(project *engine.Project) error {
		unlock, err := project.Lock(ctx, "apply")
		if err != nil {
			return err
		}
		defer unlock()
		planned, err := project.Plan(ctx, options)
		if err == nil {
			_, err = project.Apply(ctx, planned, engine.ApplyOptions{})
		}
		return err
	})
}

func (h *harness) apply(ctx context.Context) error { return h.planAndApply(ctx, engine.PlanOptions{}) }

func (h *harness) destroy(ctx context.Context) error {
	return h.planAndApply(ctx, engine.PlanOptions{Destroy: true})
}

func (h *harness) saveSnapshot(ctx context.Context, sandbox, name string) error {
	return h.command(ctx, func(project *engine.Project) error {
		_, err := project.SaveSnapshot(ctx, sandbox, name)
		return err
	})
}

func (h *harness) restore(ctx context.Context, sandbox, snapshot string) error {
	return h.command(ctx, func(project *engine.Project) error {
		_, err := project.Restore(ctx, sandbox, snapshot, false)
		return err
	})
}

// outcome is what state holds, and what a plan would still change.
type outcome struct {
	changes   []plan.Change
	records   []model.Record
	snapshots []model.Snapshot
	savedWork []string // for each entry, a folder with its files
}

func (h *harness) outcome(destroy bool) (o outcome) {
	h.t.Helper()
	ctx := h.t.Context()
	h.must(h.command(ctx, func(project *engine.Project) error {
		planned, err := project.Plan(ctx, engine.PlanOptions{Destroy: destroy})
		h.must(err)
		o.changes = planned.Changes
		o.records, err = project.Records(ctx)
		h.must(err)
		o.snapshots, err = project.Snapshots(ctx, "")
		h.must(err)
		saved, _, err := project.SavedWork(true)
		for _, entry := range saved {
			dir := h.t.TempDir()
			_, err := project.PullSaved(ctx, entry.ID, dir, engine.PullOptions{})
			h.must(err)
			o.savedWork = append(o.savedWork, dir)
		}
		return err
	}))
	return o
}
