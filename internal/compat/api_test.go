package compat_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// documented lists the packages that plugin authors may rely on. Where names are
// listed, only those are documented.
var documented = map[string][]string{
	"conformance": nil,
	"sdk":         nil,
	"sdk/archive": nil,
	"sdk/guest":   {"Config", "Container", "KillTreeSupport", "RunIfRequested"}, // Container is a field of Config
	"sdk/local":   nil,
	"sdk/remote":  nil,
}

func TestAPIHasNoBreakingChange(t *testing.T) {
	apidiff := findAPIDiff(t)
	forEachRelease(t, func(t *testing.T, source string) {
		for pkg, names := range documented {
			if _, err := os.Stat(filepath.Join(source, pkg)); pkg == "sdk/remote" && os.IsNotExist(err) {
				continue // the first release lacks it
			}
			for _, change := range breakingChanges(t, apidiff, source, checkout, pkg, names) {
				t.Errorf("%s: %s", pkg, change)
			}
		}
	})
}

func TestBreakingChangesAreFound(t *testing.T) {
	apidiff := findAPIDiff(t)
	module := func(code string) string {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/p\n"), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, "p.go"), []byte("package p\n"+code), 0o600))
		return dir
	}
	before := module("type I interface{ A() }; type T struct{}; func (*T) M() {}; func Undocumented() {}")
	after := module("type I interface{ A(); B() }; type T struct{ Added int }")
	got := breakingChanges(t, apidiff, before, after, ".", []string{"I", "T"})
	if want := []string{"(*T).M: removed", "I.B: added"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func findAPIDiff(t *testing.T) string {
	if testing.Short() {
		t.Skip("compiles each release")
	}
	path := os.Getenv("SBX_TEST_APIDIFF")
	if path == "" {
		rig.Skip(t, "apidiff", "SBX_TEST_APIDIFF is not set: run 'make compat'")
	}
	return path
}

// breakingChanges compares a package in two module folders. Given names, it reports
// only the changes to those and to their fields and methods.
func breakingChanges(t *testing.T, apidiff, before, after, pkg string, names []string) (changes []string) {
	t.Helper()
	export := func(module string) string {
		file := filepath.Join(t.TempDir(), "api")
		run(t, module, apidiff, "-w", file, "./"+pkg)
		return file
	}
	firstName := regexp.MustCompile(`\w+`)
	for line := range strings.Lines(run(t, ".", apidiff, "-incompatible", export(before), export(after))) {
		if names == nil || slices.Contains(names, firstName.FindString(line)) {
			changes = append(changes, strings.Trim(line, "- \n"))
		}
	}
	slices.Sort(changes)
	return changes
}
