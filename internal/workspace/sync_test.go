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
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

// folderRuntime is a workspace in a folder, whose sync can be cut off.
type folderRuntime struct {
	sdk.Runtime
	root   *os.Root
	calls  int
	latest bytes.Buffer // the archive of the last upload
	budget int64        // 512-byte blocks and removals left before the cut
}

func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() {
		_ = filepath.WalkDir(dir, func(name string, d fs.DirEntry, _ error) error {
			if d.IsDir() {
				_ = os.Chmod(name, 0o700)
			}
			return nil
		})
	})
	return dir
}

const unlimited = 1 << 40

func newRuntime(t testing.TB) *folderRuntime {
	root, err := os.OpenRoot(tempDir(t))
	must(t, err)
	t.Cleanup(func() { must(t, root.Close()) })
	return &folderRuntime{root: root, budget: unlimited}
}

func (r *folderRuntime) Upload(_ context.Context, req sdk.UploadRequest) error {
	r.calls++
	r.latest.Reset()
	return archive.Unpack(io.TeeReader(io.LimitReader(req.Archive, r.budget*512), &r.latest), r.root)
}

func (r *folderRuntime) Stat(_ context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	info, err := r.root.Lstat(req.Path)
	if err != nil {
		return sdk.FileInfo{}, sdk.Errorf(sdk.CodeNotFound, "%w", err)
	}
	return sdk.FileInfo{Name: info.Name(), Mode: info.Mode(), Size: info.Size(), ModTime: info.ModTime()}, nil
}

func (r *folderRuntime) Remove(_ context.Context, req sdk.RemoveRequest) error {
	r.calls++
	for _, name := range req.Paths {
		if r.budget--; r.budget < 0 || req.Mode != sdk.RemovePrune {
			return errors.New("cut off")
		}
		behindLink := false
		for parent := range parents(name) {
			_, err := r.root.Readlink(parent)
			behindLink = behindLink || err == nil
		}
		if behindLink {
			continue
		}
		if err := r.root.Remove(name); err != nil && !isMissing(err) && !errors.Is(err, syscall.ENOTEMPTY) {
			return err
		}
	}
	return nil
}

func synced(t testing.TB, b Baseline, rt sdk.Runtime, dir string, from, to Manifest) Manifest {
	t.Helper()
	held, err := b.Sync(t.Context(), rt, dir, from, to, SyncOptions{})
	must(t, err)
	return held
}

func stored(t testing.TB, m Manifest) (loaded Manifest) {
	data := m.encode()
	must(t, loaded.UnmarshalBinary(data))
	return loaded
}

func TestSyncSendsOnlyChangesAndSparesTheSandboxsFiles(t *testing.T) {
	dir := tree{"same": "1", "edited": "1", "gone/file": "1", "link": "->same"}.into(t, t.TempDir())
	rt, first := newRuntime(t), scanned(t, dir)
	synced(t, Baseline{}, rt, dir, Manifest{}, first)
	copied := scanned(t, rt.root.Name())
	same(t, copied.Digest(), first.Digest())
	same(t, copied.find("same").mtime, first.find("same").mtime)
	synced(t, Baseline{}, rt, dir, first, scanned(t, dir))
	same(t, rt.calls, 1)

	tree{"same": "theirs", "gone/made": "theirs"}.into(t, rt.root.Name())
	must(t, os.RemoveAll(dir+"/gone"))
	second := scanned(t, tree{"edited": "2", "new": "2"}.into(t, dir))
	same(t, Diff(first, second), Changes{Added: []string{"new"}, Changed: []string{"edited"}, Removed: []string{"gone/file"}})
	synced(t, Baseline{}, rt, dir, first, second)
	want := tree{"same": "theirs", "edited": "2", "new": "2", "gone/made": "theirs", "link": "->same"}
	same(t, scanned(t, rt.root.Name()).Digest(), scanned(t, want.into(t, t.TempDir())).Digest())
}

func randomTree(t *testing.T, random *rand.Rand, dir string, depth int) {
	for _, name := range []string{"a", "a.b", "c"} {
		name = filepath.Join(dir, name)
		switch choice := random.IntN(6); {
		case choice == 0:
		case choice == 1:
			must(t, os.Symlink([]string{"a", "c"}[random.IntN(2)], name))
		case choice == 2 || depth == 0:
			must(t, os.WriteFile(name, fmt.Append(nil, random.IntN(2)), []fs.FileMode{0o644, 0o444}[random.IntN(2)]))
		default:
			must(t, os.Mkdir(name, 0o755))
			randomTree(t, random, name, depth-1)
			must(t, os.Chmod(name, []fs.FileMode{0o755, 0o555}[random.IntN(2)]))
		}
	}
}

func TestSyncConvergesAfterAnyInterruptions(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var hosts []string
	for range 12 {
		hosts = append(hosts, tempDir(t))
		randomTree(t, random, hosts[len(hosts)-1], 2)
	}
	rt, recorded, cuts := newRuntime(t), Manifest{}, 0
	for range 400 {
		dir := hosts[random.IntN(len(hosts))]
		to := scanned(t, dir)
		interrupted := stored(t, Interrupted(recorded, to))
		rt.budget = []int64{unlimited, random.Int64N(8), random.Int64N(50)}[random.IntN(3)]
		cuttable := rt.budget != unlimited
		_, err := Baseline{}.Sync(t.Context(), rt, dir, recorded, to, SyncOptions{})
		if err != nil && cuttable {
			recorded, cuts = interrupted, cuts+1
			continue
		}
		must(t, err)
		recorded = stored(t, to)
		same(t, scanned(t, rt.root.Name()).Digest(), to.Digest())
	}
	if cuts == 0 {
		t.Error("no sync was cut off")
	}
}

