package state

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/rig"
)

var shop = model.Instance{Project: "/shop", Key: "default"}

func TestMain(m *testing.M) {
	if home := os.Getenv("HOLD_LOCK_IN"); home != "" {
		store, err := Open(context.Background(), home, os.Getenv("HOLD_LOCK_AT"))
		if err == nil {
			_, err = store.Lock(context.Background(), LockRequest{Name: InstanceLock(shop), Operation: "apply"})
		}
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// place is where a state is, which need not exist yet.
type place struct{ home, url string }

// onBoth runs a test on a new state in each database.
func onBoth(t *testing.T, test func(*testing.T, place)) {
	t.Run("sqlite", func(t *testing.T) { test(t, place{home: filepath.Join(t.TempDir(), "odd ?#% name")}) })
	t.Run("postgres", func(t *testing.T) { test(t, place{home: t.TempDir(), url: rig.Postgres(t)}) })
}

func open(t *testing.T, at place) *Store {
	t.Helper()
	store, err := Open(t.Context(), at.home, at.url)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func record(id string) model.Record {
	return model.Record{ID: id, Instance: shop, Address: model.Address{Block: id}, Phase: model.PhaseReady, CreatedAt: time.UnixMilli(4102444800123).UTC()}
}

func wantRecords(t *testing.T, store *Store, in model.Instance, want ...model.Record) {
	t.Helper()
	got, err := store.Records(t.Context(), in)
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("records of %v (-want +got):\n%s", in, diff)
	}
}

func TestRecords(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		ctx, store := t.Context(), open(t, at)
		wantRecords(t, store, shop)

		web, other := record("web"), record("other")
		web.BackendID, other.Key = "c0ffee", "pr-1"
		must(t, store.Put(ctx, web, nil))
		must(t, store.Put(ctx, web, nil))
		must(t, store.Put(ctx, other, nil))
		wantRecords(t, store, shop, web)

		web.BackendID = "" // a write replaces the whole record
		must(t, store.Put(ctx, web, nil))
		wantRecords(t, store, shop, web)

		must(t, store.Delete(ctx, "web"))
		must(t, store.Delete(ctx, "web"))
		wantRecords(t, store, shop)
		wantRecords(t, store, other.Instance, other)
	})
}

func TestManifestLastsAsLongAsARecordUsesIt(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		ctx, store := t.Context(), open(t, at)
		manifest := []byte("files\x00")
		a, b := record("a"), record("b")
		a.Manifest, b.Manifest = ManifestKey(manifest), ManifestKey(manifest)
		must(t, store.Put(ctx, a, manifest))
		must(t, store.Put(ctx, b, manifest))
		must(t, store.Put(ctx, b, nil))
		for _, step := range []struct{ delete, left string }{{"a", string(manifest)}, {"b", ""}} {
			must(t, store.Delete(ctx, step.delete))
			got, err := store.Manifest(ctx, a.Manifest)
			if must(t, err); string(got) != step.left {
				t.Errorf("after deleting %s the manifest is %q, want %q", step.delete, got, step.left)
			}
		}
	})
}

func TestOutputsAreReplacedWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		store := open(t, at)
		for _, want := range []map[string]model.Output{{"a": {Value: json.RawMessage("1")}}, {"b": {Sensitive: true}}, {}} {
			must(t, store.PutOutputs(t.Context(), shop, want))
			got, err := store.Outputs(t.Context(), shop)
			if must(t, err); !cmp.Equal(want, got) {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	})
}

func TestFirstUseUnderARace(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		owners := make([]string, 8)
		var opening sync.WaitGroup
		for i := range owners {
			opening.Go(func() {
				store, err := Open(t.Context(), at.home, at.url)
				if err != nil {
					t.Error(err)
					return
				}
				defer store.Close()
				owners[i] = store.Owner()
				if err := store.Put(t.Context(), record(fmt.Sprint("r", i)), nil); err != nil {
					t.Error(err)
				}
			})
		}
		opening.Wait()
		store := open(t, at)
		for _, owner := range owners {
			if owner != store.Owner() {
				t.Errorf("owners differ: %q and %q", owner, store.Owner())
			}
		}
		if all, err := store.All(t.Context()); err != nil || len(all) != len(owners) {
			t.Errorf("%d records, %v; want %d", len(all), err, len(owners))
		}
	})
}

func TestDamagedStateIsNeverEmpty(t *testing.T) {
	for _, content := range []string{"", strings.Repeat("not a database\n", 100)} {
		home := t.TempDir()
		must(t, os.WriteFile(filepath.Join(home, "state.db"), []byte(content), 0o600))
		if _, err := Open(t.Context(), home, ""); err == nil || !strings.Contains(err.Error(), "State cannot be read") {
			t.Errorf("with %d bytes of state: %v", len(content), err)
		}
	}
}

