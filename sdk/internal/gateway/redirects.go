package gateway

import (
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// A link with an address of its own listens at one of these ports, which are above the
// ephemeral range, and a NAT rule leads there.
const firstHiddenPort, hiddenPorts = 61000, 4000

// listening returns the record's links with the ports of 127.0.0.1 that they listen at, and the
// rules that lead to those. A hash keeps each port, and so its connections, when other links change.
func (r Record) listening() (links []Link, redirects []intercept.Redirect) {
	links = slices.Clone(r.Links)
	for i, link := range links {
		address, err := netip.ParseAddr(link.Address)
		if err != nil {
			continue // it has none
		}
		from, hash := netip.AddrPortFrom(address, link.Port), fnv.New32a()
		hash.Write([]byte(from.String()))
		for n := hash.Sum32(); links[i].Port == link.Port; n++ {
			port := uint16(firstHiddenPort + n%hiddenPorts)
			if !slices.ContainsFunc(links, func(l Link) bool { return l.Port == port }) && !slices.ContainsFunc(r.Ports, func(p Port) bool { return p.Port == port }) {
				links[i].Port = port
			}
		}
		redirects = append(redirects, intercept.Redirect{From: from, To: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), links[i].Port)})
	}
	return links, redirects
}

// MaxLinks leaves every link a port to listen at.
const MaxLinks = hiddenPorts / 4

func (s *Server) openLinks(record Record) error {
	links, redirects := record.listening()
	// First, or an earlier rule could lead to a port that another link is about to get.
	if !slices.Equal(redirects, s.redirects) {
		if err := s.sandbox.Redirect(s.serving, redirects); err != nil {
			return fmt.Errorf("letting links share a port: %w; give each link a port of its own", err)
		}
		s.redirects = redirects
	}
	for _, link := range links {
		if err := s.open(routeOf(link)); err != nil {
			return fmt.Errorf("link %q: %w", link.Name, err)
		}
	}
	return nil
}
