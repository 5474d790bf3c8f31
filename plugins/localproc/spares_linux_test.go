package localproc_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (m *machine) shortLived(snapshot string) sandbox {
	if support := must(m.Probe(m.t.Context()))(m.t).Support(sdk.CapSnapshotBase); !support.Available {
		rig.Skip(m.t, "spares", support.Detail)
	}
	return m.createBy(sdk.CreateRequest{Spec: m.spec(closed, paths{}), Snapshot: snapshot, ShortLived: true})
}

func TestSparesAreBoundedAndOutliveNoRestart(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	destroy := func(s sandbox) { check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: s.ref})) }
	seed := m.shortLived("")
	seed.succeeds("echo one >file")
	base := must(m.Snapshot(t.Context(), sdk.SnapshotRequest{Ref: seed.ref, ID: "base", Base: true}))(t)
	spares := func() []string { return must(filepath.Glob(base.BackendID + ".d/spares/*/*"))(t) }

	var copies []sandbox
	for range 5 {
		copies = append(copies, m.shortLived("base"))
	}
	identity := copies[0].succeeds("stat -c '%i %z' file")
	for _, s := range copies {
		destroy(s)
	}
	if len(spares()) != 4 {
		t.Fatalf("the spares are %q, want 4", spares())
	}
	again := m.shortLived("base")
	if got := again.succeeds("stat -c '%i %z' file"); got != identity {
		t.Errorf("the file is %s, and so not the spare's, %s", got, identity)
	}

	// After a restart, files that were never flushed may be empty.
	boot := filepath.Dir(spares()[0])
	check(t, os.Rename(boot, boot+"-earlier"))
	if got := m.shortLived("base").succeeds("stat -c '%i %z' file"); len(spares()) != 3 {
		t.Errorf("the sandbox with %s took a spare of an earlier boot", got)
	}
	if destroy(again); len(spares()) != 1 {
		t.Errorf("the spares are %q, want only this boot's", spares())
	}
	check(t, os.Remove(base.BackendID+".d/boot"))
	check(t, os.Symlink("earlier", base.BackendID+".d/boot"))
	_, err := m.Create(t.Context(), sdk.CreateRequest{Ref: newRef(), Spec: m.spec(closed, paths{}), Snapshot: "base"})
	wantError(t, err, sdk.CodeNotFound, "no complete snapshot")
}

// An editor may have had a restored sandbox's folder open, and write to it later.
func TestSpareOfALastingSandboxIsCheckedAgain(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	must(m.Snapshot(t.Context(), sdk.SnapshotRequest{Ref: m.shortLived("").ref, ID: "kept", Durable: true}))(t)
	restored := m.createBy(sdk.CreateRequest{Spec: m.spec(closed, paths{}), Snapshot: "kept"})
	editor := must(os.OpenRoot(restored.HostPath))(t)
	defer editor.Close()
	check(t, m.Destroy(t.Context(), sdk.DestroyRequest{Ref: restored.ref}))
	check(t, editor.WriteFile("late", nil, 0o644)) // so the folder is a spare
	m.shortLived("kept").succeeds("test ! -e late")
}

func TestSandboxThatIsRevertedCannotExchangeBlocks(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.shortLived("")
	client := m.client()
	for shortLived, reason := range map[bool]string{false: "bad file descriptor", true: "operation not supported"} {
		s := m.createBy(sdk.CreateRequest{Spec: m.spec(closed, paths{Read: []string{client}}), ShortLived: shortLived})
		s.fails(attempt(client, "move-extents", -1), reason)
	}
}
