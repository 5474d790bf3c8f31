package hostrule

import (
	"fmt"
	"net/netip"
	"slices"
)

// List is an allowlist. The zero value allows nothing.
type List struct {
	allow, deny []rule
}

// Refusal says why a target is out of reach.
type Refusal struct {
	Target string   `json:"target"`
	Reason string   `json:"reason"`
	Add    []string `json:"add,omitempty"` // allow rules that would let it through
}

func (r *Refusal) Error() string { return r.Target + ": " + r.Reason }

// Parse reads the rules of an allowlist.
func Parse(allow, deny []string) (list List, err error) {
	if list.allow, err = parseRules(allow); err != nil {
		return List{}, fmt.Errorf("network.allow: %w", err)
	}
	if list.deny, err = parseRules(deny); err != nil {
		return List{}, fmt.Errorf("network.deny: %w", err)
	}
	return list, nil
}

func parseRules(texts []string) ([]rule, error) {
	rules := make([]rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = parseRule(text); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

// Check returns nil if the rules allow a target. A name is checked before it is
// resolved, since a DNS lookup can itself leak data. Its addresses must then pass
// [List.CheckResolved].
func (l List) Check(t Target) *Refusal {
	if t.Host.name == "" {
		return l.checkAddress(t, t.Host.addr)
	}
	covers := func(r rule) bool { return r.coversPort(t.Port) && r.coversName(t.Host.name) }
	if i := slices.IndexFunc(l.deny, covers); i >= 0 {
		return &Refusal{Target: t.String(), Reason: fmt.Sprintf("network.deny has %q", l.deny[i].text)}
	}
	if !slices.ContainsFunc(l.allow, covers) {
		return unlisted(t)
	}
	return nil
}

// CheckResolved returns nil if a target may be reached at an address that its
// name resolved to.
func (l List) CheckResolved(t Target, addr netip.Addr) *Refusal {
	if refusal := l.Check(t); refusal != nil {
		return refusal
	}
	// No range contains an address with a zone, so a zone would bypass every rule.
	return l.checkAddress(t, addr.WithZone("").Unmap())
}

func (l List) checkAddress(t Target, dialled netip.Addr) *Refusal {
	addr, named := unwrap(dialled), t.Host.name != ""
	for _, r := range l.deny {
		if r.coversPort(t.Port) && (r.prefix.Contains(addr) || r.prefix.Contains(dialled)) {
			reason := fmt.Sprintf("network.deny has %q", r.text)
			if named {
				reason = fmt.Sprintf("it resolves to %s, and %s", addr, reason)
			}
			return &Refusal{Target: t.String(), Reason: reason}
		}
	}
	inner, isInner := innerRangeOf(addr)
	// A range as wide as 0.0.0.0/0 does not allow the private ranges inside it.
	listed := slices.ContainsFunc(l.allow, func(r rule) bool {
		return r.coversPort(t.Port) && r.prefix.Contains(addr) && (!isInner || r.prefix.Bits() >= inner.prefix.Bits())
	})
	switch {
	case listed, named && !isInner:
		return nil
	case !isInner:
		return unlisted(t)
	}
	reason := fmt.Sprintf("it is %s address that network.allow does not list", inner.kind)
	if named {
		reason = fmt.Sprintf("it resolves to %s, %s address that network.allow does not list", addr, inner.kind)
	}
	return &Refusal{Target: t.String(), Reason: reason, Add: []string{netip.AddrPortFrom(addr, t.Port).String()}}
}

func unlisted(t Target) *Refusal {
	return &Refusal{Target: t.String(), Reason: "no rule of network.allow matches it", Add: []string{t.String()}}
}
