package changes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
	"github.com/sbx-provisioner/sbx/sdk"
)

// surveyed is a workspace in a folder, whose answers a test can falsify.
type surveyed struct {
	*fixture.FolderRuntime
	noDigests bool
	falsify   func(*sdk.Survey)
	endless   string // a file that never ends
	listed    []string
	hashed    []string
	read      []string // one by one
	stamps    bool
	mu        sync.Mutex // a scan surveys concurrently
}

func (r *surveyed) Survey(_ context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	survey := sdk.Survey{Folders: map[string][]sdk.FileInfo{}, Digests: map[string]workspace.Digest{}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listed, r.hashed = append(r.listed, req.Folders...), append(r.hashed, req.Files...)
	for _, folder := range req.Folders {
		children, err := os.ReadDir(filepath.Join(r.Root.Name(), folder))
		if err != nil {
			return survey, err
		}
		survey.Folders[folder] = nil
		for _, child := range children {
			info, err := child.Info()
			if err != nil {
				return survey, err
			}
			target, _ := r.Root.Readlink(folder + "/" + child.Name())
			survey.Folders[folder] = append(survey.Folders[folder], sdk.FileInfo{Name: child.Name(), Mode: info.Mode(), Size: info.Size(), ModTime: info.ModTime(), LinkTarget: target, Stamp: r.stamp(folder + "/" + child.Name())})
		}
	}
	for _, file := range req.Files {
		if content, err := r.Root.ReadFile(file); err == nil && !r.noDigests {
			survey.Digests[file] = sha256.Sum256(content)
		}
	}
	survey.Contents = map[string][]byte{}
	for _, file := range req.Small {
		if content, err := r.Root.ReadFile(file); err == nil && !r.noDigests && file != r.endless && len(content) <= sdk.MaxSurveyContent {
			survey.Contents[file] = content
		}
	}
	if r.falsify != nil {
		r.falsify(&survey)
	}
	return survey, nil
}

// stamp changes with a file's content, as a real one would, but needs no tick to pass.
func (r *surveyed) stamp(name string) uint64 {
	if content, err := r.Root.ReadFile(name); err == nil && r.stamps {
		return uint64(crc32.ChecksumIEEE(content)) + 1
	}
	return 0
}

func (r *surveyed) ReadFile(_ context.Context, req sdk.ReadRequest) error {
	r.mu.Lock()
	r.read = append(r.read, req.Path)
	r.mu.Unlock()
	content, err := r.Root.ReadFile(req.Path)
	if err == nil {
		_, err = req.To.Write(content)
	}
	for err == nil && req.Path == r.endless {
		_, err = req.To.Write(make([]byte, 1<<20))
	}
	return err
}

// copied syncs a folder into a new sandbox, and returns that one's folder too.
func copied(t *testing.T, dir string) (Copy, *surveyed, string) {
	rt := &surveyed{FolderRuntime: fixture.NewRuntime(t)}
	c := Copy{Runtime: rt, Held: scanned(t, dir), Source: dir, Baseline: workspace.Baseline{Dir: t.TempDir()}, Journals: t.TempDir()}
	synced(t, c.Baseline, rt, dir, workspace.Manifest{}, c.Held)
	return c, rt, rt.Root.Name()
}

func workOf(t *testing.T, c Copy) *Work {
	t.Helper()
	w, err := c.Work(t.Context())
	fixture.Must(t, err)
	t.Cleanup(func() { fixture.Must(t, w.Close()) })
	return w
}

func summary(w *Work) (lines []string) {
	for _, c := range w.Changes {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(c.Type(), " ", c.OldPath(), " ", c.Path())), " "))
	}
	return lines
}

func pullOf(t *testing.T, c Copy) *Pull {
	t.Helper()
	p, err := workOf(t, c).PlanPull(t.Context())
	fixture.Must(t, err)
	fixture.Must(t, p.Close())
	return p
}

// state describes a folder's files and links as git would see them.
func state(t *testing.T, dir string) (lines []string) {
	for _, e := range scanned(t, dir).Entries {
		if e.Kind != workspace.KindFolder {
			lines = append(lines, fmt.Sprintf("%q %s %x %q", e.Path, gitMode(&e), e.Digest[:4], e.Target))
		}
	}
	return lines
}

func randomContent(random *rand.Rand) []byte {
	var content []byte
	switch kind := random.IntN(8); kind {
	case 0:
	case 1:
		for range random.IntN(300) {
			content = append(content, byte(random.IntN(256)))
		}
	case 2:
		for range random.IntN(400) {
			content = fmt.Appendln(content, random.IntN(300))
		}
	default:
		for i := range 30 {
			odd := []string{"", "-- a\n", "\\ b\n", "\xff\r\n", "\n", "@@\n"}
			if choice := random.IntN(20 * kind); choice < len(odd) {
				content = append(content, odd[choice]...)
			} else {
				content = fmt.Appendf(content, "line %d%s\n", i, strings.Repeat("\r", kind/7))
			}
		}
	}
	return content[:max(0, len(content)-random.IntN(2))]
}

func randomFiles(t *testing.T, random *rand.Rand, dir string, depth int) {
	for _, name := range []string{"a", "a b", "é\"\\\t\n", "-z "} {
		name = filepath.Join(dir, name)
		choice := random.IntN(8)
		if choice > 1 {
			fixture.Must(t, os.RemoveAll(name))
		}
		switch {
		case choice <= 2:
		case choice == 3:
			// Not in a loop, which git cannot replace with a folder.
			fixture.Must(t, os.Symlink([]string{"same", "../x y"}[random.IntN(2)], name))
		case choice <= 5 || depth == 0:
			fixture.Must(t, os.WriteFile(name, randomContent(random), []fs.FileMode{0o644, 0o755}[random.IntN(2)]))
		default:
			fixture.Must(t, os.Mkdir(name, 0o755))
			fixture.Must(t, os.WriteFile(name+"/same", []byte("same\n"), 0o644))
			randomFiles(t, random, name, depth-1)
		}
	}
}

