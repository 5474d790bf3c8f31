package workspace

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestSyncSendsOnlyChangesAndSparesTheSandboxsFiles(t *testing.T) {
	dir := fixture.Tree{"same": "1", "edited": "1", "gone/file": "1", "link": "->same"}.Into(t, t.TempDir())
	rt, first := fixture.NewRuntime(t), scanned(t, dir)
	synced(t, Baseline{}, rt, dir, Manifest{}, first)
	copied := scanned(t, rt.Root.Name())
	fixture.Same(t, copied.Digest(), first.Digest())
	fixture.Same(t, copied.Find("same").ModTime, first.Find("same").ModTime)
	synced(t, Baseline{}, rt, dir, first, scanned(t, dir))
	fixture.Same(t, rt.Calls, 1)

	fixture.Tree{"same": "theirs", "gone/made": "theirs"}.Into(t, rt.Root.Name())
	fixture.Must(t, os.RemoveAll(dir+"/gone"))
	second := scanned(t, fixture.Tree{"edited": "2", "new": "2"}.Into(t, dir))
	fixture.Same(t, Diff(first, second), Changes{Added: []string{"new"}, Changed: []string{"edited"}, Removed: []string{"gone/file"}})
	synced(t, Baseline{}, rt, dir, first, second)
	want := fixture.Tree{"same": "theirs", "edited": "2", "new": "2", "gone/made": "theirs", "link": "->same"}
	fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), scanned(t, want.Into(t, t.TempDir())).Digest())
}

func randomTree(t *testing.T, random *rand.Rand, dir string, depth int) {
	for _, name := range []string{"a", "a.b", "c"} {
		name = filepath.Join(dir, name)
		switch choice := random.IntN(6); {
		case choice == 0:
		case choice == 1:
			fixture.Must(t, os.Symlink([]string{"a", "c"}[random.IntN(2)], name))
		case choice == 2 || depth == 0:
			fixture.Must(t, os.WriteFile(name, fmt.Append(nil, random.IntN(2)), []fs.FileMode{0o644, 0o444}[random.IntN(2)]))
		default:
			fixture.Must(t, os.Mkdir(name, 0o755))
			randomTree(t, random, name, depth-1)
			fixture.Must(t, os.Chmod(name, []fs.FileMode{0o755, 0o555}[random.IntN(2)]))
		}
	}
}

func TestSyncConvergesAfterAnyInterruptions(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	random := rand.New(rand.NewPCG(3, 4))
	var hosts []string
	for range 12 {
		hosts = append(hosts, fixture.TempDir(t))
		randomTree(t, random, hosts[len(hosts)-1], 2)
	}
	rt, recorded, cuts := fixture.NewRuntime(t), Manifest{}, 0
	for range 400 {
		dir := hosts[random.IntN(len(hosts))]
		to := scanned(t, dir)
		interrupted := stored(t, Interrupted(recorded, to))
		rt.Budget = []int64{fixture.Unlimited, random.Int64N(8), random.Int64N(50)}[random.IntN(3)]
		cuttable := rt.Budget != fixture.Unlimited
		_, err := Baseline{}.Sync(t.Context(), rt, dir, recorded, to, SyncOptions{})
		if err != nil && cuttable {
			recorded, cuts = interrupted, cuts+1
			continue
		}
		fixture.Must(t, err)
		recorded = stored(t, to)
		fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), to.Digest())
	}
	if cuts == 0 {
		t.Error("no sync was interrupted")
	}
}

func TestSyncOfAFileThatChangedSinceTheScan(t *testing.T) {
	for name, after := range map[string]fixture.Tree{
		"edited": {"d/f": "two"}, "grown": {"d/f": "three"}, "shrunk": {"d/f": ""},
		"removed": {}, "now a folder": {"d/f/": ""}, "parent now a file": {"d": ""},
		"now a link": {"d/f": "->g", "d/g": "one"}, "parent now a link": {"d": "->e", "e/f": "one"},
	} {
		for _, before := range []fixture.Tree{{}, {"d/f": "old"}, {"d/f/g": "old"}} {
			t.Run(fmt.Sprint(name, before), func(t *testing.T) {
				old, rt := before.Into(t, t.TempDir()), fixture.NewRuntime(t)
				from := synced(t, Baseline{}, rt, old, Manifest{}, scanned(t, old))
				dir := fixture.Tree{"d/f": "one"}.Into(t, t.TempDir())
				to := scanned(t, dir)
				fixture.Must(t, os.RemoveAll(dir+"/d"))
				after.Into(t, dir)

				_, err := Baseline{}.Sync(t.Context(), fixture.NewRuntime(t), dir, Manifest{}, to, SyncOptions{Exact: true})
				if err == nil || !strings.Contains(err.Error(), "d/f has changed since the plan was saved") {
					t.Errorf("an exact sync gave %v", err)
				}
				held := stored(t, synced(t, Baseline{}, rt, dir, from, to))
				fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), held.Digest())
				if now := scanned(t, dir).Find("d/f"); IsFile(now) {
					fixture.Same(t, held.Find("d/f").Digest, now.Digest)
				}
				synced(t, Baseline{}, rt, dir, held, scanned(t, dir))
				fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), scanned(t, dir).Digest())
			})
		}
	}
}

