//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type toolResult struct {
	ID, Status, Stdout, Stderr, Address string
	Next                                int64 `json:"next_offset"`
	More                                bool
}

// object calls a tool that returns JSON.
func (a *agent) object(tool string, with arguments, parts ...string) (result toolResult) {
	a.Helper()
	encoded, err := json.Marshal(a.expect(works, tool, with, parts...).StructuredContent)
	a.check(err)
	a.check(json.Unmarshal(encoded, &result))
	return result
}

func connectedTo(t *testing.T, configuration string) *agent {
	t.Parallel()
	a := newAgent(t)
	a.put("sbx.hcl", configuration)
	a.connect()
	return a
}

const untilGo = "until [ -e go ]; do sleep 0.05; done; "

func TestMCPLongCommands(t *testing.T) {
	a := connectedTo(t, `sandbox "box" {
		lifecycle { reuse = "instance" }
	}`)

	// The first call outlasts the sandbox's creation too.
	id := a.object("run_command", arguments{"command": untilGo + "cat; exit 3", "stdin": "in", "wait": 0.001}, `"status":"running"`, `"exit_code":null`).ID
	snippet := a.object("run_code", arguments{"code": "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\n6*7", "wait": 0.001}).ID
	a.expect(works, "list_jobs", arguments{}, id, snippet, "exit 3")
	var waiting sync.WaitGroup
	waiting.Go(func() {
		call := &mcp.CallToolParams{Name: "wait_job", Arguments: arguments{"id": id}}
		call.SetProgressToken("token")
		if _, err := a.CallTool(a.Context(), call); err != nil {
			t.Error(err)
		}
	})
	<-a.progress
	a.expect(works, "write_file", arguments{"path": "go", "content": ""})
	waiting.Wait()
	a.expect(works, "wait_job", arguments{"id": id}, `"exit_code":3`, `"stdout":"in"`, `"status":"ended"`)
	a.expect(works, "wait_job", arguments{"id": snippet}, `"text":"42"`)
	a.expect(fails, "wait_job", arguments{"id": "../x"}, "list_jobs")
	a.expect(fails, "read_job", arguments{"id": id, "offset": -1}, "negative")

	var want strings.Builder
	for i := range 20000 {
		fmt.Fprintf(&want, "%d 日本語\n", i+1)
	}
	const loud = "seq 20000 | sed 's/$/ 日本語/'; echo done >&2"
	for _, id := range []string{
		a.object("run_command", arguments{"command": loud}, `"stdout":"1 日本語`, "bytes left out", `20000 日本語\n"`, `"stderr":"done\n"`).ID,
		a.object("start_job", arguments{"command": loud}).ID,
	} {
		a.expect(works, "wait_job", arguments{"id": id}, `"exit_code":0`, "bytes left out", "read_job")
		var stdout, stderr string
		for page := (toolResult{More: true}); page.More; stdout, stderr = stdout+page.Stdout, stderr+page.Stderr {
			page = a.object("read_job", arguments{"id": id, "offset": page.Next})
		}
		if stdout != want.String() || stderr != "done\n" {
			t.Errorf("the pages of %s have %d bytes and %q, want %d", id, len(stdout), stderr, want.Len())
		}
	}
	a.expect(works, "run_command", arguments{"command": "echo first; head -c 10000000 /dev/zero; echo last"}, `"stdout":"first`, `last\n"`, "no longer kept")
	a.expect(works, "run_code", arguments{"code": "'x' * 500000"}, "Too large")
	a.expect(works, "run_code", arguments{"code": "raise ValueError('x' * 500000)"}, `"name":"ValueError"`)

	for tool, with := range map[string]arguments{"run_command": {"command": "sleep 1000", "wait": 0.2}, "start_job": {"command": "sleep 1000"}} {
		id := a.object(tool, with).ID
		a.expect(works, "wait_job", arguments{"id": id, "wait": 0.05}, `"status":"running"`)
		a.expect(works, "kill_job", arguments{"id": id}, id)
		a.expect(works, "wait_job", arguments{"id": id}, `"reason":"signal"`)
	}

	// Only what start_job began outlives the server.
	lasting := a.object("start_job", arguments{"command": "rm go; " + untilGo + "echo later"}).ID
	a.expect(works, "run_command", arguments{"command": "while [ -e go ]; do sleep 0.05; done"})
	passing := a.object("run_command", arguments{"command": "echo $$ >pid; exec sleep 1000", "wait": 0.001}).ID
	a.expect(works, "run_command", arguments{"command": "until [ -s pid ]; do sleep 0.05; done; kill -0 $(cat pid)"}, `"exit_code":0`)
	a.check(a.Close())
	a.connect()
	a.expect(works, "run_command", arguments{"command": "while kill -0 $(cat pid); do sleep 0.05; done"}, `"exit_code":0`)
	a.expect(fails, "read_job", arguments{"id": passing}, "has no job")
	a.expect(works, "write_file", arguments{"path": "go", "content": ""})
	a.expect(works, "wait_job", arguments{"id": lasting}, `"stdout":"later\n"`)
}

