package conformance

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

func networkChecks() []check {
	return []check{
		{"network/open", "An open network carries TCP and UDP.", func(t *trial) {
			l := t.listen(t.hostAddress())
			t.createUnder(network(sdk.NetworkOpen)).always(func(b *box) { b.wantDirect(l) })
		}},
		{"network/none", "With no network, neither TCP nor UDP reaches a listener that an open one does.", func(t *trial) {
			noRoute(t, t.listen(t.hostAddress()), network(sdk.NetworkNone))
		}},
	}
}

func allowlistChecks() []check {
	return []check{
		{"allowlist/is-the-only-route", "A program that ignores the proxy gets no UDP through, and no TCP that is not allowed. Without network.transparent, it gets no TCP through at all.", func(t *trial) {
			l := t.listen(t.hostAddress())
			var deny []string
			if t.host.Support(sdk.CapNetworkTransparent).Available {
				deny = []string{l.tcp.String()}
			}
			noRoute(t, l, allowing([]string{l.tcp.Addr().String()}, deny...))
		}},
		{"allowlist/carries-what-is-allowed", "An ordinary client finds the proxy by its variables, and the proxy speaks HTTP, CONNECT and SOCKS5.", carriesWhatIsAllowed},
		{"allowlist/empty-allows-nothing", "An empty allowlist allows nothing.", emptyAllowsNothing},
		{"allowlist/keeps-to-ports", "A rule with a port allows no other port.", func(t *trial) {
			yes, no := t.listen(loopback()), t.listen(loopback())
			t.createUnder(allowing([]string{yes.tcp.String()})).always(func(b *box) {
				b.wantAllowed(yes, yes.tcp.String())
				b.wantRefused(no, no.tcp.String(), "network.allow")
			})
		}},
		{"allowlist/deny-wins", "A deny rule stops what an allow rule lists, also behind a name.", denyWins},
		{"allowlist/guards-private-addresses", "A name that resolves to a loopback address passes only if the address is listed too.", guardsPrivateAddresses},
		{"allowlist/refuses-another-host", "A request whose Host differs from its target is refused.", refusesAnotherHost},
		{"allowlist/refuses-bad-rules", "A malformed rule is refused as invalid.", refusesBadRules},
		{"allowlist/lists-refusals", "Refusals are listed, newest last, with the rule to add, and only to the owner.", listsRefusals},
		{"allowlist/logs-what-it-decides", "The log counts what was allowed and refused, outlasts stops and changes of policy, and gives only current advice.", logsWhatItDecides},
		{"allowlist/wildcard-is-public-names", `The rule "*" allows any public name, and no address, local name or denied name.`, wildcardIsPublicNames},
		{"allowlist/updates-in-place", "New rules apply once Update returns, close the connections that only the old ones allowed, and disturb no process.", updatesInPlace},
		{"allowlist/carries-despite-a-silent-server", "Hundreds of abandoned requests to a server that never answers do not block requests to another server.", carriesDespiteASilentServer},
	}
}

func noRoute(t *trial, l *listener, closed specOption) {
	specs := t.specs(closed, network(sdk.NetworkOpen))
	control := t.createFrom(specs[1])
	t.createFrom(specs[0]).always(func(b *box) { b.wantNoRoute(l, control) })
}

func (l *listener) byName() string { return fmt.Sprint("localhost:", l.tcp.Port()) }

// proxy returns the address that a sandbox's commands are told to use.
func (b *box) proxy() netip.AddrPort {
	url := b.sh(`echo "$http_proxy"`)
	proxy, err := netip.ParseAddrPort(strings.TrimPrefix(url, "http://"))
	b.ok(fmt.Sprintf("reading http_proxy, %q", url), err)
	return proxy
}

// throughProxy asks for a path by plain HTTP, and by CONNECT.
func throughProxy(target, path string) []string {
	return []string{get("http://" + target + path), "CONNECT " + target + " HTTP/1.0\r\n\r\n" + get(path)}
}

func (b *box) wantServed(l *listener, token string, req sdk.ExecRequest) {
	if answer := b.try(req); !strings.Contains(answer, served) || !l.hasHeard(token) {
		b.failf("expected the proxy to carry a request to %s, got %.300q", l.tcp, answer)
	}
}

func (b *box) wantAllowed(l *listener, target string) {
	token, proxy := newName(), b.proxy()
	for _, request := range throughProxy(target, "/"+token) {
		b.wantServed(l, token, sending(proxy, request))
	}
}

func (b *box) wantRefused(l *listener, target, reason string) {
	token := newName()
	b.wantRequestsRefused(l, token, reason, throughProxy(target, "/"+token)...)
}

func (b *box) wantRequestsRefused(l *listener, token, reason string, requests ...string) {
	proxy := b.proxy()
	for _, request := range requests {
		answer := b.try(sending(proxy, request))
		if l.hasHeard(token) || !strings.Contains(answer, " 403 ") || !strings.Contains(answer, reason) {
			b.failf("expected %q to be refused with a 403 that says %q, got %.300q", request, reason, answer)
		}
	}
}

