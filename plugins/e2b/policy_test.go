package e2b_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/envd/process"
	"github.com/sbx-provisioner/sbx/sdk"
)

func allowing(allow string, deny ...string) sdk.Network {
	return sdk.Network{Mode: sdk.NetworkAllowlist, Allow: strings.Fields(allow), Deny: deny}
}

func TestNetworkRulesChangeInPlace(t *testing.T) {
	if testing.Short() {
		t.Skip("makes dozens of updates")
	}
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	wantEgress := func(want string) {
		t.Helper()
		if got := fmt.Sprint(a.only().Egress); got != want {
			t.Fatalf("for %+v E2B has %s, want %s", a.spec.Policy.Network, got, want)
		}
	}
	wantEgress("{[] [0.0.0.0/0]}")
	for _, c := range []struct {
		network sdk.Network
		want    string
	}{
		{sdk.Network{Mode: sdk.NetworkOpen}, "{[] []}"},
		{allowing(""), "{[] [0.0.0.0/0]}"},
		{allowing("Example.COM. *.bücher.example 192.0.2.7 ::ffff:192.0.2.8"), "{[example.com *.xn--bcher-kva.example 192.0.2.7/32 192.0.2.8/32] [0.0.0.0/0]}"},
		{allowing("192.0.2.0/24 198.51.100.1", "192.0.2.64/26", "198.51.100.0/24"), "{[192.0.2.128/25 192.0.2.0/26] [0.0.0.0/0]}"},
		// E2B takes only one range that begins at the unspecified address.
		{allowing("0.0.0.0/0"), "{[0.0.0.0/0] [0.0.0.0/0]}"},
		{allowing("0.0.0.0/0", "128.0.0.0/2"), "{[64.0.0.0/2 32.0.0.0/3 16.0.0.0/4 8.0.0.0/5 4.0.0.0/6 2.0.0.0/7 1.0.0.0/8 192.0.0.0/2] [0.0.0.0/0]}"},
		{allowing("0.0.0.0 ::/14"), "{[2::/15 1::/16] [0.0.0.0/0]}"},
		{sdk.Network{Mode: sdk.NetworkNone}, "{[] [0.0.0.0/0]}"},
	} {
		a.spec.Policy.Network = c.network
		a.record(a.update())
		wantEgress(c.want)
		a.record(a.Stop(a.ctx, a.ref))
		a.record(a.Start(a.ctx, a.ref))
		wantEgress(c.want)
	}
}

func TestReviewRefuses(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	review := func() error { return errorOf(a.Review(a.ctx, sdk.ReviewRequest{Spec: a.spec})) }
	for _, c := range []struct {
		network sdk.Network
		want    string
	}{
		{allowing("example.com:443"), "no ports"},
		{allowing("192.0.2.0/24:443"), "no ports"},
		{allowing("[2001:db8::1]:443"), "no ports"},
		{allowing("192.0.2.0/24", "192.0.2.1:22"), "no ports"},
		{allowing("*.example.com", "bad.example.com"), "cannot deny a name"},
		{allowing("example.com", "192.0.2.1"), "wherever it leads"},
	} {
		a.spec.Policy.Network = c.network
		wantError(t, review(), sdk.CodeUnsupported, c.want)
		wantError(t, errorOf(a.create()), sdk.CodeUnsupported, c.want)
	}
	for _, settings := range []object{{"template": ""}, {"template": "a b"}, {"user": ""}, {"user": "1000:1000"}} {
		a.set(settings)
		wantError(t, review(), sdk.CodeInvalid, "leave it out")
	}
}

func TestReviewWarns(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	for _, c := range []struct {
		spec sdk.Spec
		want []string
	}{
		{sdk.Spec{}, []string{"expires 1h after"}},
		{sdk.Spec{Lifetime: sdk.Lifetime{TTL: time.Hour}}, nil},
		{sdk.Spec{Lifetime: sdk.Lifetime{TTL: 2 * time.Hour}}, []string{"longest run"}},
		{sdk.Spec{Lifetime: sdk.Lifetime{KeepAlive: time.Minute}}, []string{"only while an sbx is attached", "longest run"}},
		{sdk.Spec{Policy: sdk.Policy{Network: allowing("example.com 10.0.0.1")}}, []string{"ports 80 and 443", "private", "1h"}},
	} {
		if got := must(a.Review(a.ctx, sdk.ReviewRequest{Spec: c.spec}))(t).Warnings; !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%+v gives the warnings %q, want %q", c.spec, got, c.want)
		}
	}
}

