package e2btest_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd"
)

func TestGenerations(t *testing.T) {
	for generation, want := range map[e2btest.Generation][]int{
		e2btest.BothGenerations: {201, 201, 200, 200}, e2btest.OldRoutes: {201, 404, 200, 404}, e2btest.NewRoutes: {404, 201, 404, 200},
	} {
		a := open(t, e2btest.Options{Generation: generation})
		const body = `{"templateID":"base","timeout":300}`
		got := []int{a.call("POST /sandboxes", body).status, a.call("POST /v2/sandboxes", body).status}
		connect := "/sandboxes/" + a.Sandboxes()[0].ID + "/connect"
		same(t, "statuses", append(got, a.call("POST "+connect, body).status, a.call("POST /v2"+connect, "").status), want)
	}
}

func TestDefaults(t *testing.T) {
	a := open(t, e2btest.Options{})
	old := a.adopt(a.expect(201, "POST /sandboxes", `{"templateID":"base"}`))
	same(t, "the old route's token", old.EnvdAccessToken, "")
	same(t, "envd without a token", old.run("echo open"), "open")
	same(t, "the old route's lifetime, after a command", old.detail().lifetime(), 15*time.Second)

	b := a.create(`"secure":false`)
	same(t, "the new route's lifetime", b.detail().lifetime(), 300*time.Second)
	same(t, "the new route's token", len(b.EnvdAccessToken), 64)
}

func TestRefusedCreates(t *testing.T) {
	a := open(t, e2btest.Options{Templates: []e2btest.Template{{Name: "theirs", Forbidden: true}}})
	for fields, status := range map[string]int{
		`"timeout":0`: 400, `"timeout":3601`: 400, `"timeout":"1"`: 400, `"metadata":{"a":1}`: 400,
		`"templateID":""`: 400, `"templateID":"nope"`: 404, `"templateID":"base:v2"`: 404, `"templateID":"theirs"`: 403,
		`"autoPauseMemory":false`:                                              400,
		`"network":{"allowPublicTraffic":false}`:                               400,
		`"network":{"denyOut":["example.com"]}`:                                400,
		`"network":{"allowOut":["example.com"]}`:                               400,
		`"network":{"allowOut":["example.com"]},"allow_internet_access":false`: 400,
		`"network":{"allowOut":["example.com:443"],"denyOut":["0.0.0.0/0"]}`:   400,
		`"network":{"egressProxy":{"address":"example.com:1080"}}`:             403,
		`"network":{"rules":{"*.example.com":[]}}`:                             400,
		`"network":{"rules":{"192.0.2.1":[]}}`:                                 400,
		`"network":{"rules":{"example.com":[{},{}]}}`:                          400,
		`"network":{"rules":{"a":[{"transform":{"headers":{"a b":"c"}}}]}}`:    400,
	} {
		a.expect(status, "POST /sandboxes", `{"templateID":"base",`+fields+"}")
	}
	same(t, "another key", send(t.Context(), transport, "POST", a.APIURL+"/sandboxes", `{"templateID":"base"}`, "X-API-Key", "e2b_00").status, 401)
	same(t, "sandboxes", len(a.Sandboxes()), 0)
	a.expect(400, "GET /sandboxes/sbx_123", "")
	a.expect(200, "GET /sandboxes/"+a.create(`"templateID":" Base:default"`).SandboxID+"-0000", "")
}

func TestQuota(t *testing.T) {
	a := open(t, e2btest.Options{MaxRunning: 1})
	first := a.create()
	refused := a.expect(429, "POST /v2/sandboxes", `{"templateID":"base"}`)
	same(t, "Retry-After", refused.header.Get("Retry-After"), "")
	same(t, "the maximum is named", strings.Contains(refused.body, "(1)"), true)
	first.control(204, "POST /pause", "")
	a.create()
	first.control(429, "POST /connect", `{"timeout":60}`)
}

