package state

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/rig"
)

func digest(t *testing.T, store *Store, value string) string {
	t.Helper()
	digest, err := store.Digest("TOKEN", value)
	must(t, err)
	return digest
}

func TestSQLiteAloneCannotTestAGuess(t *testing.T) {
	at, stolen := place{home: t.TempDir()}, place{home: t.TempDir()}
	store, err := Open(t.Context(), at.home, "")
	must(t, err)
	want := digest(t, store, "a")
	must(t, store.Close())
	database, err := os.ReadFile(store.Location())
	must(t, err)
	must(t, os.WriteFile(filepath.Join(stolen.home, "state.db"), database, 0o600))
	if digest(t, open(t, at), "a") != want {
		t.Error("its own home gives another digest")
	}
	if digest(t, open(t, stolen), "a") == want {
		t.Error("a copy of the database gives the same digest")
	}
}

func TestSharedDigestsAreSlowOnceAndTheSameOnEveryMachine(t *testing.T) {
	here := place{home: t.TempDir(), url: rig.Postgres(t)}
	store, there := open(t, here), open(t, place{home: filepath.Join(t.TempDir(), "new"), url: here.url})
	began := time.Now()
	want := digest(t, store, "a")
	if took := time.Since(began); took < 50*time.Millisecond {
		t.Errorf("a guess took %v", took)
	}
	if digest(t, there, "a") != want || digest(t, there, "rotated") == want {
		t.Error("another machine cannot tell whether the secret was rotated")
	}

	for range cap(slowSlots) { // from here a slow digest would never end
		slowSlots <- struct{}{}
		defer func() { <-slowSlots }()
	}
	if digest(t, open(t, here), "a") != want {
		t.Error("the cached digest differs")
	}
}

func TestMigrationLeavesNoCheapDigest(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		ctx, old := t.Context(), open(t, at)
		cheap := func(value string) string { return keyed(old.digests.salt, "TOKEN="+value) }
		service := model.Service{Name: "web", Command: model.Command{Line: "serve"}}
		box, gone := record("box"), record("gone")
		box.Spec.Secrets, box.Spec.Services = map[string]string{"TOKEN": cheap("a")}, []model.Service{service}
		box.SetupSecrets = []string{cheap("b")}
		gone.Spec.Secrets, gone.Notes = map[string]string{"TOKEN": cheap("c")}, strings.Repeat(" ", 20_000)
		running := box.Spec.Revision(service)
		must(t, old.Put(ctx, box, nil))
		must(t, old.Put(ctx, gone, nil))
		must(t, old.Delete(ctx, gone.ID))
		must(t, old.PutSnapshot(ctx, model.Snapshot{ID: "saved", Of: box}, nil))
		_, err := old.db.Exec(`UPDATE sbx_meta SET version = 1`)
		must(t, err)
		cheapLeft := func() bool {
			var stored string
			if old.shared {
				must(t, old.db.QueryRow(`SELECT (SELECT max(record) FROM sbx_sandboxes) || (SELECT max(record) FROM sbx_snapshots)`).Scan(&stored))
			} else {
				stored = readAside(t, old.Location(), old.Location()+"-wal")
			}
			return slices.ContainsFunc([]string{cheap("a"), cheap("b"), cheap("c"), running}, func(d string) bool { return strings.Contains(stored, d) })
		}
		if !cheapLeft() {
			t.Fatal("the old digests cannot be seen")
		}

		var racers errgroup.Group
		for range 2 {
			racers.Go(func() error {
				store, err := Open(context.WithoutCancel(ctx), at.home, at.url)
				if err != nil {
					return err
				}
				return store.Close()
			})
		}
		must(t, racers.Wait())
		if cheapLeft() {
			t.Error("a cheap digest is left")
		}

		store := open(t, at)
		check := func() {
			t.Helper()
			records, err := store.Records(ctx, shop)
			must(t, err)
			snapshots, err := store.AllSnapshots(ctx)
			must(t, err)
			for _, got := range []model.Record{records[0], snapshots[0].Of} {
				if got.Spec.Secrets["TOKEN"] != digest(t, store, "a") || got.SetupSecrets[0] != digest(t, store, "b") {
					t.Errorf("its secrets look rotated: %+v", got)
				}
			}
			if current, err := store.IsCurrent(records[0], service, running); err != nil || !current {
				t.Errorf("its service would be restarted: %v", err)
			}
			records[0].Spec.Secrets["TOKEN"] = digest(t, store, "b")
			if current, err := store.IsCurrent(records[0], service, running); err != nil || current {
				t.Errorf("its service would outlast a rotation: %v", err)
			}
		}
		check()
		must(t, old.Put(ctx, box, nil)) // as by an older sbx that is still running
		check()
	})
}

// readAside reads in another process, since closing a file drops SQLite's locks on it.
func readAside(t *testing.T, paths ...string) string {
	t.Helper()
	content, err := exec.Command("cat", paths...).Output()
	must(t, err)
	return string(content)
}
