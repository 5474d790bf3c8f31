package local_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/local"
)

// The conformance suite tests the rest, through the plugin that `sbx plugin new` writes.

func TestMain(m *testing.M) {
	guest.RunIfRequested()
	m.Run()
}

var ref = sdk.Ref{ID: "box", Owner: "me"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func claim(t *testing.T) (local.Root, local.Folder) {
	t.Helper()
	root := local.Root(t.TempDir())
	folder, err := root.Claim(t.Context(), ref)
	must(t, err)
	t.Cleanup(func() { must(t, root.Remove(context.WithoutCancel(t.Context()), ref)) })
	return root, folder
}

func run(t *testing.T, folder local.Folder, line string) (string, error) {
	t.Helper()
	runtime, err := folder.Dial()
	must(t, err)
	defer runtime.Close()
	var output strings.Builder
	_, err = runtime.Exec(t.Context(), sdk.ExecRequest{Line: line, Stdout: &output})
	return strings.TrimSpace(output.String()), err
}

func TestCommandsInheritFromTheWrapper(t *testing.T) {
	_, folder := claim(t)
	must(t, folder.Start(t.Context(), guest.Config{}, "sh", "-c", `ulimit -f 4321 && exec "$@"`, "wrapper"))
	if got, err := run(t, folder, "ulimit -f"); got != "4321" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestFailedStartSaysWhyAndCanBeRepeated(t *testing.T) {
	_, folder := claim(t)
	if err := folder.Start(t.Context(), guest.Config{}, "sh", "-c", "exit 7"); err == nil || !strings.Contains(err.Error(), "exit status 7") {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := folder.Start(ctx, guest.Config{}, "sh", "-c", "exec sleep 100"); sdk.CodeOf(err) != sdk.CodeUnavailable {
		t.Errorf("with a wrapper that hangs, got %v", err)
	}
	must(t, folder.Start(t.Context(), guest.Config{}))
}

func TestKilledGuestIsStoppedAndStartsAgain(t *testing.T) {
	_, folder := claim(t)
	must(t, folder.Start(t.Context(), guest.Config{}))
	if _, err := run(t, folder, "echo kept >file; kill -KILL $PPID"); sdk.CodeOf(err) != sdk.CodeDied {
		t.Fatalf("got %v", err)
	}
	must(t, folder.Stop(t.Context()))
	if running, err := folder.Running(); running || err != nil {
		t.Errorf("got %v and %v", running, err)
	}
	must(t, folder.Start(t.Context(), guest.Config{}))
	if got, err := run(t, folder, "cat file"); got != "kept" || err != nil {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestStrangersFilesAreLeftAlone(t *testing.T) {
	root, _ := claim(t)
	theirs := sdk.Ref{ID: "photos", Owner: ref.Owner}
	file := filepath.Join(string(root), theirs.ID, "owner")
	must(t, os.Mkdir(filepath.Dir(file), 0o700))
	must(t, os.WriteFile(file, []byte(ref.Owner), 0o600))
	must(t, os.WriteFile(filepath.Join(string(root), "notes"), nil, 0o600))

	if _, err := root.Claim(t.Context(), theirs); sdk.CodeOf(err) != sdk.CodeDenied {
		t.Errorf("Claim gave %v", err)
	}
	if folders, err := root.List(ref.Owner); len(folders) != 1 || err != nil {
		t.Errorf("List gave %v and %v", folders, err)
	}
	must(t, root.Remove(t.Context(), theirs))
	_, err := os.Stat(file)
	must(t, err)
}

func TestRemovedFolderDoesNotStart(t *testing.T) {
	root, folder := claim(t)
	must(t, root.Remove(t.Context(), ref))
	if err := folder.Start(t.Context(), guest.Config{}); sdk.CodeOf(err) != sdk.CodeNotFound {
		t.Errorf("got %v", err)
	}
}