func TestExpiry(t *testing.T) {
	a := open(t, e2btest.Options{})
	a.create(`"timeout":1`)
	eventually(t, "it has expired by itself", func() bool { return len(a.list("")) == 0 })

	killed, paused := a.create(), a.create(`"autoPause":true`)
	a.Elapse(200 * time.Second)
	same(t, "running before the end", len(a.list("state=running")), 2)
	a.Elapse(100 * time.Second)
	killed.control(404, "GET", "")
	same(t, "with autoPause", paused.detail().State, "paused")
}

func TestTimeouts(t *testing.T) {
	b := newBox(t, `"timeout":600`)
	left := func() time.Duration { return time.Until(b.detail().EndAt).Round(5 * time.Minute) }
	b.control(200, "POST /connect", `{"timeout":60}`)
	b.control(204, "POST /refreshes", `{"duration":60}`)
	same(t, "after a shorter connect and refresh", b.detail().lifetime(), 10*time.Minute)
	b.control(200, "POST /connect", `{"timeout":1200}`)
	same(t, "after a longer connect", left(), 20*time.Minute)
	b.control(204, "POST /timeout", `{"timeout":300}`)
	same(t, "after a shorter timeout", left(), 5*time.Minute)
	b.control(204, "POST /timeout", `{"timeout":9000}`)
	same(t, "capped in silence", b.detail().lifetime(), time.Hour)
	b.control(400, "POST /connect", `{"timeout":9000}`)
	b.control(400, "POST /connect", `{}`)
	b.control(204, "POST /timeout", `{"timeout":0}`)
	b.control(404, "DELETE", "")
}

func TestConnectResumesAndGetDoesNot(t *testing.T) {
	b := newBox(t, `"timeout":600`)
	before := b.detail()
	b.control(204, "POST /pause", "")
	b.control(409, "POST /pause", "")
	b.detail()
	same(t, "after a GET", b.detail().State, "paused")
	resumed := b.account.adopt(b.control(201, "POST /connect", `{"timeout":60}`))
	same(t, "the token", resumed.EnvdAccessToken, b.EnvdAccessToken)
	same(t, "the lifetime", b.detail().lifetime(), time.Minute)
	same(t, "the start has moved", b.detail().StartedAt.After(before.StartedAt), true)
	b.control(409, "POST /resume", "")
}

func TestAProbeWakesWhatResumesByItself(t *testing.T) {
	b := newBox(t, `"timeout":60,"autoResume":{"enabled":true}`)
	b.control(204, "POST /pause", "")
	stranger := b
	stranger.EnvdAccessToken = "wrong"
	same(t, "with a wrong token", stranger.call("GET /health", "").status, 403)
	same(t, "health", b.call("GET /health", "").status, 204)
	same(t, "the lifetime", b.detail().lifetime(), 300*time.Second)
}

func TestPausedLooksGone(t *testing.T) {
	b := newBox(t)
	answers := func() []string {
		return []string{
			b.control(404, "POST /timeout", `{"timeout":60}`).body, b.control(404, "PUT /network", "{}").body,
			b.control(404, "POST /snapshots", "{}").body, b.call("GET /health", "").body,
		}
	}
	b.control(204, "POST /pause", "")
	whilePaused := answers()
	b.control(204, "DELETE", "")
	same(t, "answers once deleted", answers(), whilePaused)
	same(t, "the proxy's", decode[object](t, whilePaused[3]), object{"sandboxId": b.SandboxID, "message": "The sandbox was not found", "code": 502.0})
}

func TestExpiryLooksLikeAPause(t *testing.T) {
	for _, step := range []string{"/pause", "/snapshots", "/fork"} {
		b := newBox(t)
		b.run("echo older >file")
		b.account.call("POST /sandboxes/"+b.SandboxID+step, "{}")
		b.account.call("POST /sandboxes/"+b.SandboxID+"/connect", `{"timeout":60}`)
		b.run("echo newer >file")
		b.account.Elapse(time.Hour)
		same(t, "after "+step, b.detail().State, "paused")
		b.control(201, "POST /connect", `{"timeout":60}`)
		same(t, "after "+step, b.run("cat file"), "older")
	}
}

