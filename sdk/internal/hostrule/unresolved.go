package hostrule

import (
	"cmp"
	"fmt"
	"slices"
)

// CheckUnresolved returns nil if no deny rule depends on the address that a target's name
// leads to. Only then may a parent proxy be left to resolve it.
func (l List) CheckUnresolved(t Target) *Refusal {
	refusal := l.judge(func(l List) *Refusal {
		i := slices.IndexFunc(l.deny, func(r rule) bool { return r.prefix.IsValid() && r.coversPort(t.Port) })
		if i < 0 {
			return nil
		}
		return &Refusal{Target: t.String(), Reason: fmt.Sprintf("only the parent proxy knows its address, which network.deny's %q may cover", l.deny[i].text)}
	})
	if refusal != nil {
		refusal.ByRule = false // the same rules pass it once the name resolves
	}
	return refusal
}

// Dependency is an allow rule whose names must be resolved to enforce a deny rule.
type Dependency struct {
	Allow, Deny string // as they were written

	// Domain is the rule's name, or the one that its names are below. It is empty for "*".
	Domain     string
	Subdomains bool

	// Sample is a target that both rules are about.
	Sample Target
}

// Dependencies has an entry for each allow rule for names that shares a port with a deny
// rule for addresses.
func (l List) Dependencies() (found []Dependency) {
	const httpsPort = 443
	for _, allow := range l.allow {
		i := slices.IndexFunc(l.deny, func(r rule) bool { return r.prefix.IsValid() && (allow.port == 0 || r.coversPort(allow.port)) })
		if i < 0 || allow.prefix.IsValid() {
			continue
		}
		d := Dependency{Allow: allow.text, Deny: l.deny[i].text, Domain: allow.name, Subdomains: allow.subdomains || allow.wildcard}
		d.Sample = Target{Host: Host{name: allow.name}, Port: cmp.Or(allow.port, l.deny[i].port, httpsPort)}
		if d.Subdomains {
			d.Sample.Host.name = "any." + cmp.Or(allow.name, "example")
		}
		found = append(found, d)
	}
	return found
}
