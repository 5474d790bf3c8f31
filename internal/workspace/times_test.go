package workspace

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

// clocked is a sandbox whose clock ticks once for every three files written in /tmp.
type clocked struct {
	*fixture.FolderRuntime
	start  time.Time
	tick   time.Duration
	writes int
	left   bool // a file is left in /tmp
}

func (c *clocked) now() time.Time { return c.start.Add(c.tick * time.Duration(c.writes/3)) }

func (c *clocked) WriteFile(context.Context, sdk.WriteRequest) error {
	c.writes, c.left = c.writes+1, true
	return nil
}

func (c *clocked) Stat(context.Context, sdk.StatRequest) (sdk.FileInfo, error) {
	return sdk.FileInfo{ModTime: c.now()}, nil
}

func (c *clocked) Remove(_ context.Context, req sdk.RemoveRequest) error {
	c.left = !strings.HasPrefix(req.Paths[0], "/tmp/")
	return nil
}

func TestRenewedFilesAreDatedByTheSandbox(t *testing.T) {
	for _, rt := range []*clocked{
		{start: time.Date(2011, 1, 1, 0, 0, 0, 5, time.UTC), tick: 4 * time.Millisecond},
		{start: time.Date(2037, 1, 1, 0, 0, 0, 5, time.UTC), tick: 4 * time.Millisecond},
		{start: time.Date(2037, 1, 1, 0, 0, 0, 0, time.UTC), tick: time.Second},
	} {
		rt.FolderRuntime = fixture.NewRuntime(t)
		dir := fixture.Tree{"same": "1", "reverted": "2", "mode": "1"}.Into(t, t.TempDir())
		first := synced(t, Baseline{}, rt, dir, Manifest{}, scanned(t, dir))
		fixture.Tree{"reverted": "1", "added": "1"}.Into(t, dir)
		fixture.Must(t, os.Chmod(dir+"/mode", 0o755))
		setTime(t, dir+"/reverted", 1e9)
		setTime(t, dir+"/added", 2e9)
		_, err := Baseline{}.Sync(t.Context(), rt, dir, first, scanned(t, dir), SyncOptions{Touch: true})
		fixture.Must(t, err)

		timeOf := func(name string) time.Time {
			info, err := os.Stat(filepath.Join(rt.Root.Name(), name))
			fixture.Must(t, err)
			return info.ModTime()
		}
		fixture.Same(t, timeOf("same").UnixNano(), first.Find("same").ModTime)
		for _, name := range []string{"reverted", "added", "mode"} {
			at := timeOf(name)
			if rt.tick == time.Second {
				at = at.Truncate(time.Second) // as its file system would
			}
			if !at.After(rt.start) || at.After(rt.now()) {
				t.Errorf("%s dates from %v, and the sandbox's clock went from %v to %v", name, at, rt.start, rt.now())
			}
		}
		fixture.Same(t, timeOf("reverted").Before(timeOf("added")), rt.tick < time.Second)
		fixture.Same(t, rt.left, false)
	}
}
