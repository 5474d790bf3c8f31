//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

const agentConfiguration = `
variable "backend" { default = "localproc" }
variable "image" { default = "" }
variable "token" { sensitive = true }

policy "tight" {
  level = "workspace-write"
  exec {
    deny         = ["git push *"]
    timeout      = "10m"
    output_limit = "2MiB"
  }
}
sandbox "work" {
  description = "For the shop's tests."
  backend     = var.backend
  policy      = policy.tight
  secrets     = { TOKEN = var.token }
  config "docker" { image = var.image }
  workspace { source = "app" }
  setup "count" { run = "echo ran >>~/setups" }
  service "web" {
    command   = "exec python3 -m http.server 8000"
    port      = 8000
    on_demand = true
  }
}
sandbox "lasting" {
  depends_on = [sandbox.work]
  lifecycle { reuse = "instance" }
}
sandbox "broken" {
  setup "check" { run = "cat ready" }
  workspace { source = "later" }
}
`

// agent is a client of one `sbx mcp`, in a project of its own.
type agent struct {
	*testing.T
	*mcp.ClientSession
	dir string
	env []string

	progress chan struct{} // has a value once a call has reported some
}

type arguments = map[string]any

const agentToken = "hush-6f1d0c"

func newAgent(t *testing.T, env ...string) *agent {
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		rig.Skip(t, "python3", "it is not installed")
	}
	home := t.TempDir()
	a := &agent{T: t, dir: t.TempDir(), env: append([]string{
		"PATH=/usr/bin:/bin", "HOME=" + home, "SBX_HOME=" + home + "/state", "DOCKER_HOST=unix://" + home + "/none", "SBX_VAR_token=" + agentToken,
	}, env...)}
	for name, content := range map[string]string{"sbx.hcl": agentConfiguration, "app/src/a.txt": "one\ntwo\ntwo\n", "later/.keep": ""} {
		a.put(name, content)
	}
	t.Cleanup(func() { a.check(destroyAll(home, a.env)) })
	return a
}

func (a *agent) check(err error) {
	a.Helper()
	if err != nil {
		a.Fatal(err)
	}
}

func (a *agent) put(name, content string) {
	a.check(os.MkdirAll(filepath.Dir(filepath.Join(a.dir, name)), 0o755))
	a.check(os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o644))
}

func (a *agent) command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(binDir, "sbx"), args...)
	cmd.Dir, cmd.Env = a.dir, a.env
	return cmd
}

func (a *agent) sbx(args ...string) string {
	a.Helper()
	output, err := a.command(args...).CombinedOutput()
	if err != nil {
		a.Fatalf("sbx %q: %v\n%s", args, err, output)
	}
	return string(output)
}

// connect starts a server. Closing the session waits for it to end.
func (a *agent) connect(names ...string) {
	progress := make(chan struct{}, 1)
	a.progress = progress
	options := &mcp.ClientOptions{ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) {
		select {
		case progress <- struct{}{}:
		default:
		}
	}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, options).Connect(a.Context(),
		&mcp.CommandTransport{Command: a.command(append([]string{"mcp"}, names...)...), TerminateDuration: time.Minute}, nil)
	a.check(err)
	a.ClientSession = session
	a.Cleanup(func() { _ = session.Close() }) // the test may have closed it
}

type listed struct{ Address, Instance string }

func (a *agent) sandboxes() []listed {
	output, err := a.command("ls", "--all", "--json").Output()
	a.check(err)
	var all struct{ Sandboxes []listed }
	a.check(json.Unmarshal(output, &all))
	return all.Sandboxes
}

