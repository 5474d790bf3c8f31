package e2b

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

// everywhere is the deny rule that E2B requires along with an allowed name. It also replaces
// allow_internet_access, which an update would silently reset.
const everywhere = "0.0.0.0/0"

// egressFor turns a policy into E2B's rules, or refuses it. At E2B allow beats
// deny, so denied ranges are cut out of the allowed ones instead of being sent.
func egressFor(network sdk.Network) (egress control.Egress, warnings []string, err error) {
	if network.Mode == sdk.NetworkOpen {
		return egress, nil, nil
	}
	egress.Deny = []string{everywhere}
	if network.Mode != sdk.NetworkAllowlist {
		return egress, nil, nil
	}
	names, allowed, err := readRules(network.Allow)
	if err != nil {
		return egress, nil, err
	}
	deniedNames, denied, err := readRules(network.Deny)
	switch {
	case err != nil:
		return egress, nil, err
	case len(deniedNames) > 0:
		return egress, nil, sdk.Errorf(sdk.CodeUnsupported, "E2B cannot deny a name such as %q; allow only the names that are needed", deniedNames[0])
	case len(denied) > 0 && len(names) > 0:
		return egress, nil, sdk.Errorf(sdk.CodeUnsupported,
			"E2B cannot deny %q while it allows a name such as %q, which would pass wherever it leads; remove the deny, or allow addresses only", network.Deny[0], names[0])
	}
	for _, hole := range denied {
		allowed = without(allowed, hole)
	}
	allowed = withoutUnspecified(allowed)

	egress.Allow = names
	if len(names) > 0 {
		warnings = append(warnings, "at E2B, allowed names cover only ports 80 and 443, by Host header and SNI, and open DNS to 8.8.8.8, through which data can leave")
	}
	for _, prefix := range allowed {
		egress.Allow = append(egress.Allow, prefix.String())
	}
	if i := slices.IndexFunc(allowed, isInternal); i >= 0 {
		warnings = append(warnings, fmt.Sprintf("E2B blocks private, loopback and link-local addresses by itself, so allowing %s may have no effect", allowed[i]))
	}
	return egress, warnings, nil
}

// withoutUnspecified removes 0.0.0.0/8 and ::/16, which are reserved and unroutable. E2B refuses
// any range that begins at 0.0.0.0 or ::, except [everywhere].
func withoutUnspecified(ranges []netip.Prefix) (rest []netip.Prefix) {
	for _, r := range ranges {
		switch r = r.Masked(); {
		case !r.Addr().IsUnspecified() || r.String() == everywhere:
			rest = append(rest, r)
		case r.Addr().Is4():
			rest = append(rest, without([]netip.Prefix{r}, netip.PrefixFrom(r.Addr(), 8))...)
		default:
			rest = append(rest, without([]netip.Prefix{r}, netip.PrefixFrom(r.Addr(), 16))...)
		}
	}
	return rest
}

func isInternal(prefix netip.Prefix) bool {
	addr := prefix.Addr()
	return addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast()
}

func readRules(rules []string) (names []string, ranges []netip.Prefix, err error) {
	for _, rule := range rules {
		if err := sdk.CheckHostRule(rule); err != nil {
			return nil, nil, err
		}
		if prefix, ok := readRange(rule); ok {
			ranges = append(ranges, prefix)
			continue
		}
		if strings.Contains(rule, ":") {
			return nil, nil, sdk.Errorf(sdk.CodeUnsupported, "E2B's rules have no ports, so it cannot enforce %q; leave the port out", rule)
		}
		name, err := idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(rule)
		if err != nil {
			return nil, nil, sdk.Errorf(sdk.CodeInvalid, "%q is not a host's name: %w", rule, err)
		}
		names = append(names, strings.TrimSuffix(name, "."))
	}
	return names, ranges, nil
}

func readRange(rule string) (netip.Prefix, bool) {
	rule = strings.NewReplacer("[", "", "]/", "/").Replace(strings.TrimRight(rule, "]."))
	prefix, err := netip.ParsePrefix(rule)
	if addr, addrErr := netip.ParseAddr(rule); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if mapped := 96; prefix.Addr().Is4In6() && prefix.Bits() >= mapped {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mapped)
	}
	return prefix, err == nil
}

// without returns ranges that cover the same addresses, less those of hole.
func without(ranges []netip.Prefix, hole netip.Prefix) (rest []netip.Prefix) {
	for _, r := range ranges {
		if !r.Overlaps(hole) {
			rest = append(rest, r)
			continue
		}
		// On the way down to the hole, keep the other half at each step.
		for bit := r.Bits(); bit < hole.Bits(); bit++ {
			bytes := hole.Addr().AsSlice()
			bytes[bit/8] ^= 0x80 >> (bit % 8)
			sibling, _ := netip.AddrFromSlice(bytes)
			rest = append(rest, netip.PrefixFrom(sibling, bit+1).Masked())
		}
	}
	return rest
}