func TestSyncFailsIfTheSourceIsGone(t *testing.T) {
	dir := fixture.Tree{"f": "one"}.Into(t, t.TempDir())
	_, err := Baseline{}.Sync(t.Context(), fixture.NewRuntime(t), dir+"/moved", Manifest{}, scanned(t, dir), SyncOptions{})
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

// meddler calls a function once an upload is under way.
type meddler struct {
	*fixture.FolderRuntime
	meddle func()
}

func (m meddler) Upload(ctx context.Context, req sdk.UploadRequest) error {
	var start bytes.Buffer
	if _, err := io.CopyN(&start, req.Archive, 4096); err != nil {
		return err
	}
	m.meddle()
	req.Archive = io.MultiReader(&start, req.Archive)
	return m.FolderRuntime.Upload(ctx, req)
}

func TestSyncOfALargeFileThatChangesUnderWay(t *testing.T) {
	large := strings.Repeat("x", 2*MaxBaselineFile)
	for _, edited := range []string{"short", strings.Repeat("y", len(large)), strings.Repeat("y", len(large)+1)} {
		dir, rt := fixture.Tree{"f": large, "g": "after"}.Into(t, t.TempDir()), fixture.NewRuntime(t)
		held := synced(t, Baseline{Dir: t.TempDir()}, meddler{rt, func() { fixture.Tree{"f": edited}.Into(t, dir) }}, dir, Manifest{}, scanned(t, dir))
		fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), held.Digest())
		fixture.Same(t, held.Digest(), scanned(t, dir).Digest())
	}
}

func TestOverlays(t *testing.T) {
	dir := fixture.Tree{"f": "host", "d/g": "host", "l": "->d"}.Into(t, t.TempDir())
	source := filepath.Join(t.TempDir(), "source")
	fixture.Must(t, os.WriteFile(source, []byte("sourced"), 0o700))
	base := scanned(t, dir)
	m, err := base.With([]Overlay{{Path: "./f", Content: "inline text"}, {Path: "x/y/z", Source: source}, {Path: "d/h", Mode: 0o600}})
	fixture.Must(t, err)
	rt := fixture.NewRuntime(t)
	synced(t, Baseline{}, rt, dir, Manifest{}, m)
	fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), m.Digest())
	fixture.Same(t, Diff(base, m), Changes{Added: []string{"d/h", "x/y/z"}, Changed: []string{"f"}})
	for name, want := range map[string]fs.FileMode{"f": 0o644, "x/y/z": 0o700, "d/h": 0o600, "x": fs.ModeDir | 0o755} {
		_, mode, _ := m.Lookup(name)
		fixture.Same(t, mode, want)
	}
	if data := m.Encode(); bytes.Contains(data, []byte("inline text")) {
		t.Error("the stored manifest holds content")
	}
	for _, bad := range [][]Overlay{
		{{Path: "../f"}},
		{{Path: "/f"}},
		{{Path: ""}},
		{{Path: "d"}},
		{{Path: "f/x"}},
		{{Path: "l/x"}},
		{{Path: "n"}, {Path: "./n"}},
		{{Path: "n/x"}, {Path: "n"}},
		{{Path: "n", Source: dir}},
		{{Path: "n", Source: source, Content: "x"}},
	} {
		if _, err := base.With(bad); err == nil {
			t.Errorf("accepted %+v", bad)
		}
	}
}

// State keeps manifests for ever, so these bytes must always be readable.
const formatOne = "0103" + "00016403ed03000202" + "01022f6681a403" +
	"0700000000000000000000000000000000000000000000000000000000000000" + "060202" + "00016c02000164000303"

func TestStoredFormat(t *testing.T) {
	want := Manifest{[]Entry{
		{Path: "d", Kind: KindFolder, Mode: 0o755, ModTime: 1, ChangeTime: 1},
		{Path: "d/f", Kind: KindFile, Mode: 0o644, Size: 3, Digest: Digest{7}, ModTime: 2, ChangeTime: 2, Unsure: true},
		{Path: "l", Kind: KindLink, Target: "d"},
	}}
	data := want.Encode()
	fixture.Same(t, hex.EncodeToString(data), formatOne)
	fixture.Same(t, fmt.Sprint(stored(t, want)), fmt.Sprint(want))
	for size := 1; size < len(data); size++ {
		if new(Manifest).UnmarshalBinary(data[:size]) == nil {
			t.Errorf("accepted the first %d bytes", size)
		}
	}
	if err := new(Manifest).UnmarshalBinary([]byte{2, 0}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v for a newer format", err)
	}
}

func FuzzUnmarshalBinary(f *testing.F) {
	seed, err := hex.DecodeString(formatOne)
	fixture.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Manifest
		if m.UnmarshalBinary(data) == nil {
			fixture.Same(t, stored(t, m).Digest(), m.Digest())
		}
	})
}