// expect calls a tool, and looks for each part in the text of its result. It may run beside others.
func (a *agent) expect(fails bool, tool string, with arguments, parts ...string) *mcp.CallToolResult {
	a.Helper()
	result, err := a.CallTool(a.Context(), &mcp.CallToolParams{Name: tool, Arguments: with})
	if err != nil {
		a.Errorf("%s %v: %v", tool, with, err)
		return &mcp.CallToolResult{}
	}
	var texts []string
	for _, content := range result.Content {
		if content, ok := content.(*mcp.TextContent); ok {
			texts = append(texts, content.Text)
		}
	}
	text := strings.Join(texts, "")
	if len(text) > 50_000 {
		a.Errorf("%s %.200v gave %d bytes", tool, with, len(text))
	}
	if result.IsError != fails || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
		a.Errorf("%s %.200v gave (error: %t) %.2000s\nwant (error: %t) %q", tool, with, result.IsError, text, fails, parts)
	}
	return result
}

const works, fails = false, true

func TestMCPTools(t *testing.T) {
	t.Parallel()
	t.Run("localproc", func(t *testing.T) { useEveryTool(newAgent(t), "programs of the user's machine") })
	t.Run("docker", func(t *testing.T) {
		useEveryTool(newAgent(t, "DOCKER_HOST="+rig.Docker(t, rig.Debian), "SBX_VAR_backend=docker", "SBX_VAR_image="+rig.Debian), strings.TrimSuffix(rig.Debian, ":latest"))
	})
}