func TestMCPJobsTakeTurnsUnderSerialize(t *testing.T) {
	a := connectedTo(t, `policy "p" {
		exec { serialize = true }
	}
	sandbox "box" {
		policy      = policy.p
		description = "`+strings.Repeat("Many words. ", 300)+`The end."
	}`)
	tools, err := a.ListTools(a.Context(), nil)
	a.check(err)
	for _, tool := range tools.Tools {
		if tool.Name == "start_job" || len(tool.Description) > 2048 {
			t.Errorf("%s is offered, with a description of %d bytes", tool.Name, len(tool.Description))
		}
	}
	a.expect(works, "describe_sandbox", arguments{}, "The end.", "one at a time")

	first := a.object("run_command", arguments{"command": "echo begun; " + untilGo, "wait": 0.001}).ID
	for page := (toolResult{Status: "running"}); page.Stdout == "" && page.Status == "running"; {
		a.expect(works, "wait_job", arguments{"id": first, "wait": 0.05})
		page = a.object("read_job", arguments{"id": first})
	}
	dropped := a.object("run_command", arguments{"command": "touch ran", "wait": 0.1}, `"status":"running"`).ID
	a.expect(works, "kill_job", arguments{"id": dropped}, `"status":"ended"`)
	second := a.object("run_command", arguments{"command": "ls", "wait": 0.1}, `"status":"running"`).ID
	a.expect(works, "write_file", arguments{"path": "go", "content": ""})
	a.expect(works, "wait_job", arguments{"id": second}, `"stdout":"go\n"`)
}

func TestMCPSearch(t *testing.T) {
	a := connectedTo(t, `sandbox "box" {}`)
	for name, content := range map[string]string{
		".gitignore": "*.log\nbuilt/\n", "a.go": "\ufeffneedle\r\n", "src/b.ts": "hay\nNeedle(x) $(touch ran)\n", "src/c.log": "needle\n",
		"src/deep/.gitignore": "!d.log", "src/deep/d.log": "needle", "built/e.go": "needle\n", ".git/f": "needle\n", "binary": "needle\x00",
		"wide": strings.Repeat("é", 5000) + "pin" + strings.Repeat("é", 5000), "many": strings.Repeat("straw\n", 2000),
	} {
		a.expect(works, "write_file", arguments{"path": name, "content": content})
	}
	a.expect(works, "run_command", arguments{"command": "ln -s src link; truncate -s 17M built/huge"})
	for _, c := range []struct {
		tool string
		with arguments
		want string
	}{
		{"search_files", arguments{"pattern": "^needle$"}, "a.go:1:needle\nsrc/deep/d.log:1:needle\n"},
		{"search_files", arguments{"pattern": "needle", "path": "src"}, "src/deep/d.log:1:needle\n"},
		{"search_files", arguments{"pattern": "needle", "path": "src/c.log"}, "src/c.log:1:needle\n"},
		{"search_files", arguments{"pattern": "hay", "path": "link"}, "link/b.ts:1:hay\n"},
		{"search_files", arguments{"pattern": "needle", "path": "built"}, "built/e.go:1:needle\n\nSkipped as unreadable or larger than 16 MiB: 1."},
		{"search_files", arguments{"pattern": "needle", "glob": "*.go", "include_ignored": true}, "a.go:1:needle\nbuilt/e.go:1:needle\n"},
		{"search_files", arguments{"pattern": "needle(x) $(touch ran)", "literal": true, "ignore_case": true}, "src/b.ts:2:Needle(x) $(touch ran)\n"},
		{"search_files", arguments{"pattern": "pin"}, "wide:1:…" + strings.Repeat("é", 50) + "pin" + strings.Repeat("é", 148) + "…\n"},
		{"find_files", arguments{"pattern": "*.{go,ts}"}, "a.go\t11\nsrc/b.ts\t27\n"},
		{"find_files", arguments{"pattern": "src/**/*.log"}, "src/deep/d.log\t6\n"},
		{"find_files", arguments{"pattern": "deep/d.*", "path": "src"}, "src/deep/d.log\t6\n"},
		{"find_files", arguments{"pattern": "ran"}, "Nothing matches. Ignored files were not searched."},
	} {
		if got := a.expect(works, c.tool, c.with).Content[0].(*mcp.TextContent).Text; got != c.want {
			t.Errorf("%s %v gave %q, want %q", c.tool, c.with, got, c.want)
		}
	}
	a.expect(works, "search_files", arguments{"pattern": "straw"}, "many:1000:straw\nThere are more")
	a.expect(fails, "search_files", arguments{"pattern": "f("}, "literal")
	a.expect(fails, "find_files", arguments{"pattern": "[a"}, "glob")
	a.expect(fails, "find_files", arguments{"pattern": "*", "path": "missing"}, "missing")
	a.expect(fails, "search_files", arguments{"pattern": "root", "path": "../.."}, "workspace")
}