func TestTheListMissesASandboxInASnapshot(t *testing.T) {
	b := newBox(t)
	release := b.account.HoldInSnapshot(b.SandboxID)
	same(t, "listed", b.account.list(""), nil)
	same(t, "by GET", b.detail().State, "running")
	b.control(409, "POST /timeout", `{"timeout":60}`)
	release()
	same(t, "listed afterwards", b.account.list(""), []string{b.SandboxID})
}

func TestWhatReadsBackDifferently(t *testing.T) {
	b := newBox(t, `"envVars":{"NAME":"unseen"},"allow_internet_access":false,"network":{"allowPublicTraffic":false}`)
	d, got, listed := b.detail(), b.control(200, "GET", "").body, b.account.expect(200, "GET /v2/sandboxes", "").body
	if d.TemplateID == "base" || d.Alias != "base" {
		t.Errorf("the template reads back as %q, alias %q", d.TemplateID, d.Alias)
	}
	same(t, "allowInternetAccess", d.AllowInternetAccess, new(false))
	same(t, "variables in GET", strings.Contains(got, "unseen"), false)
	same(t, "envd's token in GET", strings.Contains(got, b.EnvdAccessToken), true)
	same(t, "the traffic token in GET", strings.Contains(got, b.TrafficAccessToken), false)
	same(t, "envd's token in the list", strings.Contains(listed, b.EnvdAccessToken), false)
}

func TestANetworkUpdateClearsWhatItOmits(t *testing.T) {
	b := newBox(t, `"allow_internet_access":false,"network":{"allowOut":["192.0.2.1"]}`)
	egress := func() e2btest.Egress { return b.account.Sandboxes()[0].Egress }
	same(t, "at first", egress(), e2btest.Egress{AllowOut: []string{"192.0.2.1"}, DenyOut: []string{"0.0.0.0/0"}})
	b.control(400, "PUT /network", `{"allowOut":["*.example.com"],"allow_internet_access":false}`)
	b.control(204, "PUT /network", `{}`)
	same(t, "after an empty update", egress(), e2btest.Egress{})
	same(t, "as reported", b.detail().AllowInternetAccess, new(false))
}

func TestTheMetadataFilterIsDecodedThreeTimes(t *testing.T) {
	a := open(t, e2btest.Options{})
	equals, space := a.create(`"metadata":{"k":"a=b","j":"1"}`), a.create(`"metadata":{"k":"a b"}`)
	same(t, "escaped three times", a.list("metadata=k%3Da%25253Db"), []string{equals.SandboxID})
	same(t, "one pair of two", a.list("metadata=k%3Da%25253Db%26j%3D2"), nil)
	a.expect(400, "GET /v2/sandboxes?metadata=k%3Da%253Db", "")
	same(t, "a plus, escaped twice", a.list("metadata=k%3Da%252Bb"), []string{space.SandboxID})
}

func TestPagesSurviveDeletes(t *testing.T) {
	a := open(t, e2btest.Options{PageSize: 2})
	var created, seen []string
	for range 5 {
		created = append(created, a.create().SandboxID)
	}
	same(t, "oldest first", a.list("order=asc&limit=1"), created[:1])
	a.expect(400, "GET /v2/sandboxes?limit=101", "")
	var totals []string
	for cursor, more := "", true; more; more = cursor != "" {
		page := a.expect(200, "GET /v2/sandboxes?nextToken="+url.QueryEscape(cursor), "")
		for _, b := range decode[[]box](t, page.body) {
			seen = append(seen, b.SandboxID)
			a.expect(204, "DELETE /sandboxes/"+b.SandboxID, "")
		}
		cursor, totals = page.header.Get("X-Next-Token"), append(totals, page.header.Get("X-Total-Running"))
	}
	slices.Reverse(created)
	same(t, "newest first", seen, created)
	same(t, "X-Total-Running", totals, []string{"5", "3", "1"})
	same(t, "an empty list", a.expect(200, "GET /v2/sandboxes", "").body, "[]\n")
}

