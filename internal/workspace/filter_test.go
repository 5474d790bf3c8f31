package workspace

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

// ownHome gives git and the scan a home with nothing in it.
func ownHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	for _, name := range []string{"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"} {
		t.Setenv(name, "")
		must(t, os.Unsetenv(name))
	}
	return home
}

// usersGit runs git with this process's environment, and splits its output at each NUL.
func usersGit(t testing.TB, dir string, args ...string) []string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"--literal-pathspecs", "-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %q: %v: %s", args, err, &stderr)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 })
}

// gitsList is the files and links that git lists in dir, and in the repositories that it lists.
func gitsList(t testing.TB, dir string) (names []string) {
	for _, name := range usersGit(t, dir, "ls-files", "-z", "-co", "--exclude-standard") {
		switch info, err := os.Lstat(filepath.Join(dir, name)); {
		case err != nil: // tracked, but deleted
		case !info.IsDir():
			names = append(names, name)
		case isRepository(filepath.Join(dir, name)):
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

func (t trial) Fatal(args ...any)                 { t.rapid.Fatal(args...) }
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
	given := tree{}
	folders = append(rapid.SliceOfN(someFolder, 1, 6).Draw(draw, "folders"), "")
	for _, folder := range folders {
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(someFiles), 1, 5).Draw(draw, "files") {
			given[path.Join(folder, name)] = rapid.SampledFrom([]string{"text", "text", "->a"}).Draw(draw, "content")
		}
		if rapid.Bool().Draw(draw, "has rules") {
			given[path.Join(folder, ignoreFile)] = rules(ignoreFile)
		}
	}
	given.into(t, dir)

	global := rules("global")
	[]tree{
		{".config/git/ignore": global},
		{".config/git/ignore": "*", ".gitconfig": "[core]\nexcludesFile = ~/mine", "mine": global},
		{".gitconfig": "[include]\npath = more", "more": "[core]\nexcludesFile = " + home + "/mine", "mine": global},
		{".config/git/config": "[includeIf \"gitdir:project/\"]\npath = ~/more", "more": "[core]\nexcludesFile = ~/mine", "mine": global},
	}[rapid.IntRange(0, 3).Draw(draw, "setting")].into(t, home)

	tops := []string{""}
	if nested := rapid.SampledFrom(folders).Draw(draw, "nested"); nested != "" && rapid.Bool().Draw(draw, "nests") {
		tops = rapid.Permutation([]string{"", nested}).Draw(draw, "order")
	}
	for i, top := range tops {
		at := filepath.Join(dir, top)
		usersGit(t, at, "init", "-q", "--template=")
		tree{".git/info/exclude": rules("info/exclude")}.into(t, at)
		if rapid.Bool().Draw(draw, "ignoreCase") {
			usersGit(t, at, "config", "core.ignoreCase", "true")
		}
		add := []string{"add", "--force", "--"}
		for _, name := range slices.Sorted(maps.Keys(given)) {
			inNested := i > 0 && top == "" && strings.HasPrefix(name, tops[0]+"/")
			if inner, ok := Within(at, filepath.Join(dir, name)); ok && !inNested && rapid.IntRange(0, 3).Draw(draw, "tracked") == 3 {
				add = append(add, inner)
			}
		}
		usersGit(t, at, add...)
		if i > 0 && top == "" && rapid.Bool().Draw(draw, "submodule") {
			usersGit(t, at, "update-index", "--add", "--cacheinfo", "160000,"+strings.Repeat("1", 40)+","+tops[0])
		}
	}
	return folders
}

// Longer: go test ./internal/workspace -run IsWhatGitLists -rapid.checks 5000 -rapid.seed 2
func TestWorkspaceIsWhatGitLists(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		must(t, seed.Set("1"))
		t.Cleanup(func() { must(t, seed.Set("0")) })
	}
	home, dir := ownHome(t), filepath.Join(t.TempDir(), "project")
	rapid.Check(t, func(draw *rapid.T) {
		tr := trial{t, draw}
		must(tr, os.RemoveAll(dir))
		must(tr, os.RemoveAll(home))
		folders := generateProject(tr, dir, home)
		source := filepath.Join(dir, rapid.SampledFrom(append([]string{"", ""}, folders...)).Draw(draw, "source"))
		want := gitsList(tr, source)
		if len(want) == 0 { // as in a folder that is itself ignored
			source, want = dir, gitsList(tr, dir)
		}
		options := ScanOptions{Exclude: somePatterns.Draw(draw, "exclude"), Warn: func(warning string) { draw.Fatal(warning) }}
		options.Include = somePatterns.Draw(draw, "include")

		// What include adds is found the slow way, among all the files.
		all, err := Scan(t.Context(), source, ScanOptions{All: true})
		must(tr, err)
		for _, name := range files(all) {
			names, included := strings.Split(name, "/"), false
			for end := 1; end <= len(names); end++ {
				included = excludeRules(options.Include, 0).decide(names[:end], end < len(names), included)
			}
			if included {
				want = append(want, name)
			}
		}
		slices.Sort(want)
		want = slices.DeleteFunc(slices.Compact(want), Excludes(options.Exclude))
		m, err := Scan(t.Context(), source, options)
		must(tr, err)
		if diff := cmp.Diff(want, files(m), cmpopts.EquateEmpty()); diff != "" {
			draw.Fatalf("(-git +scan)\n%s", diff)
		}

		// If a sandbox had made all those files, the same ones would be its changes.
		root, err := os.OpenRoot(source)
		must(tr, err)
		defer root.Close()
		inside := Copy{Runtime: &surveyed{folderRuntime: &folderRuntime{root: root}}, Source: source, Exclude: options.Exclude, Include: options.Include}
		inside.Held = Manifest{entries: slices.DeleteFunc(all.entries, func(e entry) bool { return e.kind != kindFolder })}
		found, err := (&looker{Copy: inside, known: inside.Held}).look(t.Context())
		must(tr, err)
		if diff := cmp.Diff(want, files(found), cmpopts.EquateEmpty()); diff != "" {
			draw.Fatalf("(-git +look)\n%s", diff)
		}
	})
}

