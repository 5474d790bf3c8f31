package workspace

import (
	"testing"

	"github.com/google/go-cmp/cmp"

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

func scanned(t testing.TB, dir string) Manifest {
	t.Helper()
	m, err := Scan(t.Context(), dir, ScanOptions{})
	must(t, err)
	return m
}

func files(m Manifest) []string { return Diff(Manifest{}, m).Added }

func synced(t testing.TB, b Baseline, rt sdk.Runtime, dir string, from, to Manifest) Manifest {
	t.Helper()
	held, err := b.Sync(t.Context(), rt, dir, from, to, SyncOptions{})
	must(t, err)
	return held
}

func stored(t testing.TB, m Manifest) (loaded Manifest) {
	data := m.Encode()
	must(t, loaded.UnmarshalBinary(data))
	return loaded
}
