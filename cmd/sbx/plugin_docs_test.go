//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

func TestNewPluginsReadme(t *testing.T) {
	r := newReader(t)
	r.console("$ sbx plugin new my-cloud\n$ cd sbx-plugin-my-cloud\n")
	r.follow(filepath.Join(r.dir, "README.md"))
}

func TestPluginTutorial(t *testing.T) {
	newReader(t, rig.OwnSSH(t).Bin).follow("../../docs/plugin-tutorial.md")
}

// reader does what a page says, offline and outside the checkout.
type reader struct {
	*testing.T
	dir string
	env []string
}

// newReader puts folders first on PATH.
func newReader(t *testing.T, folders ...string) *reader {
	t.Parallel()
	// Go's own folders and flags stay as they are, so that nothing is compiled twice.
	listing, err := exec.Command("go", "env", "-json", "GOCACHE", "GOMODCACHE", "GOPATH", "GOROOT", "CGO_ENABLED").Output()
	var goEnv map[string]string
	home, homeErr := os.MkdirTemp("", "sbx-home-")
	if err := errors.Join(err, homeErr, json.Unmarshal(listing, &goEnv)); err != nil {
		t.Fatal(err)
	}
	bin := filepath.Join(home, "bin")
	r := &reader{T: t, dir: home, env: []string{
		"HOME=" + home, "SBX_HOME=" + filepath.Join(home, "state"), "GOBIN=" + bin,
		"PATH=" + strings.Join(append(folders, binDir, bin, filepath.Join(goEnv["GOROOT"], "bin"), os.Getenv("PATH")), ":"),
		"DOCKER_HOST=unix://" + filepath.Join(home, "no-engine.sock"),
		"KUBECONFIG=" + filepath.Join(home, "no-cluster"),
		"GOPROXY=off", "GOTOOLCHAIN=local",
		// The whole suite runs on the same code in internal/scaffold/skeleton.
		"GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=false -run=TestConformance/(plugin|owner)/",
	}}
	for name, value := range goEnv {
		r.env = append(r.env, name+"="+value)
	}
	t.Cleanup(func() {
		if err := errors.Join(destroyAll(home, r.env), removeAll(home)); err != nil {
			t.Errorf("cleaning up: %v", err)
		}
	})
	return r
}

func (r *reader) follow(page string) {
	blocks := regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$").FindAllStringSubmatch(r.read(page), -1)
	if len(blocks) == 0 {
		r.Fatalf("%s has no blocks", page)
	}
	for _, block := range blocks {
		switch language, text := block[1], block[2]; language {
		case "console":
			r.console(text)
		case "diff":
			r.edit(text)
		case "go", "hcl": // a whole file, which its first line names
			comment, content, _ := strings.Cut(text, "\n")
			r.write(strings.TrimLeft(comment, "/# "), content)
		default:
			r.Fatalf("cannot follow this block:\n%s", block[0])
		}
	}
}

// console runs each command, which must print the lines below it among others.
// It must fail if, and only if, they show an error or a failed check.
func (r *reader) console(text string) {
	for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
		line, shown, _ := strings.Cut(step, "\n")
		if dir, ok := strings.CutPrefix(line, "cd "); ok {
			r.dir = filepath.Join(r.dir, dir)
			continue
		}
		cmd := exec.Command("sh", "-c", line)
		cmd.Dir, cmd.Env = r.dir, r.env
		output, err := cmd.CombinedOutput()
		if fails := regexp.MustCompile(`(?m)^(Error|Failed): `).MatchString(shown); fails != (err != nil) {
			r.Fatalf("$ %s\n%s(%v)", line, output, err)
		}
		for want := range strings.Lines(shown) {
			if !strings.Contains(string(output), strings.TrimSpace(want)) {
				r.Fatalf("$ %s\n%slacks: %s", line, output, want)
			}
		}
	}
}

// edit applies a diff that has a "--- FILE" line and one hunk, with no numbers.
func (r *reader) edit(diff string) {
	header, hunk, _ := strings.Cut(diff, "\n")
	name := strings.TrimPrefix(header, "--- ")
	var before, after strings.Builder
	for line := range strings.Lines(hunk) {
		if line == "\n" {
			line = " \n"
		}
		if line[0] != '+' {
			before.WriteString(line[1:])
		}
		if line[0] != '-' {
			after.WriteString(line[1:])
		}
	}
	content := r.read(filepath.Join(r.dir, name))
	if strings.Count(content, before.String()) != 1 {
		r.Fatalf("%s does not have exactly one:\n%s", name, &before)
	}
	r.write(name, strings.Replace(content, before.String(), after.String(), 1))
}

func (r *reader) read(path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		r.Fatal(err)
	}
	return string(content)
}

func (r *reader) write(name, content string) {
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600); err != nil {
		r.Fatal(err)
	}
}
