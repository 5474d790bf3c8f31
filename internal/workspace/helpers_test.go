package workspace

import (
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

func scanned(t testing.TB, dir string) Manifest {
	t.Helper()
	m, err := Scan(t.Context(), dir, ScanOptions{})
	fixture.Must(t, err)
	return m
}

func files(m Manifest) []string { return Diff(Manifest{}, m).Added }

func synced(t testing.TB, b Baseline, rt sdk.Runtime, dir string, from, to Manifest) Manifest {
	t.Helper()
	held, err := b.Sync(t.Context(), rt, dir, from, to, SyncOptions{})
	fixture.Must(t, err)
	return held
}

func stored(t testing.TB, m Manifest) (loaded Manifest) {
	data := m.Encode()
	fixture.Must(t, loaded.UnmarshalBinary(data))
	return loaded
}
