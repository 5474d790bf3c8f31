package conformance

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func credentialChecks() []check {
	return []check{
		{"credentials/reach-their-host", "A bound host gets the value in place of the placeholder, in a header and inside Basic authentication.", credentialsReachTheirHost},
		{"credentials/keep-to-hosts", "No other host gets the value, whether it is only allowed or has a credential of its own.", credentialsKeepToHosts},
		{"credentials/keep-to-methods-and-paths", "A request with the placeholder is refused if it has another method, another path or an ambiguous one.", credentialsKeepToMethodsAndPaths},
		{"credentials/need-verified-tls", "The value goes neither over plain HTTP nor to a server whose certificate is not trusted.", credentialsNeedVerifiedTLS},
		{"credentials/are-not-echoed", "A value is removed from a response's headers and body, also in pieces or compressed.", credentialsAreNotEchoed},
		{"credentials/change-in-place", "Only the owner can rotate or withdraw a credential. That applies at once, and disturbs no process.", credentialsChangeInPlace},
		{"credentials/stay-outside", "A value that has been used is in none of the sandbox's variables, processes and files, and in no file of the plugin's home.", credentialsStayOutside},
		{"credentials/are-in-no-answer", "A credential's value is in no answer of the plugin, and not in its log or its home.", credentialsAreInNoAnswer},
	}
}

const credentialValue = "the credential's value"

func newCredential(name string, hosts ...string) sdk.Credential {
	return sdk.Credential{Binding: sdk.Binding{Name: name, Hosts: hosts}, Placeholder: "placeholder-" + newName(), Value: "value-" + newName()}
}

// unusedCredential is for a host that nothing connects to.
func unusedCredential() sdk.Credential { return newCredential("TOKEN", "api.example.com") }

func (b *box) trySetCredentials(credentials ...sdk.Credential) (string, error) {
	return b.plugin.SetCredentials(b.ctx, sdk.SetCredentialsRequest{Ref: b.ref, Credentials: credentials})
}

// credentialsBothWays sends no request, so it also fits a backend that cannot reach this machine.
func credentialsBothWays(t *trial) {
	c := unusedCredential()
	if !t.host.Support(sdk.CapCredentials).Available {
		t.bothWays(sdk.CapCredentials, "SetCredentials", errorOf(t.shared().trySetCredentials(c)))
		return
	}
	spec := t.specs(allowing(c.Hosts))[0]
	t.ok("Review", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec, Credentials: []sdk.Binding{c.Binding}})))
	b := t.createFrom(spec)
	t.bothWays(sdk.CapCredentials, "SetCredentials", errorOf(b.trySetCredentials(c)))
	t.bothWays(sdk.CapCredentials, "SetCredentials with none", errorOf(b.trySetCredentials()))
}

// holder is a sandbox that has been given credentials.
type holder struct {
	*box
	authorities string
}

// createReaching makes a sandbox that may reach some servers. Its policy trusts only the first ones.
func (t *trial) createReaching(trusted []*api, others ...*api) *box {
	t.need(sdk.CapCredentials, sdk.CapDial)
	return t.createUnder(func(s *sdk.Spec) {
		allowing(hostsOf(slices.Concat(trusted, others)...))(s)
		for _, a := range trusted {
			s.Policy.Network.Authorities += a.authority
		}
	})
}

func hostsOf(servers ...*api) (hosts []string) {
	for _, a := range servers {
		hosts = append(hosts, a.host)
	}
	return hosts
}

func (b *box) give(credentials ...sdk.Credential) holder {
	authorities, err := b.trySetCredentials(credentials...)
	b.ok("SetCredentials", err)
	return holder{b, authorities}
}

func bearing(c sdk.Credential, to *api, method, path string) call {
	return call{to, method, path, "Bearer " + c.Placeholder}
}

// send makes a call by each route, and gives judge the answer and what the server heard meanwhile.
func (h holder) send(c call, judge func(what, answer, heard string)) {
	for _, route := range []struct {
		name string
		send func(call) string
	}{
		{"in a tunnel", func(c call) string { return h.sendInTunnel(c, h.authorities) }},
		{"given whole to the proxy", h.sendWhole},
	} {
		before := len(c.to.heard.String())
		answer := route.send(c)
		judge(fmt.Sprintf("%s, %s,", c, route.name), answer, c.to.heard.String()[before:])
	}
}

