package hostrule

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, which -rapid.seed still overrides.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type fataler interface{ Fatalf(string, ...any) }

func list(t fataler, allow, deny []string) List {
	l, err := Parse(allow, deny)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return l
}

func target(t fataler, text string) Target {
	parsed, err := ParseTarget(text, 443)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return parsed
}

func TestBadRulesShowASpelling(t *testing.T) {
	for rule, want := range map[string]string{
		"https://example.com:8443/x": `write "example.com:8443"`,
		"example.com/path":           `write "example.com"`,
		".example.com":               `write "*.example.com"`,
		"10.1.2.3/8":                 `write "10.0.0.0/8"`,
		"*:0":                        "a port",
		"**":                         "whole first part",
		"":                           "names no host",
		"api.*.example.com":          "whole first part",
		"*example.com":               "whole first part",
		"*.192.0.2.1":                "no subdomains",
		"example.com:0":              "1 to 65535",
		"example.com:65536":          "1 to 65535",
		"example.com:80-90":          "1 to 65535",
		"example.com:":               "1 to 65535",
		"a.example.com, b.example":   "cannot hold",
		"010.0.0.1":                  "leading zeros",
		"10.0.0.0/33":                "not a range",
		"fe80::1%eth0":               "zone",
		"[example.com]:80":           "brackets",
	} {
		if err := Check(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error that says %q", rule, err, want)
		}
	}
}

func TestTargetsHaveOneSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"EXAMPLE.com.":          "example.com:443",
		"Bücher.example:80":     "xn--bcher-kva.example:80",
		"ｅｘａｍｐｌｅ。com":           "example.com:443",
		"１２７.０.０.１":             "127.0.0.1:443",
		"127.0.0.1.":            "127.0.0.1:443",
		"[::FFFF:7f00:1]:80":    "127.0.0.1:80",
		"[2001:DB8:0::1]":       "[2001:db8::1]:443",
		"_service.example.com":  "_service.example.com:443",
		"example.com\x00.other": "", "example.com..": "", "a..example.com": "", "example .com": "", "user@example.com": "",
		"2130706433": "", "0x7f000001": "", "0177.0.0.1": "", "127.1": "", "example.0x1": "", "[fe80::1%eth0]:80": "",
		"example%2ecom": "", "example.com／x": "", "\xff.example.com": "", strings.Repeat("a", 64) + ".example": "",
	} {
		if got, err := ParseTarget(text, 443); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q: got %v and %v, want %q", text, got, err, want)
		}
	}
}