func TestGitApplyAndPullBothReproduceTheSandbox(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	var patches strings.Builder
	for seed := range uint64(25) {
		repo, host := t.TempDir(), t.TempDir()
		source := filepath.Join(repo, "sub dir")
		fixture.Must(t, os.Mkdir(source, 0o755))
		fixture.Git(t, repo, "init", "-q", "--template=")
		for _, dir := range []string{source, host} {
			randomFiles(t, rand.New(rand.NewPCG(seed, 1)), dir, 2)
		}
		c, rt, inside := copied(t, source)
		rt.noDigests = seed%2 == 0
		randomFiles(t, rand.New(rand.NewPCG(seed, 2)), inside, 2)

		var text bytes.Buffer
		w := workOf(t, c)
		for _, change := range w.Changes {
			_, err := w.WritePatch(t.Context(), io.MultiWriter(&text, &patches), change, false)
			fixture.Must(t, err)
		}
		if text.Len() > 0 {
			fixture.Must(t, os.WriteFile(repo+"/patch", text.Bytes(), 0o644))
			if out, err := exec.Command("git", "-C", repo, "apply", "--whitespace=nowarn", "patch").CombinedOutput(); err != nil {
				t.Fatalf("seed %d: %v\n%s\n%s", seed, err, out, &text)
			}
		}
		fixture.Must(t, os.MkdirAll(source, 0o755)) // git removes a folder that it empties
		fixture.Same(t, state(t, source), state(t, inside))

		// The host that has the changes needs nothing, and the other needs them all.
		p := pullOf(t, c)
		fixture.Same(t, fmt.Sprint(p.Conflicts, p.Touched()), "[] []")
		c.Source = host
		p = pullOf(t, c)
		fixture.Same(t, p.Conflicts, nil)
		fixture.Must(t, p.Apply(t.Context()))
		fixture.Same(t, state(t, host), state(t, inside))
		c.Held = stored(t, p.Held())
		fixture.Same(t, summary(workOf(t, c)), nil)
		fixture.Same(t, c.Held.Digest(), scanned(t, host).Digest())
	}
	for _, feature := range []string{"GIT binary patch", "similarity index 100", "similarity index 9", "old mode", "mode 120000", "No newline", `"a/sub dir/\303`} {
		if !strings.Contains(patches.String(), feature) {
			t.Errorf("no patch had %q", feature)
		}
	}
}

func TestWhatCountsAsAChange(t *testing.T) {
	c, rt, inside := copied(t, fixture.Tree{"stealthy": "1", "touched": "1", "out/held": "1", "cache/covered": "1", "block": "1"}.Into(t, t.TempDir()))
	c.Exclude, c.Skip, c.Managed = []string{"private"}, []string{"cache"}, []string{"block"}
	fixture.Must(t, os.Remove(inside+"/cache/covered"))
	fixture.Tree{
		".gitignore": "out\ndeps\n!private\n", "stealthy": "2", "touched": "1", "out/held": "22", "out/new": "", "block": "2",
		"deps/x": "", "private/x": "", "cache/x": "", ".git/x": "", "d/.GiT/x": "", "d/.g\u200cit/x": "", "d/GIT~1/x": "",
	}.Into(t, inside)
	fixture.Must(t, os.Chtimes(inside+"/stealthy", time.Time{}, time.Unix(0, c.Held.Find("stealthy").ModTime)))
	w := workOf(t, c)
	fixture.Same(t, summary(w), []string{"create .gitignore", "change out/held", "change stealthy"})
	fixture.Same(t, w.Managed, []string{"block"})
	fixture.Same(t, rt.listed, []string{".", "d", "out"})

	rt.noDigests = true
	fixture.Same(t, summary(workOf(t, c)), []string{"create .gitignore", "change out/held", "change stealthy"})
}

func TestFalseAnswersFromTheSandbox(t *testing.T) {
	c, rt, inside := copied(t, fixture.Tree{"d/f": "1", ".gitignore": ""}.Into(t, t.TempDir()))
	for _, name := range []string{"", ".", "..", "../x", "/x", ".git/x", "a\x00", "d"} {
		rt.falsify = func(s *sdk.Survey) { s.Folders["."] = append(s.Folders["."], sdk.FileInfo{Name: name}) }
		if _, err := c.Work(t.Context()); err == nil || !strings.Contains(err.Error(), "invalid listing") {
			t.Errorf("%q: got %v", name, err)
		}
	}

	rt.falsify = func(s *sdk.Survey) { delete(s.Folders, "d") }
	w := workOf(t, c)
	fixture.Same(t, fmt.Sprint(summary(w), w.Unread), "[] [d]")
	rt.falsify = func(s *sdk.Survey) { delete(s.Folders, ".") }
	if _, err := c.Work(t.Context()); err == nil {
		t.Error("an unreadable workspace was compared")
	}

	rt.falsify, rt.endless = nil, ".gitignore"
	if _, err := c.Work(t.Context()); err == nil || !strings.Contains(err.Error(), "shorten them") {
		t.Errorf("got %v for endless rules", err)
	}
	fixture.Tree{"d/f": "2"}.Into(t, inside)
	rt.endless = "d/f"
	if _, err := workOf(t, c).PlanPull(t.Context()); err == nil || !strings.Contains(err.Error(), "changed while being read") {
		t.Errorf("got %v for an endless file", err)
	}
}