func useEveryTool(a *agent, system string) {
	a.connect("work")
	tools, err := a.ListTools(a.Context(), nil)
	a.check(err)
	described, err := json.Marshal(tools)
	a.check(err)
	for _, part := range []string{"For the shop's tests.", system, "/bin/sh -c", "/workspace", "Network: none", "at most 600 s", "git push", "web on port 8000", "TOKEN"} {
		if !bytes.Contains(described, []byte(part)) {
			a.Errorf("the tools do not mention %q: %s", part, described)
		}
	}
	if len(tools.Tools) != 16 || bytes.Contains(described, []byte(agentToken)) || len(a.sandboxes()) > 0 {
		a.Fatalf("want 16 tools, no secret and no sandbox yet: %s", described)
	}
	if bytes.Contains(described, []byte(`"type":[`)) {
		a.Errorf("a schema has a list of types: %s", described)
	}

	// An edit of the file after the start changes nothing, and the first calls share one sandbox.
	a.put("sbx.hcl", `sandbox "work" {}`)
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() {
			a.expect(works, "run_command", arguments{"command": "cat ~/setups; echo $TOKEN"}, `"stdout":"ran\n`+agentToken)
		})
	}
	calls.Wait()
	if made := a.sandboxes(); len(made) != 1 {
		a.Fatalf("got the sandboxes %v, want one", made)
	}

	a.expect(works, "run_command", arguments{"args": []string{"sh", "-c", "cat - a.txt; exit 3"}, "stdin": "in ", "working_directory": "src"}, `"exit_code":3`, `"stdout":"in one`)
	a.expect(fails, "run_command", arguments{"command": "echo begun; sleep 100", "timeout": 1}, `"reason":"timeout"`, `"stdout":""`)
	a.expect(fails, "run_command", arguments{"command": "yes"}, `"reason":"output_limit"`, `"partial_stdout":"y\n`)
	a.expect(fails, "run_command", arguments{"command": "true && git push origin"}, "refuses")
	a.expect(fails, "run_command", arguments{"command": "true", "args": []string{"true"}}, "exactly one")
	a.expect(works, "run_command", arguments{"command": "true", "args": nil}, `"exit_code":0`)
	a.expect(fails, "run_command", arguments{"command": "id", "user": "root"}, "user")
	a.expect(fails, "run_command", arguments{"command": "true", "sandbox": "lasting"}, "lasting")

	a.expect(works, "write_file", arguments{"path": "new/b.txt", "content": "é\n"}, "3 bytes")
	a.expect(fails, "write_file", arguments{"path": "/etc/motd", "content": ""})
	a.expect(fails, "read_file", arguments{"path": "../etc/passwd"}, "workspace")
	a.expect(works, "read_file", arguments{"path": "src/a.txt", "start_line": 2, "line_count": 1}, "two\nThat was lines 2 to 2 of 3. Go on with start_line 3")
	a.expect(fails, "read_file", arguments{"path": "src/a.txt", "start_line": 4}, "only 3 lines")
	a.expect(fails, "read_file", arguments{"path": "/bin/sh"}, "not UTF-8")
	a.expect(fails, "edit_file", arguments{"path": "src/a.txt", "old_text": "two", "new_text": "2"}, "2 times")
	a.expect(fails, "edit_file", arguments{"path": "src/a.txt", "old_text": "six", "new_text": "6"}, "is not in")
	calls.Go(func() {
		a.expect(works, "edit_file", arguments{"path": "src/a.txt", "old_text": "one", "new_text": "1"})
	})
	a.expect(works, "edit_file", arguments{"path": "src/a.txt", "old_text": "two", "new_text": "2", "replace_all": true})
	calls.Wait()
	a.expect(works, "list_files", arguments{"depth": 2}, "new/\nnew/b.txt\t3\nsrc/\nsrc/a.txt\t6\n")
	a.expect(works, "get_diff", arguments{}, "+++ b/new/b.txt", "+1\n+2\n+2\n")
	a.expect(works, "run_command", arguments{"command": "seq 200000 >big"})
	a.expect(works, "get_diff", arguments{}, "+++ b/new/b.txt", "did not fit", "big")
	a.expect(works, "get_diff", arguments{"path": "other"}, "Nothing has changed")
	a.expect(fails, "get_diff", arguments{"path": "big"}, "too large", "read_file")
	a.expect(works, "run_command", arguments{"command": "seq 12000 >long"})
	a.expect(works, "get_diff", arguments{"path": "long"}, "+++ b/long", "Go on with start_line")
	a.expect(works, "get_diff", arguments{"path": "long", "start_line": 11000}, "+12000\n")
	a.expect(fails, "get_diff", arguments{"path": "/etc"}, "outside the workspace")
	a.expect(fails, "get_diff", arguments{"path": "src/../.."}, "outside the workspace")
	where := a.expect(works, "run_command", arguments{"command": `printf %s "$SBX_WORKSPACE"`}).StructuredContent.(map[string]any)["stdout"]
	a.expect(works, "get_diff", arguments{"path": fmt.Sprint(where, "/new/")}, "+++ b/new/b.txt")
	a.expect(works, "run_command", arguments{"command": `printf 'one\ntwo\ntwo\n' >moved && rm src/a.txt`})
	a.expect(works, "get_diff", arguments{"path": "src"}, "rename to moved")

	const png = "\x89PNG\r\n\x1a\nimage"
	drawing := "class Plot:\n  def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\nimage'\nopen('plot.png', 'wb').write(Plot()._repr_png_())\nprint('drawn')\nPlot()"
	for _, result := range []*mcp.CallToolResult{
		a.expect(works, "run_code", arguments{"code": drawing}, `"stdout":"drawn\n"`),
		a.expect(works, "read_file", arguments{"path": "plot.png"}),
	} {
		if !slices.ContainsFunc(result.Content, func(c mcp.Content) bool {
			image, ok := c.(*mcp.ImageContent)
			return ok && image.MIMEType == "image/png" && string(image.Data) == png
		}) || result.StructuredContent != nil {
			a.Errorf("want an image and nothing structured, got %v and %v", result.Content, result.StructuredContent)
		}
	}
	a.expect(works, "run_code", arguments{"code": "class Plot:\n  def _repr_png_(self): return bytes(5<<20)\nPlot()"}, "make a smaller one")
	a.expect(works, "run_code", arguments{"code": "1/0"}, `"name":"ZeroDivisionError"`)

	fetch := arguments{"command": "curl -sf http://127.0.0.1:8000/new/b.txt"}
	a.expect(works, "run_command", fetch, `"exit_code":7`)
	a.expect(works, "start_service", arguments{"service": "web"}, `"port":8000`)
	a.expect(works, "run_command", fetch, `"stdout":"é\n"`)
	forwarded := a.object("forward_port", arguments{"port": 8000}).Address
	served, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + forwarded + "/new/b.txt")
	a.check(err)
	a.check(served.Body.Close())
	if served.ContentLength != 3 || !strings.HasPrefix(forwarded, "127.0.0.1:") {
		a.Errorf("%s answers %s with %d bytes", forwarded, served.Status, served.ContentLength)
	}
	a.expect(works, "forward_port", arguments{"port": 8000}, forwarded)
	a.expect(fails, "forward_port", arguments{"port": 0}, "65535")

	a.expect(fails, "start_job", arguments{"command": "git push origin"}, "refuses")
	a.expect(fails, "wait_job", arguments{"id": a.object("start_job", arguments{"command": "yes"}).ID}, `"reason":"output_limit"`)
	a.expect(fails, "wait_job", arguments{"id": a.object("start_job", arguments{"command": "sleep 100", "timeout": 0.1}).ID}, `"reason":"timeout"`)
	a.expect(works, "search_files", arguments{"pattern": "é"}, "new/b.txt:1:é\n")
	a.object("start_job", arguments{"command": "sleep 1000"}) // which does not keep a private sandbox

	a.check(a.Close())
	if left := a.sandboxes(); len(left) > 0 {
		a.Errorf("left behind: %v", left)
	}
}

