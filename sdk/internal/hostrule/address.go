package hostrule

import (
	"net/netip"
	"sync"
)

// embeddedAt is the bit at which an IPv6 address can hold an IPv4 one.
const embeddedAt = 96

// unwrap returns the IPv4 address behind a mapped or NAT64 address, and any other
// address unchanged.
func unwrap(addr netip.Addr) netip.Addr {
	nat64 := [embeddedAt / 8]byte{0, 0x64, 0xff, 0x9b}
	if bytes := addr.As16(); [len(nat64)]byte(bytes[:]) == nat64 {
		return netip.AddrFrom4([4]byte(bytes[len(nat64):]))
	}
	return addr.Unmap()
}

// innerRange is a range of addresses that are not on the public internet.
type innerRange struct {
	prefix netip.Prefix
	kind   string
}

// innerRanges lists each range before any wider range that contains it.
var innerRanges = sync.OnceValue(func() []innerRange {
	var ranges []innerRange
	add := func(kind string, prefixes ...string) {
		for _, prefix := range prefixes {
			ranges = append(ranges, innerRange{netip.MustParsePrefix(prefix), kind})
		}
	}
	add("a loopback", "127.0.0.0/8", "::1/128")
	add("an unspecified", "0.0.0.0/8", "::/128")
	add("a private", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
	add("a carrier-grade NAT", "100.64.0.0/10")
	add("a link-local", "169.254.0.0/16", "fe80::/10")
	add("a multicast", "224.0.0.0/4", "ff00::/8")
	add("a cloud platform's", "168.63.129.16/32")
	add("a tunnelled", "2001::/32", "2002::/16") // Teredo and 6to4 can lead to any IPv4 address
	add("a reserved", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "::/3", "4000::/2", "8000::/1")
	return ranges
})

func innerRangeOf(addr netip.Addr) (innerRange, bool) {
	for _, inner := range innerRanges() {
		if inner.prefix.Contains(addr) {
			return inner, true
		}
	}
	return innerRange{}, false
}
