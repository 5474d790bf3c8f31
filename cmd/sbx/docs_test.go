//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func manualPages(t *testing.T) map[string]string {
	top, _ := filepath.Glob("../../docs/*.md") // these patterns are well formed
	below, _ := filepath.Glob("../../docs/*/*.md")
	pages := map[string]string{}
	for _, name := range append(append(top, below...), "../../README.md") {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

// TestManualsHCLIsValid takes each block as a whole configuration. One that starts with a comment
// such as "# team/sbx.hcl" is also that file for the rest of its page.
func TestManualsHCLIsValid(t *testing.T) {
	t.Parallel()
	if err := buildKubernetes(); err != nil {
		t.Fatal(err)
	}
	validate := func(dir, block string) error {
		if name := regexp.MustCompile(`^# (\w+)/sbx\.hcl\n`).FindStringSubmatch(block); name != nil {
			dir = filepath.Join(dir, name[1])
		}
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "sbx.hcl"), []byte(block), 0o600)); err != nil {
			return err
		}
		cmd := exec.Command(filepath.Join(binDir, "sbx"), "validate", "-C", dir)
		cmd.Env = []string{"HOME=" + dir, "PATH=" + filepath.Join(binDir, "release")}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	}
	if validate(t.TempDir(), `sandbox "box" { comand = "true" }`) == nil {
		t.Fatal("a mistake passes")
	}
	checked := 0
	for name, text := range manualPages(t) {
		if strings.HasSuffix(name, "plugin-tutorial.md") {
			continue // its blocks need its own plugin, and the test that follows it applies them
		}
		dir := t.TempDir()
		for _, block := range regexp.MustCompile("(?ms)^```hcl\n(.*?)^```").FindAllStringSubmatch(text, -1) {
			checked++
			if err := validate(dir, block[1]); err != nil {
				t.Errorf("%s:\n%s\n%v", name, block[1], err)
			}
		}
	}
	if checked == 0 {
		t.Error("found no block")
	}
}

func TestManualsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	anchors := func(text string) (all []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
			words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			all = append(all, strings.ReplaceAll(words, " ", "-"))
		}
		return all
	}
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^():# ]*)(?:#([^) ]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchors(pages[target]), link[2]) {
				t.Errorf("%s links to %s#%s, which is not there", name, link[1], link[2])
			}
		}
	}
}
