//go:build interop

// Package compose runs each stack of testdata under Compose, and then converted under the sbx of `make build`.
package compose

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

type stack struct {
	pages map[string]string // at the published port
	// A command in the place to work in.
	workplace, line, prints string
}

var stacks = map[string]stack{
	"database": {
		pages:     map[string]string{"/cgi-bin/stock": "Corner shop: stock\nshop|apples|13\nshop|pears|15\n"},
		workplace: "web", line: `pwd; ls cgi-bin; psql "$DATABASE_URL" -Atc "SELECT sum(count) FROM items"`, prints: "/srv\nstock\n28\n",
	},
	"proxy": {pages: map[string]string{
		"/cgi-bin/to/blue/name": "I am blue\n", "/cgi-bin/to/green/name": "I am green\n",
		"/cgi-bin/to/blue/cgi-bin/peer": "blue heard: I am green\n", "/cgi-bin/to/green/cgi-bin/peer": "green heard: I am blue\n",
	}},
	"stages": {
		pages:     map[string]string{"/pages/index.txt": "hello\n", "/pages/built/page": "HELLO\nsecond edition\n"},
		workplace: "site", line: "id -un; cat pages/built/page", prints: "nobody\nHELLO\nsecond edition\n",
	},
}

func findCompose(t *testing.T) []string {
	for _, command := range [][]string{{"/opt/sbx-compose-2/bin/docker-compose"}, {"docker", "compose"}, {"docker-compose"}} {
		if exec.Command(command[0], append(command[1:], "version")...).Run() == nil {
			return command
		}
	}
	rig.Skip(t, "Compose", "it is not installed")
	return nil
}

func TestSameAnswers(t *testing.T) {
	t.Setenv("DOCKER_HOST", rig.Docker(t, rig.PostgresImage))
	t.Setenv("SBX_HOME", t.TempDir())
	compose := findCompose(t)
	sbx, err := filepath.Abs("../../bin/sbx")
	if err != nil {
		t.Fatal(err)
	}
	// The rig has no registry to pull the image of a sandbox that names none.
	run(t, ".", "docker", "tag", rig.Busybox, "debian:stable-slim")

	for name, s := range stacks {
		copied := func(t *testing.T) string {
			dir := filepath.Join(t.TempDir(), name)
			if err := os.CopyFS(dir, os.DirFS("testdata/"+name)); err != nil {
				t.Fatal(err)
			}
			return dir
		}
		t.Run(name+"/compose", func(t *testing.T) {
			dir := copied(t)
			t.Cleanup(func() { run(t, dir, slices.Concat(compose, []string{"down", "--volumes", "--timeout", "0"})...) })
			run(t, dir, slices.Concat(compose, []string{"up", "--detach"})...)
			s.check(t, dir, slices.Concat(compose, []string{"exec", "-T", s.workplace}))
		})
		t.Run(name+"/sbx", func(t *testing.T) {
			dir := copied(t)
			if report := run(t, dir, sbx, "init", "--from", "compose.yaml", "--json"); strings.Contains(report, `"essential":true`) {
				t.Errorf("something essential is left out: %s", report)
			}
			t.Log(run(t, dir, "cat", "sbx.hcl"))
			t.Cleanup(func() { run(t, dir, sbx, "destroy", "--auto-approve", "--caches") })
			run(t, dir, sbx, "apply", "--auto-approve")
			s.check(t, dir, []string{sbx, "exec", s.workplace, "--"})
			run(t, dir, sbx, "plan", "--detailed-exitcode")
		})
	}
}

func (s stack) check(t *testing.T, dir string, enter []string) {
	for path, want := range s.pages {
		// Compose does not wait for a server to listen.
		got := get(path)
		for deadline, tick := time.Now().Add(30*time.Second), time.Tick(100*time.Millisecond); got != want && time.Now().Before(deadline); got = get(path) {
			<-tick
		}
		if got != want {
			t.Fatalf("%s is %q, want %q", path, got, want)
		}
	}
	if s.workplace != "" {
		if got := run(t, dir, append(enter, "sh", "-c", s.line)...); got != s.prints {
			t.Errorf("%s prints %q, want %q", s.line, got, s.prints)
		}
	}
}

func get(path string) string {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://127.0.0.1:8080" + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // one that is cut short is wrong
	return string(body)
}

func run(t *testing.T, dir string, words ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", words, err, stdout, &stderr)
	}
	return string(stdout)
}