func TestInclude(t *testing.T) {
	ownHome(t)
	dir := tree{
		".gitignore": "dist\n.env\ndeps\n*.map\n", ".env": "", "dist/app.js": "", "dist/app.map": "", "dist/key": "", "dist/empty/": "",
		"deps/a/.env": "", "deps/a/code": "", "deps/a/.git/HEAD": "", "deps/empty/": "",
	}.into(t, t.TempDir())
	for include, want := range map[string][]string{
		"/.env":        {".env"},
		".env":         {".env", "deps", "deps/a", "deps/a/.env"},
		"dist/ !*.map": {"dist", "dist/app.js", "dist/empty"},
		"deps/a":       {"deps", "deps/a", "deps/a/.env", "deps/a/code"},
		"deps/*/code":  {"deps", "deps/a", "deps/a/code"},
		"key":          nil,
	} {
		m, err := Scan(t.Context(), dir, ScanOptions{Include: strings.Fields(include), Exclude: []string{"key", ignoreFile}})
		must(t, err)
		var got []string
		for _, e := range m.entries {
			got = append(got, e.path)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", include, got, want)
		}
	}
}

func TestUsersIgnoreFileHoldsOutsideARepository(t *testing.T) {
	ownHome(t)
	t.Setenv("XDG_CONFIG_HOME", tree{"git/ignore": "secret"}.into(t, t.TempDir()))
	same(t, files(scanned(t, tree{"secret": "", "plain": ""}.into(t, t.TempDir()))), []string{"plain"})
}

func TestScanSaysWhenItCannotAskGit(t *testing.T) {
	for reason, spoil := range map[string]func(t *testing.T, dir string){
		"not on PATH":       func(t *testing.T, _ string) { t.Setenv("PATH", t.TempDir()) },
		"dubious ownership": func(t *testing.T, _ string) { t.Setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1") },
		"index":             func(t *testing.T, dir string) { tree{".git/index": "damaged"}.into(t, dir) },
	} {
		for _, scope := range []string{"--global", "--local"} {
			t.Run(reason+scope, func(t *testing.T) {
				tree{"my rules": "secret"}.into(t, ownHome(t))
				dir := tree{"secret": "", "private": "", "plain": "", ".git/info/exclude": "private"}.into(t, t.TempDir())
				usersGit(t, dir, "init", "-q")
				usersGit(t, dir, "config", scope, "core.excludesFile", "~/my rules")
				spoil(t, dir)
				var warnings []string
				m, err := Scan(t.Context(), dir, ScanOptions{Warn: func(warning string) { warnings = append(warnings, warning) }})
				must(t, err)
				same(t, files(m), []string{"plain"})
				if _, said, _ := strings.Cut(strings.Join(warnings, ""), "without git"); len(warnings) != 1 || !strings.Contains(said, reason) {
					t.Errorf("got the warnings %q", warnings)
				}
			})
		}
	}
}

func TestScanRunsNothingOfTheRepository(t *testing.T) {
	ran := filepath.Join(ownHome(t), "ran")
	dir := tree{"f": "", ignoreFile: "f"}.into(t, t.TempDir())
	usersGit(t, dir, "init", "-q")
	usersGit(t, dir, "add", "--force", "f")
	usersGit(t, dir, "config", "core.fsmonitor", fmt.Sprintf("touch %q; false", ran))
	same(t, files(scanned(t, dir)), []string{ignoreFile, "f"})
	if _, err := os.Stat(ran); err == nil {
		t.Fatal("the scan ran the monitor")
	}
	usersGit(t, dir, "ls-files")
	must(t, os.Remove(ran)) // git by itself does
}
