package hostrule

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const spellings = `write a rule as "example.com", "*.example.com", "192.0.2.7" or "10.0.0.0/8", with ":443" after it for one port`

// rule is one entry of an allow or deny list.
type rule struct {
	text       string // as it was written
	name       string
	subdomains bool
	wildcard   bool // it is "*"
	denies     bool
	prefix     netip.Prefix
	port       uint16 // zero for any
}

// Check says what is wrong with a rule, and how to write it.
func Check(text string) error {
	_, err := parseRule(text)
	return err
}

// IsWildcard reports whether a rule is "*", with or without a port.
func IsWildcard(text string) bool {
	host, _, err := cutPort(text)
	return err == nil && host == "*"
}

// Covers reports whether one rule matches all that another does. It does not compare
// different ranges, since a wide one allows less of the private addresses.
func Covers(wide, narrow string) bool {
	w, wideErr := parseRule(wide)
	n, narrowErr := parseRule(narrow)
	return wideErr == nil && narrowErr == nil && w.covers(n)
}

// Admits reports whether the list allows all the hosts of a rule, on some port of it. Deny rules
// count only if one of them covers it.
func (l List) Admits(text string) bool {
	r, err := parseRule(text)
	return err == nil && slices.ContainsFunc(l.allow, func(allow rule) bool {
		narrowed := r
		narrowed.port = cmp.Or(r.port, allow.port)
		inRange := allow.coversPort(narrowed.port) && r.prefix.IsSingleIP() && l.Check(Target{Host{addr: r.prefix.Addr()}, narrowed.port}) == nil
		return inRange || allow.covers(narrowed) && !slices.ContainsFunc(l.deny, func(deny rule) bool { return deny.covers(narrowed) })
	})
}

func (r rule) covers(n rule) bool {
	switch {
	case !r.coversPort(n.port):
		return false
	case n.wildcard:
		return r.wildcard
	case n.name == "":
		return r.prefix == n.prefix
	case n.subdomains:
		return r.coversName("*." + n.name)
	default:
		return r.coversName(n.name)
	}
}

// hintedError is an error whose message already shows how to write the rule.
type hintedError string

func (r hintedError) Error() string { return string(r) }

func parseRule(text string) (rule, error) {
	r, err := readRule(text)
	if _, shown := errors.AsType[hintedError](err); shown {
		return rule{}, fmt.Errorf("%q is not a host rule: %w", text, err)
	}
	if err != nil {
		return rule{}, fmt.Errorf("%q is not a host rule: %w; %s", text, err, spellings)
	}
	return r, nil
}

func readRule(text string) (rule, error) {
	if strings.Contains(text, "://") {
		if u, err := url.Parse(text); err == nil && Check(u.Host) == nil {
			return rule{}, hintedError(fmt.Sprintf("a rule has no scheme or path; write %q", u.Host))
		}
		return rule{}, errors.New("a rule has no scheme or path")
	}
	body, port, err := cutPort(text)
	if err != nil {
		return rule{}, err
	}
	r := rule{text: text, port: port}
	if strings.Contains(body, "/") {
		r.prefix, err = readRange(body)
		return r, err
	}
	if body == "*" {
		r.wildcard = true
		return r, nil
	}
	if domain, dotted := strings.CutPrefix(body, "."); dotted && Check("*."+domain) == nil {
		return rule{}, hintedError(fmt.Sprintf("a name cannot start with a dot; write %q", "*"+text))
	}
	body, r.subdomains = strings.CutPrefix(body, "*.")
	if strings.Contains(body, "*") {
		return rule{}, errors.New("a * can only be the whole first part of a name")
	}
	host, err := parseHost(body)
	switch {
	case err != nil:
		return rule{}, err
	case host.name != "":
		r.name = host.name
	case r.subdomains:
		return rule{}, errors.New("an address has no subdomains")
	default:
		addr := unwrap(host.addr)
		r.prefix = netip.PrefixFrom(addr, addr.BitLen())
	}
	return r, nil
}

func readRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		before, _, _ := strings.Cut(text, "/")
		if host, err := parseHost(before); err == nil && host.name != "" {
			return netip.Prefix{}, hintedError(fmt.Sprintf("a rule has no path; write %q", before))
		}
		return netip.Prefix{}, errors.New("it is not a range of addresses")
	}
	if masked := prefix.Masked(); masked != prefix {
		return netip.Prefix{}, hintedError(fmt.Sprintf("a range starts at its first address; write %q, or %q for the one address", masked, prefix.Addr()))
	}
	if v4 := unwrap(prefix.Addr()); v4 != prefix.Addr() && prefix.Bits() >= embeddedAt {
		return netip.PrefixFrom(v4, prefix.Bits()-embeddedAt), nil
	}
	return prefix, nil
}

func (r rule) coversPort(port uint16) bool { return r.port == 0 || r.port == port }

func (r rule) coversName(name string) bool {
	if r.wildcard {
		// A name with no dot is one of this machine or its search domains, and so not public.
		return r.denies || strings.Contains(name, ".")
	}
	if r.subdomains {
		return strings.HasSuffix(name, "."+r.name)
	}
	return name == r.name
}
