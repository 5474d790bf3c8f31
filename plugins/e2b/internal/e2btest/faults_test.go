package e2btest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
)

const plainCreate = `{"templateID":"base","timeout":300}`

func TestFaultsApplyInOrder(t *testing.T) {
	a := open(t, e2btest.Options{})
	a.Inject(e2btest.RouteCreate, 2, e2btest.RateLimited(3))
	for _, fault := range []e2btest.Fault{
		e2btest.QuotaReached(), e2btest.Fail(503), e2btest.LoseRequest(), e2btest.Pass(), e2btest.LoseReply(), e2btest.FailAfterEffect(500),
	} {
		a.Inject(e2btest.RouteCreate, 1, fault)
	}
	var got []string
	for range 9 {
		r := a.call("POST /sandboxes", plainCreate)
		got = append(got, fmt.Sprintf("%d after=%s made=%d", r.status, r.header.Get("Retry-After"), len(a.list(""))))
	}
	same(t, "outcomes", got, []string{
		"429 after=3 made=0", "429 after=3 made=0", "429 after= made=0", "503 after= made=0", "0 after= made=0",
		"201 after= made=1", "0 after= made=2", "500 after= made=3", "201 after= made=4",
	})

	a.Inject(e2btest.RouteList, e2btest.Always, e2btest.Fail(502))
	for range 3 {
		a.expect(502, "GET /v2/sandboxes", "")
	}
	a.Heal()
	a.expect(200, "GET /v2/sandboxes", "")
}

func TestARequestOutlivesItsConnection(t *testing.T) {
	a := open(t, e2btest.Options{})
	late := make(chan func(), 1)
	a.Inject(e2btest.RouteCreate, 1, e2btest.DelayEffect(late))
	same(t, "the call failed", a.call("POST /sandboxes", plainCreate).err != nil, true)
	same(t, "at first", len(a.list("")), 0)
	(<-late)()
	same(t, "later", len(a.list("")), 1)
}

func TestCuts(t *testing.T) {
	b := newBox(t, withInterpreter)
	b.account.Inject(e2btest.RouteStart, 1, e2btest.CutStream(2))
	c := b.start("echo hi")
	output, end := c.wait()
	same(t, "frames", []any{output, end == nil, c.stream.Err() != nil}, []any{"hi", true, true})

	b.account.Inject(e2btest.RouteExecute, 1, e2btest.CutStream(2))
	r := b.interpreter().call("POST /execute", `{"code":"1"}`)
	same(t, "lines", []any{kinds(t, r), r.err != nil}, []any{"number_of_executions result", true})

	b.account.Inject(e2btest.RouteDownload, 1, e2btest.CutBody(4))
	r = b.call("GET /files?path=/etc/passwd", "")
	same(t, "bytes", []any{r.body, r.err != nil}, []any{"root", true})

	b.account.Inject(e2btest.RouteUpload, 1, e2btest.LoseReply())
	same(t, "the upload failed", b.upload("path=file", "arrived").err != nil, true)
	same(t, "its file", b.run("cat file"), "arrived")
}

func TestRequestsAreRecorded(t *testing.T) {
	b := newBox(t)
	a := b.account
	a.Inject(e2btest.RouteTimeout, 1, e2btest.Fail(500))
	b.control(500, "POST /timeout", `{"timeout":1}`)
	b.upload("path=a", strings.Repeat("x", 1<<20))
	b.call("GET /health", "", "X-API-Key", a.APIKey)
	var got []string
	for _, r := range a.Requests() {
		got = append(got, fmt.Sprintf("%s: sandbox=%t key=%t body=%d", r.Route, r.ToSandbox, r.Header.Get("X-API-Key") == a.APIKey, len(r.Body)))
	}
	same(t, "requests", got, []string{
		"create: sandbox=false key=true body=21", "timeout: sandbox=false key=true body=13",
		"POST /files: sandbox=true key=false body=65536", "GET /health: sandbox=true key=true body=0",
	})
	same(t, "by route", a.Requests(e2btest.RouteUpload)[0].URL.RawQuery, "path=a")
}