func carriesWhatIsAllowed(t *trial) {
	l := t.listen(loopback())
	t.createUnder(allowing([]string{l.tcp.String()})).always(func(b *box) {
		b.wantAllowed(l, l.tcp.String())
		b.wantOutput(`for v in "$HTTP_PROXY" "$https_proxy" "$HTTPS_PROXY"; do test "$v" = "$http_proxy"; done; echo same`, "same")

		token, port := newName(), l.tcp.Port()
		socks := append([]byte{5, 1, 0, 5, 1, 0, 1, 127, 0, 0, 1}, byte(port>>8), byte(port))
		b.wantServed(l, token, sending(b.proxy(), string(socks)+get("/"+token)))

		// The listener is on loopback, which clients are otherwise told to keep inside.
		token = newName()
		b.wantServed(l, token, sdk.ExecRequest{
			Argv: []string{"sh", "-c", webClient, fmt.Sprintf("http://%s/%s", l.tcp, token)},
			Env:  map[string]string{"no_proxy": "", "NO_PROXY": ""},
		})
	})
}

func carriesDespiteASilentServer(t *trial) {
	const requests = 300
	t.need(sdk.CapDial)
	silent, sound := t.listen(loopback()), t.listen(loopback())
	b := t.createUnder(allowing([]string{silent.tcp.String(), sound.tcp.String()}))
	proxy := b.proxy()
	for range requests {
		// A request that is rejected blocks nothing.
		if conn, err := b.rt.Dial(t.ctx, sdk.DialRequest{Port: proxy.Port()}); err == nil {
			_, _ = io.WriteString(conn, get("http://"+silent.tcp.String()+"/silence"))
			_, _ = conn.CloseWrite(), conn.Close()
		}
	}
	b.wantAllowed(sound, sound.tcp.String())
	t.eventually("the silent server to get a request", func() bool { return silent.hasHeard("/silence") })
}

func emptyAllowsNothing(t *trial) {
	l := t.listen(loopback())
	t.createUnder(allowing([]string{l.tcp.String()})).wantAllowed(l, l.tcp.String())
	t.createUnder(allowing(nil)).always(func(b *box) { b.wantRefused(l, l.tcp.String(), "network.allow") })
}

func denyWins(t *trial) {
	yes, no := t.listen(loopback()), t.listen(loopback())
	t.createUnder(allowing([]string{"127.0.0.0/8", "localhost", no.tcp.String()}, no.tcp.String())).always(func(b *box) {
		b.wantAllowed(yes, yes.tcp.String())
		b.wantAllowed(yes, yes.byName())
		b.wantRefused(no, no.tcp.String(), "network.deny")
		b.wantRefused(no, fmt.Sprint("[::ffff:127.0.0.1]:", no.tcp.Port()), "network.deny")
		b.wantRefused(no, no.byName(), "resolves to")
	})
}

func guardsPrivateAddresses(t *trial) {
	listed, unlisted := t.listen(loopback()), t.listen(loopback())
	t.createUnder(allowing([]string{"localhost", listed.tcp.String()})).always(func(b *box) {
		b.wantAllowed(listed, listed.byName())
		b.wantRefused(unlisted, unlisted.byName(), "loopback")
	})
}

func refusesAnotherHost(t *trial) {
	l := t.listen(loopback())
	t.createUnder(allowing([]string{l.tcp.String()})).always(func(b *box) {
		b.wantAllowed(l, l.tcp.String())
		token := newName()
		var requests []string
		for _, request := range throughProxy(l.tcp.String(), "/"+token) {
			requests = append(requests, strings.TrimSuffix(request, "\r\n")+"Host: other.example.com\r\n\r\n")
		}
		b.wantRequestsRefused(l, token, "other.example.com", requests...)
	})
}

func refusesBadRules(t *trial) {
	req := t.newRequest(t.specs(allowing([]string{"example.com"}))[0])
	req.Spec.Policy.Network.Deny = []string{"https://example.com/path"}
	t.refused("Review", errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: req.Spec})), sdk.CodeInvalid)
	t.refused("Create", errorOf(t.plugin.Create(t.ctx, req)), sdk.CodeInvalid)
	t.wantGone(req.Ref)
}

func (t *trial) refusals(ref sdk.Ref) (lines []string) {
	refusals, err := t.plugin.Refusals(t.ctx, ref)
	t.ok("Refusals", err)
	for _, r := range refusals {
		lines = append(lines, fmt.Sprintf("%s: %d times, add %v", r.Target, r.Count, r.Add))
	}
	return lines
}

