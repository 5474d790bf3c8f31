package localproc_test

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s sandbox) snapshot() sdk.Snapshot {
	t := s.m.t
	t.Helper()
	made := must(s.m.Snapshot(t.Context(), sdk.SnapshotRequest{Ref: s.ref, ID: newRef().ID}))(t)
	t.Cleanup(func() {
		check(t, s.m.RemoveSnapshot(context.Background(), sdk.RemoveSnapshotRequest{ID: made.ID, Owner: s.ref.Owner}))
	})
	return made
}

func (m *machine) copyOf(snapshot sdk.Snapshot, policy sdk.Policy) sandbox {
	m.t.Helper()
	ref := newRef()
	made := must(m.Create(m.t.Context(), sdk.CreateRequest{Ref: ref, Spec: m.spec(policy, paths{}), Snapshot: snapshot.ID}))(m.t)
	m.t.Cleanup(func() { check(m.t, m.Destroy(context.Background(), sdk.DestroyRequest{Ref: ref})) })
	return sandbox{Sandbox: made, ref: ref, m: m}
}

func TestSnapshotKeepsWhatItsOwnerCannotRead(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	original := m.create(unconfined, paths{})
	original.succeeds("mkdir -p closed/inner; echo kept >closed/inner/file; chmod 200 closed/inner/file; chmod 0 closed/inner closed")
	saved := original.snapshot()
	for _, s := range []sandbox{m.copyOf(saved, unconfined), m.copyOf(saved, unconfined), original} {
		const script = `for f in closed closed/inner closed/inner/file; do ls -ld $f | cut -c1-10; chmod 700 $f; done; cat $f`
		if got, want := s.succeeds(script), "d---------\nd---------\n--w-------\nkept"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSnapshotsAreHidden(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	control := writeFile(t, m.dir+"/control", "seen", 0o644)
	s := m.create(closed, paths{Read: []string{m.dir}})
	s.succeeds("echo saved >file")
	file := filepath.Join(s.snapshot().BackendID, "file")
	if got := string(must(os.ReadFile(file))(t)); got != "saved\n" {
		t.Fatalf("%s holds %q", file, got)
	}
	s.succeeds("cat " + control)
	s.fails("cat "+file, file)
}

func TestSnapshotCrossesConfinement(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	original := m.create(unconfined, paths{})
	original.succeeds("mkdir dir; echo one >dir/file; chmod 600 dir/file")
	confined := m.copyOf(original.snapshot(), closed)
	confined.succeeds("echo two >>dir/file && touch dir/new ~/new")
	if got := m.copyOf(confined.snapshot(), unconfined).succeeds(`find dir -type f ! -user "$(id -u)"; cat dir/file`); got != "one\ntwo" {
		t.Errorf("got %q", got)
	}
}

func TestInterruptedSnapshot(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	s := m.create(unconfined, paths{})
	s.succeeds("touch old")
	saved := s.snapshot()
	check(t, os.Remove(saved.BackendID+".d/spec.json"))
	if listed := must(m.Snapshots(t.Context(), sdk.ListRequest{Owner: s.ref.Owner}))(t); len(listed) != 1 || !listed[0].Partial {
		t.Errorf("listed %+v", listed)
	}
	_, err := m.Create(t.Context(), sdk.CreateRequest{Ref: newRef(), Spec: m.spec(unconfined, paths{}), Snapshot: saved.ID})
	wantError(t, err, sdk.CodeNotFound, "no complete snapshot")

	s.succeeds("mv old new")
	again := must(m.Snapshot(t.Context(), sdk.SnapshotRequest{Ref: s.ref, ID: saved.ID}))(t)
	if got := m.copyOf(again, unconfined).succeeds("ls"); got != "new" {
		t.Errorf("the copy has %q", got)
	}
}

func TestSnapshotPathsAreReviewed(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	policies := []sdk.Policy{unconfined}
	if runtime.GOOS == "linux" {
		policies = append(policies, closed)
	}
	for _, policy := range policies {
		original := m.create(policy, paths{})
		moved := m.copyOf(original.snapshot(), policy).WorkspacePath != original.WorkspacePath
		if said := must(m.Review(t.Context(), sdk.ReviewRequest{Spec: m.spec(policy, paths{})}))(t).OwnPaths; said != moved {
			t.Errorf("under %s, OwnPaths is %v", policy.Level, said)
		}
	}
}