func TestJudge(t *testing.T) {
	for _, c := range []struct{ allow, deny, target, resolved, reason, add string }{
		{"", "", "example.com", "", "no rule", "example.com:443"},
		{"Example.COM.", "", "example.com", "192.0.2.1", "", ""},
		{"example.com", "", "www.example.com", "", "no rule", "www.example.com:443"},
		{"*.example.com", "", "a.b.example.com", "", "", ""},
		{"*.example.com", "", "example.com", "", "no rule", "example.com:443"},
		{"*.example.com", "", "badexample.com", "", "no rule", "badexample.com:443"},
		{"example.com:80", "", "example.com", "", "no rule", "example.com:443"},
		{"*.example.com", "ads.example.com", "ADS.example.com.", "", `deny has "ads.example.com"`, ""},
		{"0.0.0.0/0 ::/0", "", "example.com", "", "no rule", "example.com:443"},
		{"example.com", "192.0.2.0/24", "example.com", "192.0.2.1", "resolves to 192.0.2.1, and network.deny", ""},
		{"example.com", "192.0.2.0/24", "example.com", "64:ff9b::c000:201", "network.deny", ""},
		{"example.com", "::ffff:192.0.2.0/120", "example.com", "192.0.2.1", "network.deny", ""},
		{"example.com", "", "example.com", "64:ff9b::c000:201", "", ""},
		{"example.com", "", "example.com", "10.1.2.3", "private", "10.1.2.3:443"},
		{"example.com 10.0.0.0/8:443", "", "example.com", "10.1.2.3", "", ""},
		{"example.com 10.0.0.0/8:80", "", "example.com", "10.1.2.3", "private", "10.1.2.3:443"},
		{"example.com [fd00::/8]:443", "", "example.com", "fd00::1", "", ""},
		{"example.com", "", "example.com", "::ffff:127.0.0.1", "loopback", "127.0.0.1:443"},
		{"example.com", "", "example.com", "64:ff9b::a9fe:a9fe", "link-local", "169.254.169.254:443"},
		{"example.com", "", "example.com", "fe80::1%eth0", "link-local", "[fe80::1]:443"},
		{"example.com", "", "example.com", "100.100.100.200", "carrier-grade", "100.100.100.200:443"},
		{"example.com", "", "example.com", "0.0.0.0", "unspecified", "0.0.0.0:443"},
		{"example.com", "", "example.com", "224.0.0.1", "multicast", "224.0.0.1:443"},
		{"example.com", "", "example.com", "2002:7f00:1::", "tunnelled", "[2002:7f00:1::]:443"},
		{"example.com", "", "example.com", "::127.0.0.1", "reserved", "[::7f00:1]:443"},
		{"0.0.0.0/0", "", "192.0.2.1", "", "", ""},
		{"0.0.0.0/0", "", "169.254.169.254", "", "link-local", "169.254.169.254:443"},
		{"::/0", "", "[fd00:ec2::254]", "", "private", "[fd00:ec2::254]:443"},
		{"::/0", "", "[64:ff9b::c000:201]", "", "no rule", "[64:ff9b::c000:201]:443"},
		{"169.254.169.254", "", "169.254.169.254", "", "", ""},
	} {
		l := list(t, strings.Fields(c.allow), strings.Fields(c.deny))
		got := l.Check(target(t, c.target))
		if c.resolved != "" {
			got = l.CheckResolved(target(t, c.target), netip.MustParseAddr(c.resolved))
		}
		if (got == nil) != (c.reason == "") || got != nil && (!strings.Contains(got.Reason, c.reason) || strings.Join(got.Add, " ") != c.add) {
			t.Errorf("%+v: got %#v", c, got)
		}
	}
}

// The generators draw from few values, so that rules and targets often meet.
var (
	names = rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab"}), 1, 3).Draw(t, "labels"), ".")
	})
	ipv4 = rapid.Custom(func(t *rapid.T) netip.Addr {
		octet := rapid.SampledFrom([]byte{0, 1, 10, 16, 64, 100, 127, 168, 169, 172, 192, 224, 254})
		return netip.AddrFrom4([4]byte(rapid.SliceOfN(octet, 4, 4).Draw(t, "octets")))
	})
	addresses = rapid.OneOf(ipv4, rapid.Map(rapid.SampledFrom([]string{"::", "::1", "fe80::1", "fd00::1", "ff02::1", "2001:db8::1"}), netip.MustParseAddr))
	ports     = rapid.SampledFrom([]uint16{80, 443})
	rules     = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		addr := addresses.Draw(t, "address")
		prefix, _ := addr.Prefix(rapid.IntRange(0, addr.BitLen()).Draw(t, "bits"))
		name := names.Draw(t, "name")
		return rapid.SampledFrom([]string{name, "*." + name, prefix.String()}).Draw(t, "host") + rapid.SampledFrom([]string{"", ":80", ":443"}).Draw(t, "port")
	}), 0, 6)
	targets = rapid.Custom(func(t *rapid.T) Target {
		host := rapid.SampledFrom([]Host{{name: names.Draw(t, "name")}, {addr: addresses.Draw(t, "address")}}).Draw(t, "host")
		return Target{host, ports.Draw(t, "port")}
	})
)

// verdict decides as a proxy does, with a name that resolves to addr.
func verdict(l List, to Target, addr netip.Addr) *Refusal {
	if to.Host.name == "" {
		return l.Check(to)
	}
	return l.CheckResolved(to, addr)
}

func TestDenyWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allow, deny, to := rules.Draw(t, "allow"), rules.Draw(t, "deny"), targets.Draw(t, "target")
		if list(t, deny, nil).Check(to) == nil && list(t, slices.Concat(allow, deny), deny).Check(to) == nil {
			t.Fatalf("a rule allows what it does not deny")
		}
		if list(t, nil, deny).Check(to) == nil {
			t.Fatalf("an empty list allows it")
		}
	})
}

func TestSuggestionsLetItThrough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		allow, to, addr := rules.Draw(t, "allow"), targets.Draw(t, "target"), addresses.Draw(t, "resolved")
		for range 2 { // the name, then its address
			if refusal := verdict(list(t, allow, nil), to, addr); refusal != nil {
				allow = append(allow, refusal.Add...)
			}
		}
		if refusal := verdict(list(t, allow, nil), to, addr); refusal != nil {
			t.Fatalf("under %q: %v", allow, refusal)
		}
	})
}

func TestSpellingChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := list(t, rules.Draw(t, "allow"), rules.Draw(t, "deny"))
		name, addr := names.Draw(t, "name"), ipv4.Draw(t, "address")
		for plain, other := range map[string][]string{
			name:          {strings.ToUpper(name), name + ".", strings.ReplaceAll(name, "a", "ａ")},
			addr.String(): {addr.String() + ".", fmt.Sprintf("[::ffff:%s]", addr)},
		} {
			for _, text := range other {
				if (l.Check(target(t, plain)) == nil) != (l.Check(target(t, text)) == nil) {
					t.Fatalf("%q and %q get different verdicts", plain, text)
				}
			}
		}
		if l.Check(target(t, addr.String())) != nil && l.Check(target(t, fmt.Sprintf("[64:ff9b::%s]", addr))) == nil {
			t.Fatalf("NAT64 leads to %s, which is refused", addr)
		}
	})
}

func TestNamesAloneReachOnlyPublicAddresses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name, addr := names.Draw(t, "name"), addresses.Draw(t, "address")
		l := list(t, []string{name, "0.0.0.0/0", "::/0"}, nil)
		if (!addr.IsGlobalUnicast() || addr.IsPrivate()) && l.CheckResolved(target(t, name), addr) == nil {
			t.Fatalf("%s passes", addr)
		}
	})
}

func FuzzJudge(f *testing.F) {
	for _, rule := range []string{"example.com", "*.example.com:443", "10.0.0.0/8:80", "[::ffff:0:0/96]:1", "https://bücher.example/"} {
		for _, text := range []string{"A.example.com.:443", "example.com\x00:80", "0x7f.1", "[64:ff9b::10.0.0.1]:80", "ｂücher。example"} {
			f.Add(rule, text)
		}
	}
	f.Fuzz(func(t *testing.T, rule, text string) {
		invalid := Check(rule) != nil
		to, err := ParseTarget(text, 443)
		if err != nil {
			return
		}
		if again := target(t, to.String()); again != to || strings.Trim(to.String(), "abcdefghijklmnopqrstuvwxyz0123456789-_.:[]") != "" {
			t.Fatalf("%q is read as %q, and then as %q", text, to, again)
		}
		if refusal := (List{}).Check(to); refusal == nil || list(t, refusal.Add, nil).Check(to) != nil {
			t.Fatalf("an empty list allows %s, or its suggestion does not: %#v", to, refusal)
		}
		if !invalid && list(t, []string{rule}, []string{rule}).Check(to) == nil {
			t.Fatalf("%q allows %s and does not deny it", rule, to)
		}
	})
}