func TestUserWithoutRightsIsToldWhatIsNeeded(t *testing.T) {
	fresh, made := rig.Postgres(t), rig.Postgres(t)
	// One of PostgreSQL's own roles, which may do nothing to tables.
	const asNobody = "&role=pg_monitor"
	open(t, place{url: made})
	for url, advice := range map[string]string{fresh + "&search_path=pg_catalog": "create tables", made: "read and write the tables"} {
		if _, err := Open(t.Context(), "", url+asNobody); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v; want advice to %s", err, advice)
		}
	}
}

func TestNewerStateIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		_, err := open(t, at).db.Exec(`UPDATE sbx_meta SET version = version + 1`)
		must(t, err)
		if _, err := Open(t.Context(), at.home, at.url); err == nil || !strings.Contains(err.Error(), "Upgrade sbx") {
			t.Errorf("got %v", err)
		}
	})
}

func TestLockNamesItsHolderAndDiesWithIt(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		store := open(t, at)
		holder := exec.Command(os.Args[0])
		holder.Env = append(os.Environ(), "HOLD_LOCK_IN="+at.home, "HOLD_LOCK_AT="+at.url)
		_, err := holder.StdinPipe()
		must(t, err)
		stdout, err := holder.StdoutPipe()
		must(t, err)
		must(t, holder.Start())
		t.Cleanup(func() { _, _ = holder.Process.Kill(), holder.Wait() })
		if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
			t.Fatalf("the holder said %q", line)
		}

		_, err = store.Lock(t.Context(), LockRequest{Name: InstanceLock(shop)})
		if want := fmt.Sprintf("sbx apply (pid %d", holder.Process.Pid); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to name %s", err, want)
		}
		unlockOther, err := store.Lock(t.Context(), LockRequest{Name: InstanceLock(model.Instance{Project: shop.Project, Key: "other"})})
		must(t, err)
		unlockOther()

		unlock, err := store.Lock(t.Context(), LockRequest{Name: InstanceLock(shop), Timeout: time.Minute, Waiting: func(string) { must(t, holder.Process.Kill()) }})
		must(t, err)
		unlock()
		if left, _ := os.ReadDir(filepath.Join(at.home, "locks")); len(left) > 0 {
			t.Errorf("lock files are left: %v", left)
		}
	})
}

func TestSQLiteStateIsPrivate(t *testing.T) {
	home := filepath.Join(t.TempDir(), "home")
	for path, want := range map[string]os.FileMode{open(t, place{home: home}).Location(): 0o600, home: 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v; want mode %v", path, info, err, want)
		}
	}
}

func TestSharedLockIsFreeOnceItsLastHolderLeaves(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		ours, theirs := open(t, at), open(t, at)
		var held []func()
		for _, store := range []*Store{ours, ours, theirs} {
			unlock, err := store.Lock(t.Context(), LockRequest{Name: UseLock("a"), Shared: true})
			must(t, err)
			held = append(held, unlock)
		}
		for _, unlock := range held {
			_, err := ours.Lock(t.Context(), LockRequest{Name: UseLock("a")})
			if _, locked := errors.AsType[*LockedError](err); !locked {
				t.Fatalf("got %v while it was shared", err)
			}
			unlock()
		}
		unlock, err := ours.Lock(t.Context(), LockRequest{Name: UseLock("a")})
		must(t, err)
		unlock()
	})
}

func TestCancellationKeepsTheLock(t *testing.T) {
	onBoth(t, func(t *testing.T, at place) {
		store := open(t, at)
		ctx, cancel := context.WithCancel(t.Context())
		unlock, err := store.Lock(ctx, LockRequest{Name: InstanceLock(shop)})
		must(t, err)
		defer unlock()
		cancel()
		must(t, store.Put(ctx, record("web"), nil))
		if _, err := open(t, at).Lock(t.Context(), LockRequest{Name: InstanceLock(shop)}); err == nil {
			t.Error("somebody else got the lock")
		}
	})
}

func TestNothingIsWrittenOnceTheLockIsLost(t *testing.T) {
	server := rig.OwnPostgres(t)
	store := open(t, place{url: server.URL})
	unlock, err := store.Lock(t.Context(), LockRequest{Name: InstanceLock(shop)})
	must(t, err)
	must(t, store.Put(t.Context(), record("before"), nil))

	server.Restart()
	for range 3 {
		if store.CheckLocks(t.Context()) == nil || store.Put(t.Context(), record("after"), nil) == nil {
			t.Fatal("the store carried on without its lock")
		}
	}
	unlock()
	wantRecords(t, store, shop, record("before"))
}

func TestErrorsDoNotShowThePassword(t *testing.T) {
	for _, url := range []string{"postgres://me:hunter2@:bad/db", "postgres://me:hunter2@/db?host=" + t.TempDir(), "mysql://me:hunter2@example.com/db"} {
		if _, err := Open(t.Context(), t.TempDir(), url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}
