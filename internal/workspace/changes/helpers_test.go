package changes

import (
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

func scanned(t testing.TB, dir string) workspace.Manifest {
	t.Helper()
	m, err := workspace.Scan(t.Context(), dir, workspace.ScanOptions{})
	fixture.Must(t, err)
	return m
}

func files(m workspace.Manifest) []string { return workspace.Diff(workspace.Manifest{}, m).Added }

func synced(t testing.TB, b workspace.Baseline, rt sdk.Runtime, dir string, from, to workspace.Manifest) workspace.Manifest {
	t.Helper()
	held, err := b.Sync(t.Context(), rt, dir, from, to, workspace.SyncOptions{})
	fixture.Must(t, err)
	return held
}

func stored(t testing.TB, m workspace.Manifest) (loaded workspace.Manifest) {
	data := m.Encode()
	fixture.Must(t, loaded.UnmarshalBinary(data))
	return loaded
}
