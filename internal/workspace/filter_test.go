package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/workspace/internal/fixture"
)

func TestInclude(t *testing.T) {
	fixture.OwnHome(t)
	dir := fixture.Tree{
		".gitignore": "dist\n.env\ndeps\n*.map\n", ".env": "", "dist/app.js": "", "dist/app.map": "", "dist/key": "", "dist/empty/": "",
		"deps/a/.env": "", "deps/a/code": "", "deps/a/.git/HEAD": "", "deps/empty/": "",
	}.Into(t, t.TempDir())
	for include, want := range map[string][]string{
		"/.env":        {".env"},
		".env":         {".env", "deps", "deps/a", "deps/a/.env"},
		"dist/ !*.map": {"dist", "dist/app.js", "dist/empty"},
		"deps/a":       {"deps", "deps/a", "deps/a/.env", "deps/a/code"},
		"deps/*/code":  {"deps", "deps/a", "deps/a/code"},
		"key":          nil,
	} {
		m, err := Scan(t.Context(), dir, ScanOptions{Include: strings.Fields(include), Exclude: []string{"key", gitignore.FileName}})
		fixture.Must(t, err)
		var got []string
		for _, e := range m.Entries {
			got = append(got, e.Path)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", include, got, want)
		}
	}
}

func TestUsersIgnoreFileHoldsOutsideARepository(t *testing.T) {
	fixture.OwnHome(t)
	t.Setenv("XDG_CONFIG_HOME", fixture.Tree{"git/ignore": "secret"}.Into(t, t.TempDir()))
	fixture.Same(t, files(scanned(t, fixture.Tree{"secret": "", "plain": ""}.Into(t, t.TempDir()))), []string{"plain"})
}

func TestScanSaysWhenItCannotAskGit(t *testing.T) {
	for reason, spoil := range map[string]func(t *testing.T, dir string){
		"not on PATH":       func(t *testing.T, _ string) { t.Setenv("PATH", t.TempDir()) },
		"dubious ownership": func(t *testing.T, _ string) { t.Setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1") },
		"index":             func(t *testing.T, dir string) { fixture.Tree{".git/index": "damaged"}.Into(t, dir) },
	} {
		for _, scope := range []string{"--global", "--local"} {
			t.Run(reason+scope, func(t *testing.T) {
				fixture.Tree{"my rules": "secret"}.Into(t, fixture.OwnHome(t))
				dir := fixture.Tree{"secret": "", "private": "", "plain": "", ".git/info/exclude": "private"}.Into(t, t.TempDir())
				fixture.UsersGit(t, dir, "init", "-q")
				fixture.UsersGit(t, dir, "config", scope, "core.excludesFile", "~/my rules")
				spoil(t, dir)
				var warnings []string
				m, err := Scan(t.Context(), dir, ScanOptions{Warn: func(warning string) { warnings = append(warnings, warning) }})
				fixture.Must(t, err)
				fixture.Same(t, files(m), []string{"plain"})
				if _, said, _ := strings.Cut(strings.Join(warnings, ""), "without git"); len(warnings) != 1 || !strings.Contains(said, reason) {
					t.Errorf("got the warnings %q", warnings)
				}
			})
		}
	}
}

func TestScanRunsNothingOfTheRepository(t *testing.T) {
	ran := filepath.Join(fixture.OwnHome(t), "ran")
	dir := fixture.Tree{"f": "", gitignore.FileName: "f"}.Into(t, t.TempDir())
	fixture.UsersGit(t, dir, "init", "-q")
	fixture.UsersGit(t, dir, "add", "--force", "f")
	fixture.UsersGit(t, dir, "config", "core.fsmonitor", fmt.Sprintf("touch %q; false", ran))
	fixture.Same(t, files(scanned(t, dir)), []string{gitignore.FileName, "f"})
	if _, err := os.Stat(ran); err == nil {
		t.Fatal("the scan ran the monitor")
	}
	fixture.UsersGit(t, dir, "ls-files")
	fixture.Must(t, os.Remove(ran)) // git by itself does
}
