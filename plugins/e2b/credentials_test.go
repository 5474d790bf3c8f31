package e2b_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	apiHost, gitHost = "api.example.com", "git.example.com"
	keyValue         = "value-of-the-key"
	keyRule          = apiHost + " Authorization: Bearer " + keyValue
)

func credential(name, value string, hosts ...string) sdk.Credential {
	return sdk.Credential{Binding: sdk.Binding{Name: name, Hosts: hosts}, Placeholder: "placeholder-for-" + name, Value: value}
}

// withHeaderRules makes a sandbox that may have credentials for two hosts.
func withHeaderRules(t *testing.T, options e2btest.Options) *account {
	a := newAccount(t, options)
	a.set(object{"accept_header_rules": true})
	a.spec.Policy.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: []string{apiHost, gitHost}}
	a.record(a.create())
	return a
}

func (a *account) give(credentials ...sdk.Credential) (string, error) {
	return a.SetCredentials(a.ctx, sdk.SetCredentialsRequest{Ref: a.ref, Credentials: credentials})
}

func (a *account) giveKey() { must(a.give(credential("KEY", keyValue, apiHost)))(a.T) }

func (a *account) wantHeaders(want ...string) {
	a.Helper()
	if got := a.only().Rules.Headers(); !slices.Equal(got, want) {
		a.Fatalf("E2B would set %q, want %q", got, want)
	}
}

func (a *account) wantImpaired(want bool) {
	a.Helper()
	if got := must(a.Inspect(a.ctx, a.ref))(a.T).Impaired; got != "" != want {
		a.Fatalf("the sandbox's impairment is %q, want one: %t", got, want)
	}
}

func TestPlanRefusesWhatHeaderRulesCannotDo(t *testing.T) {
	b := configure(t, object{})
	accepted := object{"accept_header_rules": true}
	header := func(text string) object {
		return object{"accept_header_rules": true, "credential_headers": object{"KEY": text}}
	}
	to := func(hosts ...string) []sdk.Binding { return []sdk.Binding{{Name: "KEY", Hosts: hosts}} }
	var many []string
	for i := range 11 {
		many = append(many, fmt.Sprintf("h%d.example.com", i))
	}
	review := func(settings object, bindings []sdk.Binding) (sdk.Review, error) {
		return b.Review(t.Context(), sdk.ReviewRequest{Spec: sdk.Spec{Settings: must(sdk.EncodeSettings(settings))(t)}, Credentials: bindings})
	}
	for _, c := range []struct {
		settings object
		bindings []sdk.Binding
		code     sdk.Code
		want     string
	}{
		{object{}, to(apiHost), sdk.CodeUnsupported, "accept_header_rules = true"},
		{accepted, []sdk.Binding{{Name: "KEY", Hosts: []string{apiHost}, Methods: []string{"POST"}}}, sdk.CodeUnsupported, "methods or paths"},
		{accepted, []sdk.Binding{{Name: "KEY", Hosts: []string{apiHost}, Paths: []string{"/v1/*"}}}, sdk.CodeUnsupported, "methods or paths"},
		{accepted, to(apiHost + ":443"), sdk.CodeUnsupported, "no ports"},
		{accepted, to("*.example.com"), sdk.CodeUnsupported, "whole names"},
		{accepted, to("192.0.2.1"), sdk.CodeUnsupported, "whole names"},
		{accepted, to(many...), sdk.CodeUnsupported, "at most 10 hosts"},
		{header("authorization: {value}"), append(to(apiHost), sdk.Binding{Name: "OTHER", Hosts: []string{"API.example.com."}}), sdk.CodeUnsupported, "cannot choose"},
		{header("X-Api-Key"), nil, sdk.CodeInvalid, "credential_headers.KEY"},
		{header("X Key: {value}"), nil, sdk.CodeInvalid, "credential_headers.KEY"},
		{header("X-Key: {value}\nX-Other: b"), nil, sdk.CodeInvalid, "credential_headers.KEY"},
		{header("X-Key: {value} ${e2b.secrets.other}"), nil, sdk.CodeInvalid, "credential_headers.KEY"},
	} {
		wantError(t, errorOf(review(c.settings, c.bindings)), c.code, c.want)
	}
	const want = `E2B sends credential KEY as "X-Api-Key: {value}" in every request to ` + apiHost
	if got := must(review(header("X-Api-Key:{value}"), to(apiHost)))(t).Warnings; !slices.Contains(got, want) {
		t.Errorf("the warnings are %q, want %q among them", got, want)
	}
}

