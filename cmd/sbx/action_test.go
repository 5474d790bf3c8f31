//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// TestActionSavesTheCacheFolder runs the step that chooses the folder, and matches the patterns that it gives.
func TestActionSavesTheCacheFolder(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../../action.yml")
	if err != nil {
		t.Fatal(err)
	}
	script := regexp.MustCompile(`(?s)name: Choose the cache's folder.*?run: \|\n(.*?)\n\n`).FindSubmatch(text)[1]
	patterns := regexp.MustCompile(`(?s)uses: actions/cache@.*?path: \|\n(.*?)\n +key:`).FindSubmatch(text)[1]
	for given, folder := range map[string]string{"": "sbx-cache", "my cache": "my cache"} {
		dir := t.TempDir()
		step := exec.Command("bash", "-e", "-c", string(script))
		step.Dir, step.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "RUNNER_TEMP=" + dir, "GITHUB_ENV=env", "GITHUB_OUTPUT=output", "SBX_CACHE_DIR=" + given}
		if output, err := step.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		folder = filepath.Join(dir, folder)
		if env, _ := os.ReadFile(filepath.Join(dir, "env")); string(env) != "SBX_CACHE_DIR="+folder+"\n" {
			t.Errorf("later steps get %q", env)
		}
		if output, _ := os.ReadFile(filepath.Join(dir, "output")); !slices.Contains(strings.Split(string(output), "\n"), "dir="+folder) {
			t.Errorf("its outputs are %q", output)
		}
	}
	prefix := model.CachePrefix("shop")
	for name, want := range map[string]bool{"_setups": true, model.CacheKey(prefix, "store"): true, model.ServiceCacheKey(prefix, "data", "owner", "instance"): false} {
		var saved bool
		for line := range strings.Lines(string(patterns)) {
			pattern, negated := strings.CutPrefix(strings.TrimSpace(line), "!")
			if matches, _ := filepath.Match(pattern, "${{ steps.cache.outputs.dir }}/localproc-caches/"+name); matches {
				saved = !negated
			}
		}
		if saved != want {
			t.Errorf("%s is saved: %v", name, saved)
		}
	}
}
