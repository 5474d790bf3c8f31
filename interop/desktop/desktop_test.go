//go:build interop

// Package desktop runs examples/desktop as it is, with the rig's engine, the sbx of
// `make build` and the packages that mirror.sh has fetched.
package desktop

import (
	"bytes"
	"flag"
	"image/png"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

var screenshot = flag.String("screenshot", "", "save the screenshot in this `file`")

func TestDesktop(t *testing.T) {
	t.Setenv("DOCKER_HOST", rig.Docker(t, rig.Debian))
	t.Setenv("SBX_HOME", t.TempDir())
	makeBaseImage(t)
	t.Cleanup(func() { output(t, sbx(t, "destroy", "--auto-approve")) })
	output(t, sbx(t, "apply", "--auto-approve"))
	output(t, sbx(t, "plan", "--detailed-exitcode"))
	// The display must also come back from the files that its last run left.
	output(t, sbx(t, "stop", "desktop"))
	output(t, sbx(t, "start", "desktop"))

	t.Run("an agent uses it", useAsAgent)
	t.Run("a browser reaches it", useAsBrowser)
}

// makeBaseImage gives the name in the example's FROM line to the rig's Debian, with the packages
// as its only apt source.
func makeBaseImage(t *testing.T) {
	const addSource = `echo 'deb [trusted=yes] copy:/packages ./' >/etc/apt/sources.list`
	docker := func(args ...string) { output(t, exec.Command("docker", args...)) }
	docker("run", "--name", "base", "--network", "none", rig.Debian, "sh", "-c", addSource)
	docker("cp", "../../.cache/desktop", "base:/packages")
	docker("commit", "base", "debian:bookworm-slim")
	docker("rm", "base")
}

func useAsAgent(t *testing.T) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: sbx(t, "mcp")}, nil)
	must(t, err)
	defer session.Close()
	call := func(tool, argument, value string) *mcp.CallToolResult {
		t.Helper()
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: map[string]any{argument: value}})
		must(t, err)
		if fields, _ := result.StructuredContent.(map[string]any); result.IsError || tool == "run_command" && fields["exit_code"] != 0.0 {
			t.Fatalf("%s %s: %+v", tool, value, result.Content[0])
		}
		return result
	}
	// bluePixels takes a screenshot, as the sandbox's description says to.
	bluePixels := func() (count int) {
		call("run_command", "command", "scrot --overwrite /tmp/screen.png")
		var data []byte
		for _, content := range call("read_file", "path", "/tmp/screen.png").Content {
			if image, ok := content.(*mcp.ImageContent); ok {
				data = image.Data
			}
		}
		screen, err := png.Decode(bytes.NewReader(data))
		must(t, err)
		if size := screen.Bounds().Size(); size.X != 1280 || size.Y != 800 {
			t.Fatalf("the screen's size is %v", size)
		}
		if *screenshot != "" {
			must(t, os.WriteFile(*screenshot, data, 0o644))
		}
		for i := range 1280 * 800 {
			if r, g, b, _ := screen.At(i%1280, i/1280).RGBA(); r == 0 && g == 0 && b == 0xffff {
				count++
			}
		}
		return count
	}

	if count := bluePixels(); count != 0 {
		t.Fatalf("the empty desktop has %d blue pixels", count)
	}
	call("start_job", "command", "xterm -bg '#0000ff' -fg white -fa Monospace -fs 14")
	// Only a window manager can activate a window.
	call("run_command", "command", "xdotool search --sync --onlyvisible --class xterm windowactivate --sync")
	call("run_command", "command", `xdotool type 'id -un | tee typed' && xdotool key Return && until grep -qx desktop typed; do sleep 0.1; done`)
	for deadline := time.Now().Add(time.Minute); bluePixels() < 100_000; {
		if time.Now().After(deadline) {
			t.Fatal("the terminal is not in the screenshot")
		}
	}
}

func useAsBrowser(t *testing.T) {
	url := strings.Trim(output(t, sbx(t, "output", "url", "--json")), `"`)
	for path, want := range map[string]string{"/": "url=vnc.html", "/vnc.html": "noVNC"} {
		response, err := http.Get(url + path)
		must(t, err)
		page, err := io.ReadAll(response.Body)
		if _ = response.Body.Close(); err != nil || !bytes.Contains(page, []byte(want)) {
			t.Errorf("%s lacks %q: %v\n%s", path, want, err, page)
		}
	}
	if _, err := logIn(url, "mistaken"); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("with a wrong password: %v", err)
	}
	size, err := logIn(url, output(t, sbx(t, "exec", "-c", "cat ~/password")))
	if must(t, err); size != [2]uint16{1280, 800} {
		t.Errorf("over VNC the screen's size is %v", size)
	}
}

func sbx(t *testing.T, args ...string) *exec.Cmd {
	program, err := filepath.Abs("../../bin/sbx")
	must(t, err)
	cmd := exec.Command(program, args...)
	cmd.Dir = "../../examples/desktop"
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