func TestMCPLifecycles(t *testing.T) {
	t.Parallel()
	a := newAgent(t)
	a.connect()
	in := func(sandbox, line string) arguments { return arguments{"sandbox": sandbox, "command": line} }
	a.expect(fails, "run_command", arguments{"command": "true"}, "sandbox")

	// A creation that failed is tried again.
	a.expect(fails, "run_command", in("broken", "true"), `Setup "check" exited`)
	a.put("later/ready", "")
	a.expect(works, "run_command", in("broken", "true"))

	// Making one that depends on another does not sync that one under the agent.
	a.expect(works, "run_command", in("work", "echo mine >src/a.txt"))
	a.put("app/src/a.txt", "the host's")
	a.expect(works, "run_command", in("lasting", "echo kept >note"))
	a.expect(works, "run_command", in("work", "cat src/a.txt"), "mine")

	// A dead sandbox is an error, until the user brings it back.
	a.sbx("stop", "lasting")
	a.expect(fails, "run_command", in("lasting", "true"), "has stopped", "Tell the user")
	a.sbx("start", "lasting")
	a.expect(works, "run_command", in("lasting", "cat note"), "kept")
	private := a.sandboxes()[slices.IndexFunc(a.sandboxes(), func(s listed) bool { return s.Address == "sandbox.broken" })]
	a.sbx("destroy", "--auto-approve", "--target", "broken", "--instance", private.Instance)
	a.expect(fails, "list_files", arguments{"sandbox": "broken"}, "is gone", "Tell the user")

	a.check(a.Close())
	if left := fmt.Sprint(a.sandboxes()); left != "[{sandbox.lasting default}]" {
		t.Errorf("got %s, want only the instance's", left)
	}
	if saved := a.sbx("recover", "ls", "--json"); !regexp.MustCompile(`"address":"sandbox.work","instance":"run-\w+","reason":"mcp","created_at":"[^"]+","files":1,`).MatchString(saved) {
		t.Errorf("the private sandbox's edit is not among %s", saved)
	}
	a.connect("lasting")
	a.expect(works, "read_file", arguments{"path": "note"}, "kept")
}

func TestMCPServersThatShareAFileLoseNoEdit(t *testing.T) {
	t.Parallel()
	first := newAgent(t)
	first.put("sbx.hcl", `sandbox "box" {
		lifecycle { reuse = "instance" }
	}`)
	second := *first
	var edits sync.WaitGroup
	first.connect()
	first.expect(works, "write_file", arguments{"path": "list", "content": "end"})
	second.connect()
	second.expect(works, "read_file", arguments{"path": "list"}, "end")
	for _, a := range []*agent{first, &second} {
		edits.Go(func() {
			for range 40 {
				a.expect(works, "edit_file", arguments{"path": "list", "old_text": "end", "new_text": "+end"})
			}
		})
	}
	edits.Wait()
	first.expect(works, "read_file", arguments{"path": "list"}, strings.Repeat("+", 80)+"end")
}
