package changes

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[V any](t testing.TB, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func scanned(t testing.TB, dir string) workspace.Manifest {
	t.Helper()
	m, err := workspace.Scan(t.Context(), dir, workspace.ScanOptions{})
	must(t, err)
	return m
}

func files(m workspace.Manifest) []string { return workspace.Diff(workspace.Manifest{}, m).Added }

func synced(t testing.TB, b workspace.Baseline, rt sdk.Runtime, dir string, from, to workspace.Manifest) workspace.Manifest {
	t.Helper()
	held, err := b.Sync(t.Context(), rt, dir, from, to, workspace.SyncOptions{})
	must(t, err)
	return held
}

func stored(t testing.TB, m workspace.Manifest) (loaded workspace.Manifest) {
	data := m.Encode()
	must(t, loaded.UnmarshalBinary(data))
	return loaded
}
