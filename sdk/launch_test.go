package sdk_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// morePlayers takes over the process if it was started to play another part.
var morePlayers = func() {}

// TestMain lets the test binary play a plugin, or a plugin's host.
func TestMain(m *testing.M) {
	morePlayers()
	switch os.Args[len(os.Args)-1] {
	case "plugin":
		sdk.Serve(minimal{})
	case "chatty":
		fmt.Println("Welcome to my plugin!")
		sdk.Serve(minimal{})
	case "newer", "older":
		fmt.Printf("1|%d|unix|/nowhere|grpc\n", map[string]int{"newer": 2}[os.Args[1]])
		_, _ = io.Copy(io.Discard, os.Stdin)
	case "failing":
		fmt.Fprintln(os.Stderr, "cannot find my licence")
		os.Exit(3)
	case "host":
		_, err := sdk.Launch(context.Background(), sdk.LaunchOptions{Command: func() *exec.Cmd {
			cmd := playing("plugin")()
			cmd.ExtraFiles = []*os.File{os.Stdout} // the test sees this close when the plugin exits
			return cmd
		}})
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		os.Exit(m.Run())
	}
}

func playing(part string) func() *exec.Cmd {
	return func() *exec.Cmd { return exec.Command(os.Args[0], part) }
}

// minimal implements only what the tests call.
type minimal struct{ sdk.Backend }

func (minimal) Describe(context.Context) (sdk.Description, error) { panic("out of cheese") }

// List dies of an error that no panic announces, as concurrent writes to a map do.
func (minimal) List(context.Context, sdk.ListRequest) ([]sdk.Sandbox, error) {
	new(sync.Mutex).Unlock()
	return nil, nil
}

func (minimal) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) {
	return minimal{}, nil
}

func (minimal) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelFull: sdk.Supported("nothing"), sdk.CapNetworkOpen: sdk.Supported("nothing"),
		sdk.CapNetworkNone: sdk.Unsupported("no firewall", "install one"), sdk.CapCaches: sdk.Supported("nothing"),
	}}, nil
}

func (minimal) Inspect(_ context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	return sdk.Sandbox{}, fmt.Errorf("looking: %w", sdk.Errorf(sdk.Code(ref.BackendID), "caf\xe9"))
}

func launch(t *testing.T) (*sdk.Client, sdk.ClientBackend) {
	t.Helper()
	client, err := sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "demo", Command: playing("plugin")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	backend, err := client.Configure(t.Context(), sdk.ConfigureRequest{})
	if err != nil {
		t.Fatal(err)
	}
	return client, backend.(sdk.ClientBackend)
}

func wantError(t *testing.T, err error, code sdk.Code, parts ...string) {
	t.Helper()
	if sdk.CodeOf(err) != code {
		t.Fatalf("got %q: %v; want %q", sdk.CodeOf(err), err, code)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("the error lacks %q: %v", part, err)
		}
	}
}

func TestPluginThatDoesNotStartIsNamedAndQuoted(t *testing.T) {
	for part, quote := range map[string]string{"chatty": `"Welcome to my plugin!"`, "failing": "cannot find my licence"} {
		_, err := sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "demo", Command: playing(part)})
		wantError(t, err, sdk.CodeUnavailable, `plugin "demo"`, quote)
	}
}

func TestAnotherProtocolNamesBothVersionsAndTheFix(t *testing.T) {
	for part, want := range map[string][]string{"newer": {"speaks version 2", "upgrade sbx"}, "older": {"speaks version 0", "upgrade the plugin"}} {
		_, err := sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "demo", Command: playing(part)})
		wantError(t, err, sdk.CodeUnsupported, append(want, `plugin "demo"`, "this sbx speaks version 1")...)
	}
}

func TestHostThatAnotherProgramsPluginStarted(t *testing.T) {
	t.Setenv("PLUGIN_CLIENT_CERT", "theirs")
	t.Setenv("PLUGIN_MULTIPLEX_GRPC", "true")
	t.Setenv("PLUGIN_UNIX_SOCKET_GROUP", "no such group")
	launch(t)
}

func TestCrashIsAnOutageWithTheLastOutput(t *testing.T) {
	client, _ := launch(t)
	_, err := client.Describe(t.Context())
	wantError(t, err, sdk.CodeUnavailable, `plugin "demo" crashed`, "panic: out of cheese")

	_, backend := launch(t)
	_, err = backend.List(t.Context(), sdk.ListRequest{Owner: "a"})
	wantError(t, err, sdk.CodeUnavailable, `plugin "demo" crashed`, "fatal error: sync: unlock of unlocked mutex")
}

func TestErrorsKeepTheirKindAndText(t *testing.T) {
	_, backend := launch(t)
	for _, code := range []sdk.Code{sdk.CodeNotFound, sdk.CodeUnavailable, "from_the_future"} {
		_, err := backend.Inspect(t.Context(), sdk.Ref{ID: "a", Owner: "b", BackendID: string(code)})
		wantError(t, err, code, "looking: caf\xe9")
	}
}

// minimal would crash on any of these calls, so the SDK is what answers.
func TestSDKRefusesBeforeThePluginIsAsked(t *testing.T) {
	_, backend := launch(t)
	ref := sdk.Ref{ID: "a", Owner: "b"}
	wantError(t, backend.Destroy(t.Context(), sdk.DestroyRequest{Ref: sdk.Ref{ID: "../a", Owner: "b"}}), sdk.CodeInvalid)
	_, err := backend.Stop(t.Context(), ref)
	wantError(t, err, sdk.CodeUnsupported)
	closed := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkNone}}}
	_, err = backend.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: closed})
	wantError(t, err, sdk.CodeUnsupported, "network.none", "no firewall", "install one")

	open := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
	cached := sdk.Spec{Policy: open.Policy, Caches: []sdk.Cache{{Key: "../up", Path: "/cache"}}}
	_, err = backend.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: cached})
	wantError(t, err, sdk.CodeInvalid, `cache key "../up"`)
	wantError(t, backend.RemoveCache(t.Context(), sdk.RemoveCacheRequest{Key: "../up"}), sdk.CodeInvalid, `cache key "../up"`)

	for current, want := range map[*sdk.Spec]sdk.Impact{&open: sdk.ImpactNone, &closed: sdk.ImpactReplace} {
		review, err := backend.Review(t.Context(), sdk.ReviewRequest{Spec: open, Current: current})
		if err != nil || review.Impact != want {
			t.Errorf("from %v: impact %v, %v; want %v", current.Policy, review.Impact, err, want)
		}
	}
}

func TestPluginEndsWithAKilledHostAndLeavesNoSocket(t *testing.T) {
	temp, err := os.MkdirTemp("", "sbx") // short enough to be used for the socket
	if err != nil {
		t.Fatal(err)
	}
	watch, inherited, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer watch.Close()
	host := playing("host")()
	host.Env, host.Stdout = append(os.Environ(), "TMPDIR="+temp), inherited
	if _, err := host.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(host.Start(), inherited.Close(), watch.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(watch)
	line, _ := output.ReadString('\n')
	_, _ = host.Process.Kill(), host.Wait()
	if line != "<nil>\n" {
		t.Fatalf("the host said %q", line)
	}
	if _, err := io.Copy(io.Discard, output); err != nil {
		t.Errorf("the plugin outlived its host: %v", err)
	}
	if err := os.Remove(temp); err != nil {
		t.Errorf("something is left: %v", err)
	}
}
