package hostrule

import (
	"fmt"
	"net/netip"
	"slices"
)

// List is an allowlist. The zero value allows nothing.
type List struct {
	allow, deny []rule
	also        []List // each of these must allow a target too
}

// Refusal says why a target is out of reach.
type Refusal struct {
	Target string   `json:"target"`
	Reason string   `json:"reason"`
	Add    []string `json:"add,omitempty"` // allow rules that would let it through

	// ByRule says that a [List] decided it, so other rules may decide otherwise. Addr is
	// the address that it objected to, if the name itself passed.
	ByRule bool       `json:"by_rule,omitempty"`
	Addr   netip.Addr `json:"-"`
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
	for i := range list.deny {
		list.deny[i].denies = true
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

// Intersect returns a list that allows only what both do.
func (l List) Intersect(other List) List {
	l.also = append(slices.Clip(l.also), other)
	return l
}

// judge returns the first refusal of the list and those that it was intersected with.
func (l List) judge(check func(List) *Refusal) *Refusal {
	if refusal := check(l); refusal != nil {
		refusal.ByRule = true
		return refusal
	}
	for _, other := range l.also {
		if refusal := other.judge(check); refusal != nil {
			return refusal
		}
	}
	return nil
}

// Check returns nil if the rules allow a target. A name is checked before it is
// resolved, since a DNS lookup can itself leak data. Its addresses must then pass
// [List.CheckResolved].
func (l List) Check(t Target) *Refusal {
	return l.judge(func(l List) *Refusal {
		if t.Host.name == "" {
			return l.checkAddress(t, t.Host.addr)
		}
		return l.checkName(t.Host.name, t.Port, t.String())
	})
}

// CheckLookup returns nil if the rules allow a name on some port.
func (l List) CheckLookup(name Host) *Refusal {
	return l.judge(func(l List) *Refusal {
		// Port zero stands for the ports that no rule names.
		refusal := l.checkName(name.name, 0, name.String())
		if refusal != nil && slices.ContainsFunc(l.allow, func(r rule) bool {
			return r.port != 0 && r.coversName(name.name) && l.checkName(name.name, r.port, "") == nil
		}) {
			return nil
		}
		return refusal
	})
}

// CheckResolved returns nil if a target may be reached at an address that its
// name resolved to. With the zero address it is [List.Check].
func (l List) CheckResolved(t Target, addr netip.Addr) *Refusal {
	if refusal := l.Check(t); refusal != nil || !addr.IsValid() {
		return refusal
	}
	// No range contains an address with a zone, so a zone would bypass every rule.
	addr = addr.WithZone("").Unmap()
	refusal := l.judge(func(l List) *Refusal { return l.checkAddress(t, addr) })
	if refusal != nil {
		refusal.Addr = addr
	}
	return refusal
}

// Cover returns the narrowest allow rules that let a target through at an address, which
// may be zero.
func Cover(t Target, addr netip.Addr) []string {
	if t.Host.name == "" {
		return []string{netip.AddrPortFrom(unwrap(t.Host.addr), t.Port).String()}
	}
	addr = unwrap(addr.WithZone(""))
	if _, inner := innerRangeOf(addr); inner {
		return []string{t.String(), netip.AddrPortFrom(addr, t.Port).String()}
	}
	return []string{t.String()}
}

func (l List) checkName(name string, port uint16, shown string) *Refusal {
	covers := func(r rule) bool { return r.coversPort(port) && r.coversName(name) }
	if i := slices.IndexFunc(l.deny, covers); i >= 0 {
		return &Refusal{Target: shown, Reason: fmt.Sprintf("network.deny has %q", l.deny[i].text)}
	}
	if !slices.ContainsFunc(l.allow, covers) {
		return unlisted(shown)
	}
	return nil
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
		return unlisted(t.String())
	}
	reason := fmt.Sprintf("it is %s address that network.allow does not list", inner.kind)
	if named {
		reason = fmt.Sprintf("it resolves to %s, %s address that network.allow does not list", addr, inner.kind)
	}
	return &Refusal{Target: t.String(), Reason: reason, Add: []string{netip.AddrPortFrom(addr, t.Port).String()}}
}

func unlisted(target string) *Refusal {
	return &Refusal{Target: target, Reason: "no rule of network.allow matches it", Add: []string{target}}
}
