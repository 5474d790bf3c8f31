package rig

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const asRigVariable = "SBX_RIG_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asRigVariable) != "" {
		os.Exit(Main(os.Args[1:]))
	}
	m.Run()
}

// rigCommand is a rig with no services, played by this test binary.
func rigCommand(t *testing.T, command ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self, append([]string{"-only=", "--"}, command...)...)
	cmd.Env = append(os.Environ(), asRigVariable+"=1", strictVariable+"=")
	return cmd
}

func TestExitCode(t *testing.T) {
	for script, want := range map[string]int{"true": 0, "exit 7": 7, "kill -9 $$": 137} {
		cmd := rigCommand(t, "sh", "-c", script)
		if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want {
			t.Errorf("%s: %v, want exit code %d\n%s", script, err, want, output)
		}
	}
}

func TestSkipsAreListedAndFailWhenStrict(t *testing.T) {
	const askVariable = "SBX_RIG_TEST_ASK"
	if os.Getenv(askVariable) != "" {
		Podman(t)
		t.Fatal("got an engine that was left out")
	}
	for setting, want := range map[string]int{"": 0, "1": 1} {
		// The command succeeds either way, so a failure is the rig's own verdict.
		cmd := rigCommand(t, "sh", "-c", asRigVariable+`= "$0" -test.run "$1"; true`, os.Args[0], t.Name())
		cmd.Env = append(cmd.Env, askVariable+"=1", strictVariable+"="+setting)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != want || !strings.Contains(string(output), "  podman: left out by -only\n    "+t.Name()) {
			t.Errorf("strict=%q: %v, want exit code %d and the skip listed\n%s", setting, cmd.ProcessState, want, output)
		}
	}
}

func TestNothingOutlivesTheRig(t *testing.T) {
	if err := canIsolate(); err != nil {
		Skip(t, "namespaces", err.Error())
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			cmd := rigCommand(t, "sh", "-c", `setsid sleep 1000 & echo "$DOCKER_HOST"; wait`)
			pipe, err := cmd.StdoutPipe()
			if err := errors.Join(err, cmd.Start()); err != nil {
				t.Fatal(err)
			}
			output := bufio.NewReader(pipe)
			host, err := output.ReadString('\n')
			if err != nil {
				t.Fatal(err)
			}
			dir := filepath.Dir(filepath.Dir(strings.TrimPrefix(host, "unix://")))
			removeAbandoned()
			if _, err := os.Stat(dir); err != nil {
				t.Errorf("the folder of a living rig: %v", err)
			}

			if err := cmd.Process.Signal(signal); err != nil {
				t.Fatal(err)
			}
			// The pipe ends only when every process that holds it has, the detached one included.
			if _, err := io.Copy(io.Discard, output); err != nil {
				t.Fatal(err)
			}
			if cmd.Wait() == nil {
				t.Error("an interrupted rig reported success")
			}
			if signal == syscall.SIGKILL {
				removeAbandoned()
				// Another rig may have got there first, and not be done yet.
				if held, err := lock(t.Context(), dir); err == nil {
					_ = held.Close()
				}
			}
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is still there: %v", dir, err)
			}
		})
	}
}

func TestRegistryDemandsItsLogin(t *testing.T) {
	address, user, password := Registry(t)
	for password, want := range map[string]int{password: http.StatusOK, "wrong": http.StatusUnauthorized} {
		response, err := http.Get("http://" + user + ":" + password + "@" + address + "/v2/")
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("password %q: %s, want %d", password, response.Status, want)
		}
	}
}

func TestSharedEnginesHaveTheImages(t *testing.T) {
	for _, name := range []string{dockerName, podmanName} {
		t.Run(name, func(t *testing.T) {
			shared := engine{socket: strings.TrimPrefix(sharedEngine(t, name, []string{Debian}), "unix://")}
			for image, want := range map[string]bool{Busybox: true, Empty: true, Debian: true, "sbx.test/other": false} {
				if shared.has(t.Context(), image) != want {
					t.Errorf("has %s: want %v", image, want)
				}
			}
		})
	}
}

func TestOwnDockerStopsAlone(t *testing.T) {
	daemon := OwnDocker(t)
	own := engineIn(daemon.dir)
	daemon.Stop()
	if own.ping(t.Context()) == nil {
		t.Error("the stopped engine answers")
	}
	if err := (engine{socket: strings.TrimPrefix(Docker(t), "unix://")}).ping(t.Context()); err != nil {
		t.Errorf("the shared engine: %v", err)
	}
	daemon.Start()
	if !own.has(t.Context(), Busybox) {
		t.Error("the restarted engine has lost its image")
	}
	if _, err := net.InterfaceByName("docker0"); err != nil {
		t.Errorf("the shared engine's bridge: %v", err)
	}
}

func TestFindMirror(t *testing.T) {
	list := filepath.Join(t.TempDir(), "mirrors")
	if err := os.WriteFile(list, []byte("# nearest first\nhttp://near.example.com/os/\tpriority:1\nhttp://far.example.com/os/\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for sources, want := range map[string]string{
		"one-security main http://example.com/security/\none main http://example.com/os/\n": "http://example.com/os",
		"one main mirror+file:" + list + "/\n":                                              "http://near.example.com/os",
		"two main http://example.com/os/\n":                                                 "",
	} {
		if got, err := findMirror(sources, "one"); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v, want %q", sources, got, err, want)
		}
	}
}

// Only what is in the rig's folder is removed after the rig has been killed.
func TestPostgresIsInTheRigsFolder(t *testing.T) {
	if address := Postgres(t); !strings.Contains(address, url.QueryEscape(require(t, postgresName).Dir)) {
		t.Errorf("it is at %s", address)
	}
}
