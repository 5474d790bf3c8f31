package changes

import (
	"flag"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

// gitsList is the files and links that git lists in dir, and in the repositories that it lists.
func gitsList(t testing.TB, dir string) (names []string) {
	for _, name := range fixture.UsersGit(t, dir, "ls-files", "-z", "-co", "--exclude-standard") {
		switch info, err := os.Lstat(filepath.Join(dir, name)); {
		case err != nil: // tracked, but deleted
		case !info.IsDir():
			names = append(names, name)
		case hostgit.HasDir(filepath.Join(dir, name)):
			for _, inner := range gitsList(t, filepath.Join(dir, name)) {
				names = append(names, path.Join(name, inner))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// trial lets helpers fail one case of a property, so that it can be shrunk.
type trial struct {
	testing.TB
	rapid *rapid.T
}

func (t trial) Fatal(args ...any) { t.rapid.Fatal(args...) }

func (t trial) Fatalf(format string, args ...any) { t.rapid.Fatalf(format, args...) }

var (
	// No two of these differ only in case, which some file systems cannot hold.
	someFolders = []string{"a", "b", "Lib", "sp ace", "a.b"}
	someFiles   = []string{"x", "x.log", "Y1", ".env", "c.O", "#h", "!n", "[x]", "é", "t "}

	somePattern = rapid.Custom(func(t *rapid.T) string {
		parts := slices.Concat(someFolders, someFiles, []string{
			"*", "*", "**", "?", "*.log", "*.o", "lib", "y1", "X", ".*", "[a-b]", "[A-Z]*", "[!x]", "[Y]1", "[[:upper:]]*", `\#h`, `\!n`, `\Y1`, `t\ `,
		})
		names := rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3).Draw(t, "names")
		return rapid.SampledFrom([]string{"", "", "", "/", "!", "!/"}).Draw(t, "start") + strings.Join(names, "/") + rapid.SampledFrom([]string{"", "", "/"}).Draw(t, "end")
	})
	somePatterns = rapid.SliceOfN(somePattern, 0, 3)
	someFolder   = rapid.Map(rapid.SliceOfN(rapid.SampledFrom(someFolders), 0, 3), func(names []string) string { return path.Join(names...) })
)

// generateProject makes a repository with ignore rules of every origin, tracked
// files, and maybe another repository inside. It returns the folders that it has.
func generateProject(t trial, dir, home string) (folders []string) {
	draw := t.rapid
	rules := func(label string) string { return strings.Join(somePatterns.Draw(draw, label), "\n") + "\n" }
	given := fixture.Tree{}
	folders = append(rapid.SliceOfN(someFolder, 1, 6).Draw(draw, "folders"), "")
	for _, folder := range folders {
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(someFiles), 1, 5).Draw(draw, "files") {
			given[path.Join(folder, name)] = rapid.SampledFrom([]string{"text", "text", "->a"}).Draw(draw, "content")
		}
		if rapid.Bool().Draw(draw, "has rules") {
			given[path.Join(folder, gitignore.FileName)] = rules(gitignore.FileName)
		}
	}
	given.Into(t, dir)

	global := rules("global")
	[]fixture.Tree{
		{".config/git/ignore": global},
		{".config/git/ignore": "*", ".gitconfig": "[core]\nexcludesFile = ~/mine", "mine": global},
		{".gitconfig": "[include]\npath = more", "more": "[core]\nexcludesFile = " + home + "/mine", "mine": global},
		{".config/git/config": "[includeIf \"gitdir:project/\"]\npath = ~/more", "more": "[core]\nexcludesFile = ~/mine", "mine": global},
	}[rapid.IntRange(0, 3).Draw(draw, "setting")].Into(t, home)

	tops := []string{""}
	if nested := rapid.SampledFrom(folders).Draw(draw, "nested"); nested != "" && rapid.Bool().Draw(draw, "nests") {
		tops = rapid.Permutation([]string{"", nested}).Draw(draw, "order")
	}
	for i, top := range tops {
		at := filepath.Join(dir, top)
		fixture.UsersGit(t, at, "init", "-q", "--template=")
		fixture.Tree{".git/info/exclude": rules("info/exclude")}.Into(t, at)
		if rapid.Bool().Draw(draw, "ignoreCase") {
			fixture.UsersGit(t, at, "config", "core.ignoreCase", "true")
		}
		add := []string{"add", "--force", "--"}
		for _, name := range slices.Sorted(maps.Keys(given)) {
			inNested := i > 0 && top == "" && strings.HasPrefix(name, tops[0]+"/")
			if inner, ok := hostpath.Within(at, filepath.Join(dir, name)); ok && !inNested && rapid.IntRange(0, 3).Draw(draw, "tracked") == 3 {
				add = append(add, inner)
			}
		}
		fixture.UsersGit(t, at, add...)
		if i > 0 && top == "" && rapid.Bool().Draw(draw, "submodule") {
			fixture.UsersGit(t, at, "update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+","+tops[0])
		}
	}
	return folders
}

// Longer: go test ./internal/workspace/changes -run IsWhatGitLists -rapid.checks 5000 -rapid.seed 2
func TestWorkspaceIsWhatGitLists(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		fixture.Must(t, seed.Set("1"))
		t.Cleanup(func() { fixture.Must(t, seed.Set("0")) })
	}
	home, dir := fixture.OwnHome(t), filepath.Join(t.TempDir(), "project")
	rapid.Check(t, func(draw *rapid.T) {
		tr := trial{t, draw}
		fixture.Must(tr, os.RemoveAll(dir))
		fixture.Must(tr, os.RemoveAll(home))
		folders := generateProject(tr, dir, home)
		source := filepath.Join(dir, rapid.SampledFrom(append([]string{"", ""}, folders...)).Draw(draw, "source"))
		want := gitsList(tr, source)
		if len(want) == 0 { // as in a folder that is itself ignored
			source, want = dir, gitsList(tr, dir)
		}
		options := workspace.ScanOptions{Exclude: somePatterns.Draw(draw, "exclude"), Warn: func(warning string) { draw.Fatal(warning) }}
		options.Include = somePatterns.Draw(draw, "include")

		// What include adds is found the slow way, among all the files.
		all, err := workspace.Scan(t.Context(), source, workspace.ScanOptions{All: true})
		fixture.Must(tr, err)
		for _, name := range files(all) {
			names, included := strings.Split(name, "/"), false
			for end := 1; end <= len(names); end++ {
				included = gitignore.Compile(options.Include).Decide(names[:end], end < len(names), included)
			}
			if included {
				want = append(want, name)
			}
		}
		slices.Sort(want)
		want = slices.DeleteFunc(slices.Compact(want), gitignore.Excludes(options.Exclude))
		m, err := workspace.Scan(t.Context(), source, options)
		fixture.Must(tr, err)
		if diff := cmp.Diff(want, files(m), cmpopts.EquateEmpty()); diff != "" {
			draw.Fatalf("(-git +scan)\n%s", diff)
		}

		// If a sandbox had made all those files, the same ones would be its changes.
		root, err := os.OpenRoot(source)
		fixture.Must(tr, err)
		defer root.Close()
		inside := Copy{Runtime: &surveyed{FolderRuntime: &fixture.FolderRuntime{Root: root}}, Source: source, Exclude: options.Exclude, Include: options.Include}
		inside.Held = workspace.Manifest{Entries: slices.DeleteFunc(all.Entries, func(e workspace.Entry) bool { return e.Kind != workspace.KindFolder })}
		found, err := (&scanner{Copy: inside, known: inside.Held}).scan(t.Context())
		fixture.Must(tr, err)
		if diff := cmp.Diff(want, files(found), cmpopts.EquateEmpty()); diff != "" {
			draw.Fatalf("(-git +sandbox)\n%s", diff)
		}
	})
}