func TestSecretsStayOutOfSight(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	check(t, a.runtime().SetSecrets(a.ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"TOKEN": "canary-1"}}))
	req := sdk.ExecRequest{
		Line:    `echo "$TOKEN $STEP"; stat -c %a /dev/shm/*; stat -f -c %T /dev/shm/*; cat /proc/*/cmdline 2>/dev/null | grep -c 'canar[y]-'`,
		Secrets: []string{"TOKEN"}, Env: map[string]string{"STEP": "canary-2"},
	}
	a.wantOutput(req, "canary-1 canary-2\n600\n600\ntmpfs\ntmpfs\n0\n")
	carried := false
	for _, request := range a.Requests() {
		if bytes.Contains(request.Body, []byte("canary-")) {
			if carried = true; request.URL.Path != process.ProcessSendInputProcedure {
				t.Fatalf("%s carries a secret", &request.URL)
			}
		}
	}
	if !carried {
		t.Fatal("the log of requests shows no bodies")
	}
	wantError(t, a.runtime().SetSecrets(a.ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"a.b": "x"}}), sdk.CodeInvalid, "rename it")
}

func TestAnyVariableReachesTheCommand(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	for _, name := range []string{"a.b", "UID", "IFS", "mode", "at", "secrets", "workspace", "LC_ALL", "OPTIND", "SHLVL", "FUNCNAME", "BASH_COMPAT"} {
		a.wantOutput(sdk.ExecRequest{Argv: []string{"printenv", name}, Env: map[string]string{name: "mine"}}, "mine\n")
	}
}

func TestUnknownGroupIsNamed(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	wantError(t, errorOf(a.exec(sdk.ExecRequest{Line: "true", User: "user:ghosts"})), sdk.CodeInvalid, `no group "ghosts"`)
}

// A peer that waits for an answer must get it, even if it ends like the start of a record.
func TestOutputLikeARecordIsNotHeldForEver(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	echoed, echo := io.Pipe()
	a.wantOutput(sdk.ExecRequest{Line: `printf '\377\376'; head -c 2 | od -An -to1 >&2`, Stdin: echoed, Stdout: echo}, " 377 376\n")
}

func TestCutStreamFailsAndKills(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	const count = `cat /proc/*/cmdline 2>/dev/null | tr '\0' ' ' | grep -c 'slee[p] 600'`
	a.Inject(e2btest.RouteStart, 1, e2btest.CutStream(12))
	_, err := a.exec(sdk.ExecRequest{Line: "sleep 600 & while :; do echo more; sleep 0.01; done"})
	wantError(t, err, sdk.CodeUnavailable, "connection to the sandbox failed")
	a.wantOutput(sdk.ExecRequest{Line: count}, "0\n")
	a.wantOutput(sdk.ExecRequest{Line: `sleep $((600)) & until ` + count + ` >/dev/null; do :; done`}, "")
}

func TestLostInputFailsTheWrite(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.record(a.create())
	write := func(content string) error {
		return a.runtime().WriteFile(a.ctx, sdk.WriteRequest{Path: "file", Content: strings.NewReader(content)})
	}
	check(t, write("old"))
	// Connect mistakes a gateway's JSON for envd's own, if it has no numeric code.
	gateway := func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprint(w, `{"message":"no healthy upstream"}`)
	}
	for _, fault := range []e2btest.Fault{e2btest.LoseRequest(), e2btest.Fail(500), e2btest.Fail(502), gateway} {
		a.Inject("POST "+process.ProcessSendInputProcedure, 1, fault)
		wantError(t, write("new"), sdk.CodeUnavailable, "connection to the sandbox failed")
		a.wantOutput(sdk.ExecRequest{Line: "ls -A; cat file"}, "file\nold")
	}
}
