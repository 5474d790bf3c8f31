package e2btest_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
)

const withInterpreter = `"templateID":"code-interpreter-v1"`

func (b box) interpreter() box { return b.on(envd.InterpreterPort) }

func kinds(t *testing.T, r reply) string {
	var all []string
	for line := range strings.Lines(r.body) {
		all = append(all, decode[object](t, line)["type"].(string))
	}
	return strings.Join(all, " ")
}

// execute returns the last line of each type, with the texts of an output joined.
func (b box) execute(request object) map[string]object {
	t := b.account.t
	t.Helper()
	body, err := json.Marshal(request)
	must(t, err)
	r := b.interpreter().call("POST /execute", string(body))
	if r.err != nil || r.header["Content-Type"] != nil || !strings.HasSuffix(r.body, `{"type":"end_of_execution"}`+"\n") {
		t.Fatalf("%v: got %+v", request, r)
	}
	lines := map[string]object{}
	for text := range strings.Lines(r.body) {
		line := decode[object](t, text)
		kind := line["type"].(string)
		if earlier := lines[kind]; earlier["timestamp"] != nil {
			line["text"] = earlier["text"].(string) + line["text"].(string)
		}
		lines[kind] = line
	}
	return lines
}

func TestPython(t *testing.T) {
	b := newBox(t, withInterpreter, `"envVars":{"WORD":"sandbox"}`)
	first := b.execute(object{
		"code": "import os, sys\nx = 6\nprint('é', os.environ['WORD'])\nos.system('id -u >&2')\n'quoted'", "env_vars": object{"WORD": "call"},
	})
	same(t, "outputs", []any{first["stdout"]["text"], first["stderr"]["text"]}, []any{"é call\n", "0\n"})
	same(t, "result", first["result"], object{"type": "result", "is_main_result": true, "text": "quoted"})
	_, err := time.Parse(time.RFC3339, first["stdout"]["timestamp"].(string))
	must(t, err)

	second := b.execute(object{"code": "print(x * 7, os.environ['WORD'])\n1 / 0"})
	same(t, "kept and restored", second["stdout"]["text"], "42 sandbox\n")
	same(t, "count", second["number_of_executions"]["execution_count"], 2.0)
	same(t, "error", []any{second["error"]["name"], second["error"]["value"]}, []any{"ZeroDivisionError", "division by zero"})

	picture := b.execute(object{"code": "class P:\n  def _repr_png_(self): return b'P' * 200_000\ndisplay(P())"})["result"]
	same(t, "a long line", picture["png"] == base64.StdEncoding.EncodeToString([]byte(strings.Repeat("P", 200_000))), true)
	same(t, "is_main_result", picture["is_main_result"], false)

	same(t, "a dead kernel", b.execute(object{"code": "os._exit(1)"})["error"]["name"], "UnexpectedEndOfExecution")
	same(t, "the next one", b.execute(object{"code": "x"})["error"]["name"], "NameError")
}

func TestOtherLanguages(t *testing.T) {
	b := newBox(t, withInterpreter)
	b.execute(object{"language": "bash", "code": "x='it'\\''s'"})
	lines := b.execute(object{"language": "bash", "code": `printenv A; echo "$x"; (exit 3)`, "env_vars": object{"A": `a'\''b`}}) // it is pasted between quotes
	same(t, "bash", []any{lines["stdout"]["text"], lines["error"]["value"]}, []any{"a'b\nit's\n", "3"})
	same(t, "a language that is missing", b.interpreter().call("POST /execute", `{"language":"r","code":"1"}`).status, 500)

	if b.run("command -v node; true") == "" {
		same(t, "without node", b.interpreter().call("POST /execute", `{"language":"js","code":"1"}`).status, 500)
		return
	}
	b.execute(object{"language": "js", "code": "const x = 6"})
	lines = b.execute(object{"language": "javascript", "code": "console.log('hi'); x * 7"})
	same(t, "javascript", []any{lines["stdout"]["text"], lines["result"]["text"]}, []any{"hi\n", "42"})
	same(t, "its error", b.execute(object{"language": "js", "code": "nope"})["error"]["name"], "ReferenceError")
}

func TestContexts(t *testing.T) {
	b := newBox(t, withInterpreter).interpreter()
	id := decode[object](t, b.call("POST /contexts", `{"cwd":"/tmp"}`).body)["id"].(string)
	same(t, "cwd", b.execute(object{"context_id": id, "code": "import os as kept; kept.getcwd()"})["result"]["text"], "/tmp")
	same(t, "listed", len(decode[[]object](t, b.call("GET /contexts", "").body)), 2)
	same(t, "with a language too", b.call("POST /execute", `{"code":"1","language":"python","context_id":"`+id+`"}`).status, 400)
	same(t, "restart", b.call("POST /contexts/"+id+"/restart", "").status, 200)
	same(t, "after it", b.execute(object{"context_id": id, "code": "kept"})["error"]["name"], "NameError")
	same(t, "delete", b.call("DELETE /contexts/"+id, "").status, 200)
	same(t, "after it", b.call("POST /execute", `{"code":"1","context_id":"`+id+`"}`).status, 404)
}

func TestHangingUpInterruptsTheKernel(t *testing.T) {
	b := newBox(t, withInterpreter)
	ctx, hangUp := context.WithCancel(t.Context())
	go send(ctx, b.interpreter(), "POST", b.account.SandboxURL+"/execute", `{"code":"import time; x = 1; open('begun', 'w'); time.sleep(600)"}`)
	eventually(t, "the code runs", func() bool { return b.call("GET /files?path=begun", "").status == 200 })
	hangUp()
	same(t, "its variables", b.execute(object{"code": "x"})["result"]["text"], "1")
}

func TestOnlyTheTrafficTokenProtectsTheInterpreter(t *testing.T) {
	a := open(t, e2btest.Options{})
	public := a.create(withInterpreter)
	public.EnvdAccessToken = ""
	same(t, "a secured sandbox, with no token", public.execute(object{"code": "1"})["result"]["text"], "1")

	private := a.create(withInterpreter, `"network":{"allowPublicTraffic":false}`)
	same(t, "with the traffic token", private.interpreter().call("GET /health", "").body, `"OK"`)
	private.TrafficAccessToken = ""
	same(t, "without it", private.interpreter().call("GET /health", "").status, 403)
	same(t, "envd without it", private.run("echo open"), "open")
}