func TestSyncOfAFileThatChangedSinceTheScan(t *testing.T) {
	for name, after := range map[string]tree{
		"edited": {"d/f": "two"}, "grown": {"d/f": "three"}, "shrunk": {"d/f": ""},
		"removed": {}, "now a folder": {"d/f/": ""}, "parent now a file": {"d": ""},
		"now a link": {"d/f": "->g", "d/g": "one"}, "parent now a link": {"d": "->e", "e/f": "one"},
	} {
		for _, before := range []tree{{}, {"d/f": "old"}, {"d/f/g": "old"}} {
			t.Run(fmt.Sprint(name, before), func(t *testing.T) {
				old, rt := before.into(t, t.TempDir()), newRuntime(t)
				from := synced(t, Baseline{}, rt, old, Manifest{}, scanned(t, old))
				dir := tree{"d/f": "one"}.into(t, t.TempDir())
				to := scanned(t, dir)
				must(t, os.RemoveAll(dir+"/d"))
				after.into(t, dir)

				_, err := Baseline{}.Sync(t.Context(), newRuntime(t), dir, Manifest{}, to, SyncOptions{Exact: true})
				if err == nil || !strings.Contains(err.Error(), "d/f has changed since the plan was saved") {
					t.Errorf("an exact sync gave %v", err)
				}
				held := stored(t, synced(t, Baseline{}, rt, dir, from, to))
				same(t, scanned(t, rt.root.Name()).Digest(), held.Digest())
				if now := scanned(t, dir).find("d/f"); isFile(now) {
					same(t, held.find("d/f").digest, now.digest)
				}
				synced(t, Baseline{}, rt, dir, held, scanned(t, dir))
				same(t, scanned(t, rt.root.Name()).Digest(), scanned(t, dir).Digest())
			})
		}
	}
}

func TestSyncFailsIfTheSourceIsGone(t *testing.T) {
	dir := tree{"f": "one"}.into(t, t.TempDir())
	_, err := Baseline{}.Sync(t.Context(), newRuntime(t), dir+"/moved", Manifest{}, scanned(t, dir), SyncOptions{})
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

// meddler calls a function once an upload is under way.
type meddler struct {
	*folderRuntime
	meddle func()
}

func (m meddler) Upload(ctx context.Context, req sdk.UploadRequest) error {
	var start bytes.Buffer
	if _, err := io.CopyN(&start, req.Archive, 4096); err != nil {
		return err
	}
	m.meddle()
	req.Archive = io.MultiReader(&start, req.Archive)
	return m.folderRuntime.Upload(ctx, req)
}

func TestSyncOfALargeFileThatChangesUnderWay(t *testing.T) {
	large := strings.Repeat("x", 2*maxBaselineFile)
	for _, edited := range []string{"short", strings.Repeat("y", len(large)), strings.Repeat("y", len(large)+1)} {
		dir, rt := tree{"f": large, "g": "after"}.into(t, t.TempDir()), newRuntime(t)
		held := synced(t, Baseline{Dir: t.TempDir()}, meddler{rt, func() { tree{"f": edited}.into(t, dir) }}, dir, Manifest{}, scanned(t, dir))
		same(t, scanned(t, rt.root.Name()).Digest(), held.Digest())
		same(t, held.Digest(), scanned(t, dir).Digest())
	}
}

func TestOverlays(t *testing.T) {
	dir := tree{"f": "host", "d/g": "host", "l": "->d"}.into(t, t.TempDir())
	source := filepath.Join(t.TempDir(), "source")
	must(t, os.WriteFile(source, []byte("sourced"), 0o700))
	base := scanned(t, dir)
	m, err := base.With([]Overlay{{Path: "./f", Content: "inline text"}, {Path: "x/y/z", Source: source}, {Path: "d/h", Mode: 0o600}})
	must(t, err)
	rt := newRuntime(t)
	synced(t, Baseline{}, rt, dir, Manifest{}, m)
	same(t, scanned(t, rt.root.Name()).Digest(), m.Digest())
	same(t, Diff(base, m), Changes{Added: []string{"d/h", "x/y/z"}, Changed: []string{"f"}})
	for name, want := range map[string]fs.FileMode{"f": 0o644, "x/y/z": 0o700, "d/h": 0o600, "x": fs.ModeDir | 0o755} {
		_, mode, _ := m.Lookup(name)
		same(t, mode, want)
	}
	if data := m.encode(); bytes.Contains(data, []byte("inline text")) {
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
	want := Manifest{[]entry{
		{path: "d", kind: kindFolder, mode: 0o755, mtime: 1, ctime: 1},
		{path: "d/f", kind: kindFile, mode: 0o644, size: 3, digest: digest{7}, mtime: 2, ctime: 2, unsure: true},
		{path: "l", kind: kindLink, target: "d"},
	}}
	data := want.encode()
	same(t, hex.EncodeToString(data), formatOne)
	same(t, fmt.Sprint(stored(t, want)), fmt.Sprint(want))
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
	must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Manifest
		if m.UnmarshalBinary(data) == nil {
			same(t, stored(t, m).Digest(), m.Digest())
		}
	})
}