func TestSnapshotsHoldMemoryAndOutliveTheirSource(t *testing.T) {
	source := newBox(t)
	a := source.account
	source.run("echo secret >/dev/shm/key; echo plain >file; chmod 640 file; ln -s file link")
	same(t, "id", decode[object](t, source.control(201, "POST /snapshots", `{"name":"saved"}`).body)["snapshotID"], "team/saved:default")
	source.control(204, "DELETE", "")
	b := a.create(`"templateID":"team/saved:default"`)
	same(t, "files", b.run("cat /dev/shm/key link; stat -c '%U %a' file"), "secret\nplain\nuser 640")

	b.control(204, "POST /pause", `{"memory":false}`)
	const remove = "DELETE /templates/team%2Fsaved:other"
	a.expect(400, remove, "")
	b.control(201, "POST /resume", "")
	same(t, "after a reboot", b.run("ls /dev/shm; cat file"), "plain")
	b.control(204, "DELETE", "")
	a.expect(204, remove, "")
	a.expect(404, remove, "")
}

func TestTheProxy(t *testing.T) {
	b := newBox(t)
	health := func(headers ...string) reply {
		return send(t.Context(), transport, "GET", b.account.SandboxURL+"/health", "", headers...)
	}
	same(t, "by host", health("Host", "49983-"+b.SandboxID+"."+e2btest.Domain).status, 204)
	same(t, "by the shared host", health("Host", "sandbox."+e2btest.Domain, envd.HeaderSandboxID, b.SandboxID, envd.HeaderSandboxPort, "49983").status, 204)
	half := health(envd.HeaderSandboxID, b.SandboxID)
	same(t, "one routing header", []any{half.status, half.header.Get("Content-Type")}, []any{400, "text/plain; charset=utf-8"})
	same(t, "an internal route", b.call("POST /init", "{}").status, 404)

	closed := b.on(envd.InterpreterPort)
	refusal := decode[object](t, closed.call("GET /health", "").body)
	same(t, "a closed port", []any{refusal["code"], refusal["port"]}, []any{502.0, 49999.0})
	same(t, "for a browser", closed.call("GET /", "", "User-Agent", "Mozilla/5.0").header.Get("Content-Type"), "text/html; charset=utf-8")

	b.run("echo served >page; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &")
	eventually(t, "another port answers", func() bool { return b.on(8000).call("GET /page", "").body == "served\n" })
}

func TestCodeChangesType(t *testing.T) {
	b := newBox(t)
	const kill = `{"process":{"pid":99999},"signal":"SIGNAL_SIGKILL"}`
	same(t, "from Connect", decode[object](t, b.rpc("SendSignal", kill).body)["code"], "not_found")
	b.EnvdAccessToken = ""
	same(t, "from the token check", decode[object](t, b.rpc("SendSignal", kill).body)["code"], 401.0)
	same(t, "an unsigned download", b.call("GET /files?path=/etc/passwd&signature=v1_", "").status, 401)
}

func TestStreamsBreakWithoutAnEnd(t *testing.T) {
	for route, status := range map[string]int{"DELETE": 204, "POST /pause": 204, "POST /snapshots": 201} {
		b := newBox(t)
		c := b.start("sleep 600")
		b.control(status, route, "{}")
		if _, end := c.wait(); end != nil || c.stream.Err() == nil {
			t.Errorf("after %s the stream ended with %v, %v", route, end, c.stream.Err())
		}
	}
}