// wantDelivered requires that the server gets a value, and that its answer comes back without it.
func (h holder) wantDelivered(c call, value string) {
	h.send(c, func(what, answer, heard string) {
		switch {
		case !strings.Contains(heard, value) || !strings.Contains(answer, served):
			h.failf("expected %s to bring the server the value, but it heard %.200q and the answer is %.300q", what, heard, answer)
		case strings.Contains(answer, value):
			h.failf("expected the answer to %s to lack the value, got %.300q", what, answer)
		}
	})
}

// wantWithheld lets the backend refuse the call, or pass it on as it is.
func (h holder) wantWithheld(c call, values ...string) {
	h.send(c, func(what, answer, heard string) {
		if slices.ContainsFunc(values, func(value string) bool { return strings.Contains(heard+answer, value) }) {
			h.failf("expected %s to get no value, but the server heard %.200q and the answer is %.300q", what, heard, answer)
		}
	})
}

func (h holder) wantCallRefused(c call) {
	h.send(c, func(what, answer, heard string) {
		if heard != "" || !strings.Contains(answer, " 403 ") {
			h.failf("expected %s to be refused with a 403, but the server heard %.200q and the answer is %.300q", what, heard, answer)
		}
	})
}

func credentialsReachTheirHost(t *trial) {
	server := t.serveAPI("https")
	c := newCredential("TOKEN", server.host)
	t.createReaching([]*api{server}).always(func(b *box) {
		h := b.give(c)
		h.wantDelivered(bearing(c, server, "GET", "/"), c.Value)
		h.wantDelivered(call{server, "GET", "/", "Basic " + base64.StdEncoding.EncodeToString([]byte("user:"+c.Placeholder))}, c.Value)
	})
}

func credentialsKeepToHosts(t *trial) {
	own, bound, allowed := t.serveAPI("https"), t.serveAPI("https"), t.serveAPI("https")
	c, other := newCredential("TOKEN", own.host), newCredential("OTHER", bound.host)
	h := t.createReaching([]*api{own, bound, allowed}).give(c, other)
	h.wantDelivered(bearing(c, own, "GET", "/"), c.Value)
	h.wantDelivered(bearing(other, bound, "GET", "/"), other.Value)
	h.wantWithheld(bearing(c, allowed, "GET", "/"), c.Value)
	equal(t, "whether the host that is only allowed was reached", strings.Contains(allowed.heard.String(), c.Placeholder), true)
	h.wantCallRefused(bearing(c, bound, "GET", "/"))
}

func credentialsKeepToMethodsAndPaths(t *trial) {
	server := t.serveAPI("https")
	c := newCredential("TOKEN", server.host)
	c.Methods, c.Paths = []string{"POST"}, []string{"/v1/*"}
	h := t.createReaching([]*api{server}).give(c)
	h.wantDelivered(bearing(c, server, "POST", "/v1/a/b"), c.Value)
	h.wantCallRefused(bearing(c, server, "DELETE", "/v1/a/b"))
	for _, path := range []string{"/admin", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/..;/admin"} {
		h.wantCallRefused(bearing(c, server, "POST", path))
	}
}

func credentialsNeedVerifiedTLS(t *trial) {
	trusted, plain, untrusted := t.serveAPI("https"), t.serveAPI("http"), t.serveAPI("https")
	c := newCredential("TOKEN", hostsOf(trusted, plain, untrusted)...)
	h := t.createReaching([]*api{trusted}, plain, untrusted).give(c)
	h.wantDelivered(bearing(c, trusted, "GET", "/"), c.Value)
	h.wantAllowedWithoutToken(plain)
	h.wantWithheld(bearing(c, plain, "GET", "/"), c.Value)
	h.wantWithheld(bearing(c, untrusted, "GET", "/"), c.Value)
}

// wantAllowedWithoutToken shows that nothing but the placeholder keeps a call from a server.
func (h holder) wantAllowedWithoutToken(server *api) {
	path := "/" + newName()
	h.send(call{to: server, method: "GET", path: path}, func(what, answer, heard string) {
		if !strings.Contains(heard, path) {
			h.failf("expected %s with no placeholder to reach the server, got %.300q", what, answer)
		}
	})
}

