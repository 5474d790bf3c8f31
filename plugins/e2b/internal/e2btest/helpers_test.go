package e2btest_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	gocmp "github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/filesystem"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
)

// Without reused connections, net/http resends nothing.
var transport = &http.Transport{DisableKeepAlives: true, DisableCompression: true}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for poll, giveUp := time.Tick(5*time.Millisecond), time.After(time.Minute); !holds(); {
		select {
		case <-poll:
		case <-giveUp:
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

// send takes headers as names and values in turn.
func send(ctx context.Context, via http.RoundTripper, method, url, body string, headers ...string) reply {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return reply{err: err}
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := via.RoundTrip(request)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(content), err}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("decoding %q: %v", text, err)
	}
	return value
}

type object = map[string]any

type account struct {
	*e2btest.Server
	t *testing.T
}

func open(t *testing.T, options e2btest.Options) account {
	t.Helper()
	if err := e2btest.Available(); err != nil {
		rig.Skip(t, "e2b stand-in", err.Error())
	}
	return account{e2btest.Start(t, options), t}
}

func (a account) call(route, body string) reply {
	method, path, _ := strings.Cut(route, " ")
	return send(a.t.Context(), transport, method, a.APIURL+path, body, "X-API-Key", a.APIKey)
}

func (a account) expect(status int, route, body string) reply {
	a.t.Helper()
	r := a.call(route, body)
	if r.err != nil || r.status != status {
		a.t.Fatalf("%s %s: got %d %s (%v), want %d", route, body, r.status, r.body, r.err, status)
	}
	return r
}

func (a account) list(query string) (ids []string) {
	a.t.Helper()
	for _, listed := range decode[[]box](a.t, a.expect(200, "GET /v2/sandboxes?"+query, "").body) {
		ids = append(ids, listed.SandboxID)
	}
	return ids
}

// A box is a sandbox as a client holds it, and the transport that leads there.
type box struct {
	SandboxID, EnvdAccessToken, TrafficAccessToken string

	account account
	port    int
	user    string
}

// create takes the fields of the request, which override a template of base.
func (a account) create(fields ...string) box {
	a.t.Helper()
	body := "{" + strings.Join(append([]string{`"templateID":"base"`}, fields...), ",") + "}"
	return a.adopt(a.expect(201, "POST /v2/sandboxes", body))
}

func (a account) adopt(created reply) box {
	b := decode[box](a.t, created.body)
	b.account = a
	return b
}

func newBox(t *testing.T, fields ...string) box {
	t.Helper()
	return open(t, e2btest.Options{}).create(fields...)
}

func (b box) as(user string) box { b.user = user; return b }
func (b box) on(port int) box    { b.port = port; return b }

func (b box) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(envd.HeaderSandboxID, b.SandboxID)
	r.Header.Set(envd.HeaderSandboxPort, strconv.Itoa(cmp.Or(b.port, envd.Port)))
	r.Header.Set(envd.HeaderAccessToken, b.EnvdAccessToken)
	r.Header.Set(envd.HeaderTrafficToken, b.TrafficAccessToken)
	if b.user != "" {
		r.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(b.user+":")))
	}
	return transport.RoundTrip(r)
}

// control calls the control plane about this sandbox, as in "POST /pause".
func (b box) control(status int, route, body string) reply {
	b.account.t.Helper()
	method, rest, _ := strings.Cut(route, " ")
	return b.account.expect(status, method+" /sandboxes/"+b.SandboxID+rest, body)
}

type detail struct {
	State, TemplateID, Alias string
	StartedAt, EndAt         time.Time
	AllowInternetAccess      *bool
}

func (b box) detail() detail {
	b.account.t.Helper()
	return decode[detail](b.account.t, b.control(200, "GET", "").body)
}

func (d detail) lifetime() time.Duration { return d.EndAt.Sub(d.StartedAt).Round(time.Second) }

func (b box) call(route, body string, headers ...string) reply {
	method, path, _ := strings.Cut(route, " ")
	return send(b.account.t.Context(), b, method, b.account.SandboxURL+path, body, headers...)
}

func (b box) upload(query, content string) reply {
	return b.call("POST /files?"+query, content, "Content-Type", "application/octet-stream")
}

func (b box) processes() process.ProcessClient {
	return process.NewProcessClient(&http.Client{Transport: b}, b.account.SandboxURL)
}

func (b box) files() filesystem.FilesystemClient {
	return filesystem.NewFilesystemClient(&http.Client{Transport: b}, b.account.SandboxURL)
}

func shell(script string) *process.StartRequest {
	return &process.StartRequest{Process: &process.ProcessConfig{Cmd: "bash", Args: []string{"-c", script}}, Stdin: new(false)}
}

type command struct {
	t      *testing.T
	pid    uint32
	stream *connect.ServerStreamForClient[process.StartResponse]
}

func (b box) startIn(ctx context.Context, request *process.StartRequest) command {
	t := b.account.t
	t.Helper()
	stream, err := b.processes().Start(ctx, connect.NewRequest(request))
	must(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	if !stream.Receive() {
		t.Fatalf("starting %v: %v", request, stream.Err())
	}
	return command{t, stream.Msg().GetEvent().GetStart().GetPid(), stream}
}

func (b box) start(script string) command {
	b.account.t.Helper()
	return b.startIn(b.account.t.Context(), shell(script))
}

func (c command) selector() *process.ProcessSelector {
	return &process.ProcessSelector{Selector: &process.ProcessSelector_Pid{Pid: c.pid}}
}

// line waits for the next output.
func (c command) line() string {
	c.t.Helper()
	if !c.stream.Receive() {
		c.t.Fatalf("no output: %v", c.stream.Err())
	}
	return strings.TrimSpace(string(c.stream.Msg().GetEvent().GetData().GetStdout()))
}

func (c command) wait() (output string, end *process.ProcessEvent_EndEvent) {
	var all []byte
	for c.stream.Receive() {
		data := c.stream.Msg().GetEvent().GetData()
		all = append(append(append(all, data.GetStdout()...), data.GetStderr()...), data.GetPty()...)
		end = c.stream.Msg().GetEvent().GetEnd()
	}
	return strings.TrimSpace(string(all)), end
}

// run returns the output of a script that must succeed.
func (b box) run(script string) string {
	b.account.t.Helper()
	c := b.start(script)
	output, end := c.wait()
	if end.GetStatus() != "exit status 0" {
		c.t.Fatalf("%s: ended with %v (%v): %s", script, end, c.stream.Err(), output)
	}
	return output
}

func (b box) signal(selector *process.ProcessSelector, signal process.Signal) error {
	_, err := b.processes().SendSignal(b.account.t.Context(), connect.NewRequest(&process.SendSignalRequest{Process: selector, Signal: signal}))
	return err
}

func (b box) alive(pid string) bool {
	b.account.t.Helper()
	return b.run("grep -qs '^State:.[RSD]' /proc/"+pid+"/status && echo yes; true") == "yes"
}

func (c command) id() string { return strconv.Itoa(int(c.pid)) }
