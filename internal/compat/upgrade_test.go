//go:build linux

package compat_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// TestUpgrade runs the scripts in testdata. Each starts with a released sbx on
// PATH, and its "upgrade" command installs today's in the same place.
func TestUpgrade(t *testing.T) {
	if testing.Short() {
		t.Skip("builds each release, and starts sandboxes")
	}
	today := build(t, checkout)
	forEachRelease(t, func(t *testing.T, source string) {
		u := upgrade{from: build(t, source), to: today}
		for _, backend := range []string{"localproc", "docker"} {
			for _, state := range []string{"sqlite", "postgres"} {
				t.Run(backend+"/"+state, func(t *testing.T) {
					variables := map[string]string{"BACKEND": backend}
					if backend == "docker" {
						variables["DOCKER_HOST"] = rig.Docker(t, rig.PostgresImage)
						variables["IMAGE"], variables["POSTGRES_IMAGE"] = rig.Busybox, rig.PostgresImage
					}
					u.runScripts(t, "testdata/state", state == "postgres", variables)
				})
			}
		}
		t.Run("plugin", func(t *testing.T) {
			root, err := filepath.Abs(checkout)
			must(t, err)
			variables := map[string]string{"RELEASED_SOURCE": source, "TODAYS_SOURCE": root, "GOPROXY": "off", "GOTOOLCHAIN": "local"}
			// With the same folders and flags, Go compiles no dependency again.
			for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS", "CGO_ENABLED"} {
				variables[name] = strings.TrimSpace(run(t, ".", "go", "env", name))
			}
			variables["GOFLAGS"] += " -buildvcs=false"
			u.runScripts(t, "testdata/plugin", false, variables)
		})
	})
}

func build(t *testing.T, source string) string {
	program := filepath.Join(t.TempDir(), "sbx")
	run(t, source, "go", "build", "-buildvcs=false", "-o", program, "./cmd/sbx")
	return program
}

// An upgrade is the paths of two sbx programs.
type upgrade struct{ from, to string }

type testKey struct{}

func (u upgrade) runScripts(t *testing.T, dir string, sharedState bool, variables map[string]string) {
	testscript.Run(t, testscript.Params{
		Dir: dir, RequireExplicitExec: true, RequireUniqueNames: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"upgrade": u.install, "capture": capture, "sql": query, "needs-postgres": needsPostgres,
		},
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			own := maps.Clone(variables)
			if sharedState {
				own["SBX_STATE"] = rig.Postgres(t)
			}
			home, err := os.MkdirTemp("", "sbx-home-")
			if err != nil {
				return err
			}
			env.Setenv("HOME", home)
			env.Setenv("SBX_HOME", filepath.Join(home, "state"))
			env.Setenv("PATH", home+string(os.PathListSeparator)+env.Getenv("PATH"))
			// Never an engine that the tests did not start.
			env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(home, "no-engine.sock"))
			for name, value := range own {
				env.Setenv(name, value)
			}
			env.Values[testKey{}] = t
			env.Defer(func() {
				if err := errors.Join(destroy(env), hostfs.RemoveTree(home)); err != nil {
					t.Errorf("cleaning up: %v", err)
				}
			})
			return os.Link(u.from, filepath.Join(home, "sbx"))
		},
	})
}

// destroy removes what a failed script left running.
func destroy(env *testscript.Env) error {
	cmd := exec.Command(filepath.Join(env.Getenv("HOME"), "sbx"), "destroy", "--auto-approve")
	cmd.Dir, cmd.Env = env.WorkDir, env.Vars
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// install is the command "upgrade".
func (u upgrade) install(ts *testscript.TestScript, _ bool, _ []string) {
	installed := filepath.Join(ts.Getenv("HOME"), "sbx")
	ts.Check(os.Remove(installed))
	ts.Check(os.Link(u.to, installed))
}

// capture is the command "capture VAR REGEXP". It sets VAR to the first group that matches in stdout.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if len(match) < 2 {
		ts.Fatalf("no match for %#q in stdout", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// query is the command "sql URL ADDRESS STATEMENT". It connects to ADDRESS with the
// URL's credentials, and prints each row.
func query(ts *testscript.TestScript, _ bool, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	target, err := url.Parse(args[0])
	ts.Check(err)
	target.Host = args[1]
	conn, err := pgx.Connect(ctx, target.String())
	ts.Check(err)
	defer conn.Close(ctx) //nolint:errcheck // the result has been read
	rows, err := conn.Query(ctx, args[2])
	ts.Check(err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	ts.Check(err)
	fmt.Fprintln(ts.Stdout(), strings.Join(values, "\n"))
}

// needsPostgres skips the script unless this machine can run a PostgreSQL server.
func needsPostgres(ts *testscript.TestScript, _ bool, _ []string) {
	rig.Postgres(ts.Value(testKey{}).(testing.TB))
}