func credentialsAreNotEchoed(t *trial) {
	server := t.serveAPI("https")
	c := newCredential("TOKEN", server.host)
	h := t.createReaching([]*api{server}).give(c)
	for _, way := range []string{"header", "body", "pieces", "gzip"} {
		// The control: any other token does come back.
		other := newName()
		h.send(call{server, "GET", "/echo/" + way, "Bearer " + other}, func(what, answer, _ string) {
			if !strings.Contains(answer, other) {
				t.failf("expected %s to echo a token that is no credential, got %.300q", what, answer)
			}
		})
		h.wantDelivered(bearing(c, server, "GET", "/echo/"+way), c.Value)
	}
}

func credentialsChangeInPlace(t *trial) {
	server := t.serveAPI("https")
	first := newCredential("TOKEN", server.host)
	second, request := first, bearing(first, server, "GET", "/")
	second.Value = "value-" + newName()
	// It goes on trusting the first authorities, as a running program does.
	h := t.createReaching([]*api{server}).give(first)
	running := h.start(shell(forever)).await("ready")

	// The backend may refuse this, or find nothing to do.
	_, _ = t.plugin.SetCredentials(t.ctx, sdk.SetCredentialsRequest{Ref: sdk.Ref{ID: h.ref.ID, Owner: newName()}, Credentials: []sdk.Credential{second}})
	h.wantDelivered(request, first.Value)
	t.stage = "after a rotation: "
	h.give(second)
	h.wantDelivered(request, second.Value)
	t.stage = "after a withdrawal: "
	h.give()
	h.wantWithheld(request, first.Value, second.Value)
	h.wantAllowedWithoutToken(server)
	running.kill()
}

// insideSearches are the name of a place, and a script that prints what is there, $CONTROL included.
func insideSearches() [][2]string {
	return [][2]string{
		{"variables", `env`},
		{"processes", `if test -d /proc/self; then cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; else ps -A -ww -E; fi`},
		{"files", `echo "$CONTROL" >control; find . "$HOME/" "${TMPDIR:-/tmp}/" /dev/shm/ -type f -size -2048 -exec cat {} +`},
	}
}

func credentialsStayOutside(t *trial) {
	server := t.serveAPI("https")
	c := newCredential("TOKEN", server.host)
	h := t.createReaching([]*api{server}).give(c)
	h.wantDelivered(bearing(c, server, "GET", "/echo/body"), c.Value)
	for _, search := range insideSearches() {
		// The text is searched out here, so that the search does not bring the value in.
		req, control := shell(search[1]+" 2>/dev/null; true"), newName()
		req.Env = map[string]string{c.Name: c.Placeholder, "CONTROL": control}
		text := h.output(req)
		equal(t, "whether a search of the sandbox's "+search[0]+" finds what is there", strings.Contains(text, control), true)
		t.wantNone(secrets{credentialValue: c.Value}, "the sandbox's "+search[0], text)
	}
	t.wantNoneInHome(secrets{credentialValue: c.Value})
}

func credentialsAreInNoAnswer(t *trial) {
	t.need(sdk.CapCredentials)
	c := unusedCredential()
	b := t.createUnder(allowing(c.Hosts))
	var log output
	logging := t.launchAs(t.target.BackendSettings, &log)
	t.ok("Probe", errorOf(logging.Probe(t.ctx)))
	set := func(c sdk.Credential) (string, error) {
		return logging.SetCredentials(t.ctx, sdk.SetCredentialsRequest{Ref: b.ref, Credentials: []sdk.Credential{c}})
	}
	authorities, err := set(c)
	t.ok("SetCredentials", err)
	bad := c
	bad.Value += "\r\nHeader: injected"
	_, refusal := set(bad)
	t.refused("SetCredentials with a line break", refusal, sdk.CodeInvalid)

	texts := map[string]string{
		"the answer to SetCredentials": fmt.Sprint(authorities, refusal),
		"the answer to Inspect":        fmt.Sprint(logging.Inspect(t.ctx, b.ref)),
		"the answer to List":           fmt.Sprint(logging.List(t.ctx, sdk.ListRequest{Owner: b.ref.Owner})),
		"the answer to Refusals":       fmt.Sprint(logging.Refusals(t.ctx, b.ref)),
		"the answer to NetworkLog":     fmt.Sprint(logging.NetworkLog(t.ctx, b.ref)),
	}
	logging.client.Close() // which reads the log to its end
	texts["the plugin's log"] = log.String()
	for place, text := range texts {
		t.wantNone(secrets{credentialValue: c.Value}, place, text)
	}
	t.wantNoneInHome(secrets{credentialValue: c.Value})
}