func TestCredentialsBecomeHeaderRules(t *testing.T) {
	a := withHeaderRules(t, e2btest.Options{})
	egress := fmt.Sprint(a.only().Egress)
	a.giveKey()
	a.wantHeaders(keyRule)

	current := a.spec
	a.set(object{"accept_header_rules": true, "credential_headers": object{"KEY": "X-Api-Key: {value}"}})
	if review := must(a.Review(a.ctx, sdk.ReviewRequest{Spec: a.spec, Current: &current}))(t); review.Impact == sdk.ImpactReplace {
		t.Errorf("another header replaces the sandbox: %s", review.Reason)
	}
	a.record(a.update())
	a.wantOutput(sdk.ExecRequest{Line: "mkdir -p /etc/ssl/certs && echo bundle >/etc/ssl/certs/ca-certificates.crt", User: "root"}, "")
	if got := must(a.give(credential("KEY", "rotated-value", apiHost), credential("GIT", "value-for-git", apiHost, gitHost)))(t); got != "bundle\n" {
		t.Errorf("the authorities are %q", got)
	}
	rotated := []string{apiHost + " Authorization: Bearer value-for-git", apiHost + " X-Api-Key: rotated-value", gitHost + " Authorization: Bearer value-for-git"}
	a.wantHeaders(rotated...)

	wantError(t, errorOf(a.give(credential("KEY", "${e2b.secrets.other}", apiHost))), sdk.CodeUnsupported, "would replace")
	wantError(t, errorOf(a.give(credential("KEY", strings.Repeat("x", 2049), apiHost))), sdk.CodeUnsupported, "2048 bytes")
	wantError(t, errorOf(a.SetCredentials(a.ctx, sdk.SetCredentialsRequest{Ref: sdk.Ref{ID: a.ref.ID, Owner: "other"}})), sdk.CodeDied, "no sandbox")
	a.wantHeaders(rotated...)
	must(a.give())(t)
	a.wantHeaders()
	if got := fmt.Sprint(a.only().Egress); got != egress {
		t.Errorf("the allowlist is now %s, want %s", got, egress)
	}
}

func TestUpdateKeepsTheRulesOfAllowedHosts(t *testing.T) {
	a := withHeaderRules(t, e2btest.Options{})
	must(a.give(credential("KEY", keyValue, apiHost, gitHost)))(t)
	a.spec.Policy.Network.Allow = []string{apiHost, "other.example.com"}
	a.record(a.update())
	a.wantHeaders(keyRule)
	a.spec.Policy.Network = sdk.Network{Mode: sdk.NetworkOpen}
	a.record(a.update())
	a.wantHeaders()
	wantError(t, errorOf(a.give(credential("KEY", keyValue, apiHost))), sdk.CodeInvalid, "needs an allowlist")
}

func TestValuesAreInNoImage(t *testing.T) {
	a := withHeaderRules(t, e2btest.Options{})
	a.giveKey()
	must(a.snapshot())(t)
	a.wantHeaders(keyRule)
	a.wantImpaired(false)

	a.Inject(e2btest.RoutePause, 1, e2btest.Fail(http.StatusInternalServerError))
	wantError(t, errorOf(a.Stop(a.ctx, a.ref)), sdk.CodeUnavailable, "500")
	a.wantHeaders(keyRule)
	a.record(a.Stop(a.ctx, a.ref))
	a.wantHeaders()
	a.wantImpaired(false)
	a.record(a.Start(a.ctx, a.ref))
	a.wantImpaired(true)
	a.giveKey()
	a.wantImpaired(false)
	if got := a.only().StoredHeaders; len(got) > 0 {
		t.Errorf("E2B has stored %q", got)
	}

	for _, r := range a.Requests() {
		if strings.Contains(r.URL.String()+string(r.Body), keyValue) && !strings.HasSuffix(r.URL.Path, "/network") {
			t.Errorf("the value is in a request for %s", r.URL.Path)
		}
	}
	if kept := fmt.Sprint(a.only().Metadata, must(a.Inspect(a.ctx, a.ref))(t)); strings.Contains(kept, keyValue) {
		t.Errorf("the value is in %s", kept)
	}
}

// This is a limit that the manual states, and shows that the stand-in notices stored rules.
func TestAutoPauseStoresTheRules(t *testing.T) {
	a := newAccount(t, e2btest.Options{})
	a.set(object{"accept_header_rules": true, "auto_pause": true})
	a.spec.Policy.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: []string{apiHost}}
	a.record(a.create())
	a.giveKey()
	a.Elapse(2 * time.Hour)
	if got := a.only().StoredHeaders; !slices.Equal(got, []string{keyRule}) {
		t.Errorf("E2B has stored %q", got)
	}
}

func TestRefusedRules(t *testing.T) {
	a := withHeaderRules(t, e2btest.Options{NoHeaderRules: true})
	key := credential("KEY", keyValue, apiHost)
	wantError(t, errorOf(a.give(key)), sdk.CodeInvalid, "not available for your team")
	must(a.give())(t)
	a.record(a.update())

	a.Inject(e2btest.RouteNetwork, 1, func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, string(body), http.StatusBadRequest)
	})
	wantError(t, errorOf(a.give(key)), sdk.CodeInvalid, "400: (a message that quotes a header rule)")
}
