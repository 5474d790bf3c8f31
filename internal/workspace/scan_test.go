package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

func gitFiles(t testing.TB, dir string) []string {
	var names []string
	for name := range strings.SplitSeq(fixture.Git(t, dir, "ls-files", "-z", "--others", "--exclude-standard"), "\x00") {
		if name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	if testing.Short() {
		t.Skip("tries many cases on disk")
	}
	repo := fixture.Tree{}
	for _, dir := range []string{"", "a/", "a/b/", "a/b/a/", "b/", "ab/c/", "sp ace/"} {
		for _, name := range []string{"x", "x.log", "b.c", "Y1", "#h", "!n", "t ", "[x]", "{x,y}", "é", "-", `\`, "*"} {
			repo[dir+name] = ""
		}
	}
	repo["ab/a"], repo["ab/b"] = "", "->../a"
	dir := repo.Into(t, t.TempDir())
	fixture.Git(t, dir, "init", "-q")

	patterns := []string{
		"x", "/x", "x/", "a", "a/", "/a/", "b/", "a/b", "a/*", "a/**", "a/**/", "**/a", "**/b/x", "a/**/x", "**", "*", "*/", "/*", "/**",
		"*/x", "*.log", "*.*", "?", "??", "a**", "**.c", "a/***/x", "a/**b/x", "**/**/x", "#h", `\#h`, `\!n`, "t ", `t\ `, `t\  `, "x  ", " x",
		"[x]", `\[x]`, "[a-c]*", "[!a-x]", "[^x]", "[]x]", "[x-]", "[-x]", "[x-a]", `[\\]`, `[\-]`, "[", "[x", "[[:upper:]][[:digit:]]",
		"[[:punct:]]", "[[:nope:]x]", "[[:x]", "[[]x]", "a[/]x", "[a/x]", "{x,y}", "é", `x\`, `\\`, `\*`, `a\/x`, "a//x", "./x", "/", "sp ace", "",
	}
	check := func(ignores fixture.Tree, sources ...string) {
		ignores.Into(t, dir)
		for _, source := range sources {
			source = filepath.Join(dir, source)
			// Git lists nothing in a folder that is itself ignored.
			if want := gitFiles(t, source); want != nil || source == dir {
				if diff := cmp.Diff(want, files(scanned(t, source))); diff != "" {
					t.Errorf("in %s with %q (-git +ours):\n%s", source, ignores, diff)
				}
			}
		}
	}
	for _, pattern := range patterns {
		check(fixture.Tree{".gitignore": pattern}, ".")
	}
	random := rand.New(rand.NewPCG(1, 2))
	lines := func() string {
		parts := []string{[]string{"", "\ufeff"}[random.IntN(2)]}
		for range random.IntN(5) {
			parts = append(parts, []string{"", "", "!"}[random.IntN(3)], patterns[random.IntN(len(patterns))], []string{"\n", "\r\n"}[random.IntN(2)])
		}
		return strings.Join(parts, "")
	}
	for range 100 {
		check(fixture.Tree{".gitignore": lines(), "a/.gitignore": lines(), "a/b/.gitignore": lines(), ".git/info/exclude": lines()}, ".", "a/b")
	}
}

func TestLinkedWorkTreeUsesTheCommonExcludeFile(t *testing.T) {
	main, linked := t.TempDir(), filepath.Join(t.TempDir(), "linked")
	fixture.Git(t, main, "init", "-q")
	fixture.Git(t, main, "commit", "-qm", "start", "--allow-empty")
	fixture.Git(t, main, "worktree", "add", "-q", linked)
	fixture.Tree{".git/info/exclude": "private"}.Into(t, main)
	fixture.Same(t, files(scanned(t, fixture.Tree{"private": "", "public": ""}.Into(t, linked))), []string{"public"})
}

func TestWhatScanLeavesOut(t *testing.T) {
	dir := fixture.Tree{
		".gitignore": "*.o\n!.env\nbuild/\n", ".env": "", ".env.example": "", "a.o": "", "empty/": "",
		"cache/only.o": "", "home/state.db": "", "link": "->home", "build/made.o": "",
		"nested/own.o": "", "nested/.env": "", "broken/.git": "gitdir: elsewhere", "broken/b.o": "",
	}.Into(t, t.TempDir())
	fixture.Git(t, dir, "init", "-q")
	fixture.Git(t, dir+"/nested", "init", "-q")
	fixture.Must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	m, err := Scan(t.Context(), dir, ScanOptions{Exclude: []string{".env*", "!.env.example", "!a.o"}, Skip: []string{dir + "/link"}})
	fixture.Must(t, err)
	fixture.Same(t, files(m), []string{".env.example", ".gitignore", "link", "nested/own.o"})
	fixture.Same(t, []bool{m.Find("empty") != nil, m.Find("cache") != nil}, []bool{true, false})

	// A source that its repository ignores was still asked for.
	fixture.Same(t, files(scanned(t, dir+"/build")), []string{"made.o"})
	if _, err := Scan(t.Context(), dir, ScanOptions{Skip: []string{dir}}); err == nil {
		t.Error("scanned a folder that must be skipped")
	}
	if _, err := Scan(t.Context(), dir+"/missing", ScanOptions{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing folder", err)
	}
}

func TestDigestCoversContentAndModeButNotTime(t *testing.T) {
	fixture.Same(t, scanned(t, t.TempDir()).Digest(), "")
	dir := fixture.Tree{"f": "one"}.Into(t, t.TempDir())
	first := scanned(t, dir).Digest()
	fixture.Must(t, os.Chtimes(dir+"/f", time.Unix(1, 0), time.Unix(1, 0)))
	fixture.Same(t, scanned(t, dir).Digest(), first)
	seen := map[string]bool{first: true}
	for i, change := range []func() error{
		func() error { return os.WriteFile(dir+"/f", []byte("two"), 0) },
		func() error { return os.Chmod(dir+"/f", 0o755) },
		func() error { return os.Rename(dir+"/f", dir+"/g") },
		func() error { return os.Mkdir(dir+"/d", 0o755) },
	} {
		fixture.Must(t, change())
		seen[scanned(t, dir).Digest()] = true
		fixture.Same(t, len(seen), i+2)
	}
}

func TestScanReusesOnlyDigestsThatTimesProve(t *testing.T) {
	dir := fixture.Tree{"f": "one"}.Into(t, t.TempDir())
	previous := scanned(t, dir)
	for previous.Entries[0].ChangeTime == 0 { // until the file is no longer fresh
		previous = scanned(t, dir)
	}
	previous.Entries[0].Digest = Digest{1}
	rescan := func() Digest {
		m, err := Scan(t.Context(), dir, ScanOptions{Previous: previous})
		fixture.Must(t, err)
		return m.Entries[0].Digest
	}
	fixture.Same(t, rescan(), Digest{1})

	fixture.Must(t, os.WriteFile(dir+"/f", []byte("two"), 0))
	then := time.Unix(0, previous.Entries[0].ModTime)
	fixture.Must(t, os.Chtimes(dir+"/f", then, then))
	fixture.Same(t, rescan(), scanned(t, dir).Entries[0].Digest)

	s := scanner{began: time.Unix(100, 5e6)}
	fixture.Same(t, []int64{s.reliableChangeTime(unix.NsecToTimespec(100e9 + 1)), s.reliableChangeTime(unix.NsecToTimespec(99e9))}, []int64{0, 0})
}

func TestScanOfAFileThatKeepsChangingItsKind(t *testing.T) {
	dir, done := t.TempDir(), make(chan struct{})
	go func() {
		defer close(done)
		for range 1000 {
			_ = errors.Join(os.WriteFile(dir+"/new", nil, 0o644), os.Rename(dir+"/new", dir+"/f"), os.Symlink("x", dir+"/new"), os.Rename(dir+"/new", dir+"/f"))
		}
	}()
	for {
		_, err := Scan(t.Context(), dir, ScanOptions{All: true})
		if err != nil {
			<-done
			t.Fatal(err)
		}
		select {
		case <-done:
			return
		default:
		}
	}
}

func TestDigestOfInputs(t *testing.T) {
	dir := fixture.Tree{
		"app/go.mod": "", "app/src/a/b.go": "", "app/other": "", "common.lock": "", ".gitignore": "*.pyc",
	}.Into(t, t.TempDir())
	fixture.Git(t, dir, "init", "-q")
	digestOf := func(globs ...string) string {
		inputs, err := ReadInputs(t.Context(), dir+"/app", globs, InputsOptions{})
		fixture.Must(t, err)
		return inputs.Digest
	}
	globs := []string{"./*.mod", "src", "../common.lock"}
	last := digestOf(globs...)
	fixture.Same(t, digestOf("../*.lock", "src/**", "go.mod", "**/go.mod"), last)
	fixture.Tree{"app/other": "edit", "app/src/cache.pyc": ""}.Into(t, dir)
	fixture.Same(t, digestOf(globs...), last)
	for _, name := range []string{"app/go.mod", "app/src/a/b.go", "app/src/new", "common.lock"} {
		fixture.Tree{name: "edit"}.Into(t, dir)
		next := digestOf(globs...)
		if next == last {
			t.Errorf("editing %s kept the digest", name)
		}
		last = next
	}
	for _, glob := range []string{"*.txt", "missing/**", "[", ""} {
		if _, err := ReadInputs(t.Context(), dir, []string{"app", glob}, InputsOptions{}); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", glob)) {
			t.Errorf("%q: got %v", glob, err)
		}
	}
}

func TestInputsAndTheWorkspace(t *testing.T) {
	dir := fixture.Tree{
		"src/.gitignore": "*.lock\nvendor\n*.local", "src/deps.lock": "1", "src/vendor/a": "2", "src/conf/a": "3", "src/conf/a.local": "4",
		"src/key": "5", "src/link": "->deps.lock", "src/go.mod": "6", "outside": "7", "supplied": "8",
	}.Into(t, t.TempDir())
	source := dir + "/src"
	read := func(globs ...string) (Inputs, Manifest) {
		m, err := Scan(t.Context(), source, ScanOptions{Exclude: []string{"key"}, Include: []string{"*.local"}})
		fixture.Must(t, err)
		m, err = m.With([]Overlay{{Path: "other-name", Source: dir + "/supplied"}})
		fixture.Must(t, err)
		inputs, err := ReadInputs(t.Context(), dir, globs, InputsOptions{Source: source, Included: m})
		fixture.Must(t, err)
		return inputs, m
	}
	all, m := read("src/*", "outside", "supplied")
	fixture.Same(t, all.NotIn(m), []string{"outside", "src/deps.lock", "src/key", "src/link", "src/vendor"})

	for i, glob := range []string{"src/conf", "src"} {
		before, _ := read(glob)
		fixture.Same(t, before.NotIn(m), nil)
		fixture.Same(t, []bool{before.Covers("conf/a"), before.Covers("config")}, []bool{true, glob == "src"})
		fixture.Tree{"src/conf/a.local": fmt.Sprint("edit", i)}.Into(t, dir)
		if after, _ := read(glob); after.Digest == before.Digest {
			t.Errorf("%s: editing an included file kept the digest", glob)
		}
	}
}

func BenchmarkUnchanged20000Files(b *testing.B) {
	repo := fixture.Tree{".gitignore": strings.Repeat("*.o\n/build/\nnode_modules\n**/gen/*.pb\n", 10)}
	for i := range 20_000 {
		repo[fmt.Sprintf("src/m%d/p%d/f%d.go", i/1000, i/20, i)] = "package p\n"
	}
	dir := repo.Into(b, b.TempDir())
	fixture.Git(b, dir, "init", "-q")
	fixture.Git(b, dir, "add", ".")
	fixture.Git(b, dir, "commit", "-qm", "start")
	stored := scanned(b, dir).Encode()
	b.Run("scan", func(b *testing.B) {
		for b.Loop() {
			var previous Manifest
			fixture.Must(b, previous.UnmarshalBinary(stored))
			m, err := Scan(b.Context(), dir, ScanOptions{Previous: previous})
			fixture.Must(b, err)
			fixture.Same(b, m.Digest(), previous.Digest())
		}
		b.ReportMetric(float64(len(stored))/20_000, "stored-B/file")
	})
	b.Run("git-status", func(b *testing.B) {
		for b.Loop() {
			fixture.Git(b, dir, "status", "--short")
		}
	})
}