func listOf(t *testing.T, allow, deny string) List {
	t.Helper()
	list, err := Parse(strings.Fields(allow), strings.Fields(deny))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestLookupPassesIfSomePortDoes(t *testing.T) {
	list := listOf(t, "*.example.com one.example.org:443 shut.example.org:443 192.0.2.0/24", "ads.example.com mail.example.com:25 shut.example.org:443")
	for text, allowed := range map[string]bool{
		"WWW.example.com.": true, "mail.example.com": true, "one.example.org": true,
		"ads.example.com": false, "shut.example.org": false, "example.com": false,
	} {
		name, err := ParseName(text)
		if refusal := list.CheckLookup(name); err != nil || (refusal == nil) != allowed {
			t.Errorf("%s: got %v and %v", text, refusal, err)
		}
	}
	for _, text := range []string{"192.0.2.7", "example.com:443", "*.example.com", ""} {
		if name, err := ParseName(text); err == nil {
			t.Errorf("%q was read as the name %s", text, name)
		}
	}
}

func TestIntersectionAllowsWhatBothDo(t *testing.T) {
	both := listOf(t, "*.example.com 10.0.0.0/8", "").Intersect(listOf(t, "a.example.com example.org 10.1.0.0/16", ""))
	for text, allowed := range map[string]bool{
		"a.example.com 10.1.0.1": true, "a.example.com 10.2.0.1": false, "b.example.com 10.1.0.1": false, "example.org 10.1.0.1": false,
	} {
		name, addr, _ := strings.Cut(text, " ")
		target, err := ParseTarget(name, 443)
		if refusal := both.CheckResolved(target, netip.MustParseAddr(addr)); err != nil || (refusal == nil) != allowed {
			t.Errorf("%s: got %v and %v", text, refusal, err)
		}
	}
}

func TestWildcardIsAnyPublicName(t *testing.T) {
	list := listOf(t, "* mail.example.com:25 intranet:25", "*:25 ads.example.com")
	for text, allowed := range map[string]bool{
		"example.com:80 192.0.2.7": true, "a.b.example.org:22 2001:db8::7": true,
		"example.com:80 10.0.0.1": false, "example.com:80 169.254.0.1": false, "example.com:80 ::1": false,
		"192.0.2.7:80 192.0.2.7": false, "intranet:80 192.0.2.7": false, "ads.example.com:80 192.0.2.7": false,
		"mail.example.com:25 192.0.2.7": false, "intranet:25 192.0.2.7": false,
	} {
		name, addr, _ := strings.Cut(text, " ")
		target, err := ParseTarget(name, 0)
		if refusal := list.CheckResolved(target, netip.MustParseAddr(addr)); err != nil || (refusal == nil) != allowed {
			t.Errorf("%s: got %v and %v", text, refusal, err)
		}
	}
}

func TestCovers(t *testing.T) {
	for pair, want := range map[string]bool{
		"* example.com:443": true, "* *.example.com": true, "* *:443": true, "*.example.com *.a.example.com": true,
		"*.example.com a.example.com:1": true, "example.com EXAMPLE.com:443": true, "10.0.0.1 10.0.0.1:80": true,
		"*:443 example.com": false, "* 192.0.2.7": false, "* intranet": false, "*.example.com *": false, "*.example.com example.com": false,
		"example.com *.example.com": false, "0.0.0.0/0 10.0.0.1": false, "10.0.0.1 example.com": false,
	} {
		if wide, narrow, _ := strings.Cut(pair, " "); Covers(wide, narrow) != want {
			t.Errorf("%s: want %t", pair, want)
		}
	}
}

func TestAdmits(t *testing.T) {
	list, err := Parse([]string{"*.example.com", "example.org:443", "10.0.0.0/8", HostName}, []string{"ads.example.com", "10.0.0.9"})
	if err != nil {
		t.Fatal(err)
	}
	for rule, want := range map[string]bool{
		"API.example.com.": true, "*.eu.example.com:443": true, "example.com": false, "ads.example.com": false,
		"example.org": true, "example.org:443": true, "example.org:8443": false, "*.example.org": false,
		"10.1.2.3:443": true, "10.0.0.9": false, "192.0.2.7": false, "127.0.0.1:8443": true, "no rule": false,
	} {
		if list.Admits(rule) != want {
			t.Errorf("%s: want %t", rule, want)
		}
	}
}