func listsRefusals(t *trial) {
	yes, unlisted, denied := t.listen(loopback()), t.listen(loopback()), t.listen(loopback())
	b := t.createUnder(allowing([]string{yes.tcp.String()}, denied.tcp.String()))
	b.wantAllowed(yes, yes.tcp.String())
	equalLists(t, "the refusals", t.refusals(b.ref), nil)
	count := 0
	b.always(func(b *box) {
		b.wantRefused(unlisted, unlisted.tcp.String(), "network.allow")
		b.wantRefused(denied, denied.tcp.String(), "network.deny")
		count += len(throughProxy("", ""))
		equalLists(t, "the refusals", t.refusals(b.ref), []string{
			fmt.Sprintf("%s: %d times, add [%[1]s]", unlisted.tcp, count), fmt.Sprintf("%s: %d times, add []", denied.tcp, count),
		})
	})
	equalLists(t, "another owner's view of the refusals", t.refusals(sdk.Ref{ID: b.ref.ID, Owner: newName()}), nil)
	b.destroyNow()
	equalLists(t, "the refusals after Destroy", t.refusals(b.ref), nil)
}

func (t *trial) networkLog(ref sdk.Ref) (lines []string) {
	log, err := t.plugin.NetworkLog(t.ctx, ref)
	t.ok("NetworkLog", err)
	for _, e := range log.Entries {
		if e.Kind == sdk.NetworkConnection {
			lines = append(lines, fmt.Sprintf("%s: %d times, refused %t, outdated %t, add %v, cover %v", e.Target, e.Count, e.Refused, e.Outdated, e.Add, e.Cover))
		}
	}
	return lines
}

func logsWhatItDecides(t *trial) {
	t.need(sdk.CapNetworkLog)
	first, second := t.listen(loopback()), t.listen(loopback())
	specs := t.specs(allowing([]string{"localhost", first.tcp.String()}), allowing([]string{second.tcp.String()}), network(sdk.NetworkNone))
	b := t.createFrom(specs[0])
	count := 0
	wantLog := func(outdated bool, add ...string) {
		equalLists(t, "the log", t.networkLog(b.ref), []string{
			fmt.Sprintf("%s: %d times, refused false, outdated %t, add [], cover [%[1]s %[4]s]", first.byName(), count, outdated, first.tcp),
			fmt.Sprintf("%s: %d times, refused true, outdated %t, add %v, cover [%[1]s]", second.tcp, count, outdated, add),
		})
	}
	b.always(func(b *box) {
		b.wantAllowed(first, first.byName())
		b.wantRefused(second, second.tcp.String(), "network.allow")
		count += len(throughProxy("", ""))
		wantLog(false, second.tcp.String())
	})
	equalLists(t, "another owner's view of the log", t.networkLog(sdk.Ref{ID: b.ref.ID, Owner: newName()}), nil)
	if t.host.Support(sdk.CapUpdate).Available {
		for _, spec := range specs[1:] {
			b = b.update(spec)
			wantLog(true)
			equalLists(t, "the refusals under other rules", t.refusals(b.ref), nil)
		}
	}
	b.destroyNow()
	equalLists(t, "the log after Destroy", t.networkLog(b.ref), nil)
}

// wildcardIsPublicNames uses names under .onion, which resolvers fail without a query (RFC 7686).
func wildcardIsPublicNames(t *trial) {
	const allowed, denied = "allowed.onion:80", "denied.onion:80"
	l := t.listen(loopback())
	t.createUnder(allowing([]string{"*"}, denied)).always(func(b *box) {
		if answer := b.try(sending(b.proxy(), get("http://"+allowed+"/"))); !strings.Contains(answer, " 502 ") {
			b.failf("expected %s to be allowed, and then fail with a 502, got %.300q", allowed, answer)
		}
		b.wantRefused(l, denied, "network.deny")
		b.wantRefused(l, l.tcp.String(), "network.allow")
		b.wantRefused(l, l.byName(), "network.allow")
	})
}

func updatesInPlace(t *trial) {
	first, second := t.listen(loopback()), t.listen(loopback())
	specs := t.specs(network(sdk.NetworkNone), allowing([]string{first.tcp.String()}), allowing([]string{second.tcp.String()}))
	impacts := []sdk.Impact{t.inPlace(specs[0], specs[1]), t.inPlace(specs[1], specs[2])}
	b := t.createFrom(specs[0])
	beats := b.children()
	b.sh(beats.script)

	b = b.update(specs[1])
	b.wantAllowed(first, first.tcp.String())
	b.wantRefused(second, second.tcp.String(), "network.allow")
	held := b.start(sending(b.proxy(), throughProxy(first.tcp.String(), "/hold")[1])).await(served)

	b = b.update(specs[2])
	_, _ = held.wait() // it must end, with any status
	if beats.box = b; slices.Max(impacts) == sdk.ImpactNone {
		beats.wantAlive()
	}
	b.always(func(b *box) {
		b.wantAllowed(second, second.tcp.String())
		b.wantRefused(first, first.tcp.String(), "network.allow")
	})
}
