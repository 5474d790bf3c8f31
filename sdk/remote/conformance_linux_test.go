package remote_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// someChecks are those of make test. make interop runs them all.
const someChecks = `^(lifecycle/(create-is-ready|racing-creates|destroy-ends-commands)|owner/destroy|outage/is-not|recovery/killed-plugin|` +
	`stop/(keeps-files|is-reported)|stopped-files/are-owned|update/keeps|lifetime/is-reported|streams/are-(live|binary)|process/cancel-takes-the-tree|secrets/are-in-no-record)`

func TestSSHBackendOfTheTutorial(t *testing.T) {
	page := must(os.ReadFile("../../docs/plugin-tutorial.md"))(t)
	block := regexp.MustCompile("(?s)```go\n// main.go\n(// Command sbx-plugin-ssh.*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatal("the tutorial has no ssh backend")
	}
	if wantShort(t, block[1]); !rig.WholeMatrix() {
		t.Skip("the tutorial's own test uses it; make interop runs the suite on it")
	}
	program, server := build(t, block[1]), rig.OwnSSH(t)
	passSuite(t, server.Home, conformance.Target{
		Name: "ssh",
		Command: func() *exec.Cmd {
			cmd := exec.Command(program)
			cmd.Env = append(os.Environ(), "PATH="+server.Bin+":"+os.Getenv("PATH"))
			return cmd
		},
		BackendSettings: settings("host", "build.example.com"),
		Outage:          conformance.Outage{Settings: settings("host", rig.SSHRoutedHost), Cut: server.Route.Cut},
	})
}

func TestHTTPBackend(t *testing.T) {
	source := must(os.ReadFile("example/main.go"))(t)
	wantShort(t, source)
	program, api := build(t, source), &execAPI{home: t.TempDir(), token: rand.Text()}
	server := httptest.NewServer(api)
	defer server.Close()
	route := rig.NewRoute(t, "tcp", server.Listener.Addr().String())
	passSuite(t, api.home, conformance.Target{
		Name: "http", Command: func() *exec.Cmd { return exec.Command(program) },
		BackendSettings: settings("url", server.URL, "token", api.token),
		Outage:          conformance.Outage{Settings: settings("url", "http://"+route.Address, "token", api.token), Cut: route.Cut},
		Records:         api.records,
	})
}

func wantShort(t *testing.T, source []byte) {
	if lines := bytes.Count(source, []byte("\n")); lines > 150 {
		t.Errorf("the plugin has %d lines", lines)
	}
}

// build takes the whole source of a plugin.
func build(t *testing.T, source []byte) (program string) {
	if testing.Short() {
		t.Skip("builds a plugin")
	}
	t.Parallel()
	program = filepath.Join(t.TempDir(), "plugin")
	check(t, os.WriteFile(program+".go", source, 0o600))
	if output, err := exec.Command("go", "build", "-o", program, program+".go").CombinedOutput(); err != nil {
		t.Fatalf("%s(%v)", output, err)
	}
	return program
}

func settings(pairs ...string) sdk.Settings {
	all := sdk.Settings{}
	for i := 0; i < len(pairs); i += 2 {
		all[pairs[i]] = []byte(strconv.Quote(pairs[i+1]))
	}
	return all
}

func passSuite(t *testing.T, home string, target conformance.Target) {
	if !rig.WholeMatrix() {
		target.Only = regexp.MustCompile(someChecks)
	}
	target.FreezeGuest = func(ctx context.Context, sandbox sdk.Sandbox) (func(), error) {
		pid, err := guestOf(sandbox)
		if err != nil {
			return nil, err
		}
		return rig.Freeze(ctx, pid)
	}
	t.Run("suite", func(t *testing.T) {
		report := conformance.Test(t, target)
		t.Logf("%d passed, %d skipped", report.Count(conformance.StatusPass), report.Count(conformance.StatusSkip))
	})
	wantEntries(t, filepath.Join(home, ".local/state/sbx-remote/sandboxes"), 0)
}

// guestOf finds a guest by the lock that it holds.
func guestOf(sandbox sdk.Sandbox) (pid int, err error) {
	if pid, _, err = hostfs.LockHolder(filepath.Join(sandbox.WorkspacePath, "../lock")); err != nil || pid <= 0 {
		return 0, cmp.Or(err, errors.New("no guest holds the sandbox's lock"))
	}
	return pid, nil
}

// execAPI is a stand-in for a service that runs commands. They have no input, their output is
// text and is cut at a limit, and they are logged.
type execAPI struct {
	home, token string

	mu  sync.Mutex
	log []string // the latest commands and outputs
}

func (a *execAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const maxLine, maxOutput, logged = 100_000, 500_000, 500
	var req struct{ Command string }
	switch {
	case r.Header.Get("Authorization") != "Bearer "+a.token:
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method != http.MethodPost || r.URL.Path != "/exec" || json.NewDecoder(r.Body).Decode(&req) != nil || len(req.Command) > maxLine:
		w.WriteHeader(http.StatusBadRequest)
	default:
		cmd := shell(context.WithoutCancel(r.Context()), a.home, req.Command)
		stdout, _ := cmd.Output() // the exit code is in the answer
		stdout = stdout[:min(len(stdout), maxOutput)]
		a.mu.Lock()
		a.log = append(a.log[max(0, len(a.log)-logged):], req.Command, string(stdout))
		a.mu.Unlock()
		_ = json.NewEncoder(w).Encode(map[string]any{"stdout": string(stdout), "exit_code": cmd.ProcessState.ExitCode()})
	}
}

func (a *execAPI) records(context.Context, sdk.Ref) (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return decoded(strings.Join(a.log, "\n")), nil
}
