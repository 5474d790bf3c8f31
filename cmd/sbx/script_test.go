//go:build linux

package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// binDir holds the sbx under test.
var binDir string

func TestMain(m *testing.M) {
	testscript.Main(withBinary{m}, map[string]func(){"as-user": asUser})
}

// withBinary builds sbx once for all the tests.
type withBinary struct{ *testing.M }

func (m withBinary) Run() int {
	if flag.Parse(); testing.Short() {
		return 0 // every test here runs the real program
	}
	if signal.Ignored(os.Interrupt) { // as in a background job, and the scripts' programs would inherit that
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	var err error
	if binDir, err = os.MkdirTemp("", "sbx-bin-"); err == nil {
		defer removeAll(binDir) //nolint:errcheck // there is no test left to fail
		build := exec.Command("go", "build", "-o", filepath.Join(binDir, "sbx"), ".")
		build.Stderr = os.Stderr
		err = errors.Join(os.Chmod(binDir, 0o755), build.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building sbx:", err)
		return 1
	}
	return m.M.Run()
}

// TestScripts runs testdata/script. Its README lists the commands.
func TestScripts(t *testing.T) {
	goRoot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	examples, err := filepath.Abs("../../examples")
	if err != nil {
		t.Fatal(err)
	}
	runScripts(t, testscript.Params{Dir: "testdata/script"}, map[string]string{"GO_ROOT": strings.TrimSpace(string(goRoot)), "EXAMPLES": examples})
}

func runScripts(t *testing.T, params testscript.Params, variables map[string]string) {
	params.Cmds, params.RequireExplicitExec, params.RequireUniqueNames = scriptCommands(), true, true
	params.Setup = func(env *testscript.Env) error { return setUp(env, variables) }
	testscript.Run(t, params)
}

// testKey finds the script's testing.TB.
type testKey struct{}

// setUp gives a script its own home and state, outside its project.
func setUp(env *testscript.Env, variables map[string]string) error {
	home, err := os.MkdirTemp("", "sbx-home-")
	if err != nil {
		return err
	}
	env.Setenv("HOME", home)
	env.Setenv("SBX_HOME", filepath.Join(home, "state"))
	env.Setenv("PATH", binDir+string(os.PathListSeparator)+env.Getenv("PATH"))
	env.Setenv("TERM", "xterm")
	env.Setenv("MARK", "mark-"+rand.Text())
	// Never an engine that the tests did not start.
	env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(home, "no-engine.sock"))
	env.Setenv("KUBECONFIG", filepath.Join(home, "no-cluster"))
	for name, value := range variables {
		env.Setenv(name, value)
	}
	env.Values[enginesKey{}] = &ownEngines{}
	running := jobs{}
	env.Values[jobsKey{}], env.Values[testKey{}] = running, env.T()
	env.Defer(func() {
		running.end()
		if err := errors.Join(destroyAll(home, env.Vars), removeAll(home)); err != nil {
			env.T().(testing.TB).Errorf("cleaning up: %v", err)
		}
	})
	return nil
}

// destroyAll destroys what a script left, as the user who owns its home.
func destroyAll(home string, environ []string) error {
	sbx := func(args ...string) ([]byte, error) {
		cmd := exec.Command(filepath.Join(binDir, "sbx"), args...)
		cmd.Env, cmd.Dir, cmd.SysProcAttr = environ, home, asOwnerOf(home)
		output, err := cmd.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("sbx %s: %w\n%s", strings.Join(args, " "), err, output)
		}
		return output, err
	}
	output, err := sbx("ls", "--all", "--json")
	if err != nil {
		return err
	}
	var left struct {
		Sandboxes []struct{ Address, Project, Instance string }
	}
	if err := json.Unmarshal(output, &left); err != nil {
		return err
	}
	var failures error
	for _, s := range left.Sandboxes {
		if _, err := sbx("destroy", "--project", s.Project, "--instance", s.Instance, "--auto-approve"); err != nil {
			// One that cannot be destroyed must at least be stopped.
			_, stopErr := sbx("stop", "-C", s.Project, "--instance", s.Instance, s.Address)
			failures = errors.Join(failures, err, stopErr)
		}
	}
	return failures
}

// removeAll also removes folders that are not writable.
func removeAll(root string) error {
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(path, 0o700)
		}
		return err
	})
	return errors.Join(err, os.RemoveAll(root))
}
