package workspace

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

func newBaseline(t testing.TB) Baseline {
	return Baseline{Dir: filepath.Join(t.TempDir(), "baselines", "id")}
}

// kept returns those of the contents that a baseline has.
func kept(t *testing.T, b Baseline, contents ...string) (found []string) {
	reader, err := b.Open()
	fixture.Must(t, err)
	defer reader.Close()
	for _, want := range contents {
		if got, ok := reader.Read(sha256.Sum256([]byte(want))); ok {
			found = append(found, string(got))
		}
	}
	return found
}

func TestBaselineKeepsWhatWasCopied(t *testing.T) {
	largest := strings.Repeat("x", MaxBaselineFile)
	dir := fixture.Tree{"a": "one", "twin": "one", "empty": "", "largest": largest, "large": largest + "x"}.Into(t, t.TempDir())
	m, err := scanned(t, dir).With([]Overlay{{Path: "token", Content: "private"}})
	fixture.Must(t, err)
	b, fork := newBaseline(t), newBaseline(t)
	fixture.Same(t, len(kept(t, b, "one")), 0)
	synced(t, b, fixture.NewRuntime(t), dir, Manifest{}, m)
	fixture.Tree{"a": "two"}.Into(t, dir)
	fixture.Same(t, kept(t, b, "one", "two", "", "private", largest+"x"), []string{"one", ""})
	fixture.Same(t, len(kept(t, b, largest)), 1)
	info, err := os.Stat(b.Dir)
	fixture.Must(t, err)
	fixture.Same(t, info.Mode().Perm(), fs.FileMode(0o700))

	fixture.Must(t, b.CopyTo(fork))
	fixture.Must(t, b.CopyTo(fork))
	fixture.Must(t, fork.Add(slices.Values([][]byte{[]byte("two")})))
	fixture.Same(t, kept(t, b, "one", "two"), []string{"one"})
	fixture.Must(t, b.Remove())
	fixture.Same(t, len(kept(t, b, "one")), 0)
	fixture.Same(t, kept(t, fork, "one", "two"), []string{"one", "two"})
}

func TestBaselineIsPrunedToTheLiveManifest(t *testing.T) {
	dir, rt, b := fixture.Tree{"same": "same"}.Into(t, t.TempDir()), fixture.NewRuntime(t), newBaseline(t)
	var held Manifest
	for i := range maxPacks + 1 {
		next := scanned(t, fixture.Tree{"edited": fmt.Sprint(i)}.Into(t, dir))
		synced(t, b, rt, dir, held, next)
		held = next
	}
	fixture.Same(t, kept(t, b, "same", "0", fmt.Sprint(maxPacks)), []string{"same", fmt.Sprint(maxPacks)})
	packs, err := os.ReadDir(b.Dir)
	fixture.Must(t, err)
	fixture.Same(t, len(packs), 1)
}

func TestUnwritableBaselineFailsNoSync(t *testing.T) {
	dir, rt := fixture.Tree{"a": "one"}.Into(t, t.TempDir()), fixture.NewRuntime(t)
	b := Baseline{Dir: filepath.Join(dir, "a", "below")}
	synced(t, b, rt, dir, Manifest{}, scanned(t, dir))
	fixture.Same(t, scanned(t, rt.Root.Name()).Digest(), scanned(t, dir).Digest())
	if b.Add(slices.Values([][]byte{{1}})) == nil {
		t.Error("the baseline was writable")
	}
}

func TestDamagedPackGivesNoWrongContent(t *testing.T) {
	b := newBaseline(t)
	fixture.Must(t, b.Add(slices.Values([][]byte{[]byte("one")})))
	packs, err := filepath.Glob(b.Dir + "/*")
	fixture.Must(t, err)
	whole, err := os.ReadFile(packs[0])
	fixture.Must(t, err)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 0xff
		for _, damaged := range [][]byte{whole[:i], flipped} {
			fixture.Must(t, os.WriteFile(packs[0], damaged, 0o600))
			fixture.Same(t, len(kept(t, b, "one")), 0)
		}
	}
}

func TestScanAllAppliesOnlyExclude(t *testing.T) {
	dir := fixture.Tree{".git/info/exclude": "a", ".gitignore": "b", "a": "", "b": "", "c": "", "d/.gitignore": "*"}.Into(t, t.TempDir())
	m, err := Scan(t.Context(), dir, ScanOptions{All: true, Exclude: []string{"/c"}})
	fixture.Must(t, err)
	fixture.Same(t, Diff(Manifest{}, m).Added, []string{".gitignore", "a", "b", "d/.gitignore"})
}
