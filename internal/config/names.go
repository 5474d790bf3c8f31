package config

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// aliases are a set, so reordering them is not a change.
func (f field) aliases(value cty.Value) []string {
	names := f.words(value)
	for _, name := range names {
		if err := sdk.CheckName(name); err != nil {
			f.failf("%v.", err)
		} else if strings.EqualFold(name, "localhost") {
			f.failf("localhost is the sandbox itself.")
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// declaredLink is a link with its block, for errors.
type declaredLink struct {
	model.Link
	block instance
}

func shareName(a, b []string) bool {
	return slices.ContainsFunc(a, func(one string) bool {
		return slices.ContainsFunc(b, func(other string) bool { return strings.EqualFold(one, other) })
	})
}

// hostsOf groups the links that have a name in common, and so must have one address.
func hostsOf(links []declaredLink) (hosts [][]*declaredLink) {
	for i := range links {
		host := []*declaredLink{&links[i]}
		hosts = slices.DeleteFunc(hosts, func(other []*declaredLink) bool {
			joins := slices.ContainsFunc(other, func(l *declaredLink) bool { return shareName(l.Names(), links[i].Names()) })
			if joins {
				host = append(other, host...)
			}
			return joins
		})
		hosts = append(hosts, host)
	}
	return hosts
}

// addressLinks gives an address of their own to the links whose port something else in the
// sandbox has too. The others stay at 127.0.0.1.
func addressLinks(declared []declaredLink, spec *model.Spec) (links []model.Link) {
	users := map[uint16]int{}
	for _, service := range spec.Services {
		users[service.Port]++
	}
	for _, port := range spec.Ports {
		users[port.Port]++
	}
	for _, link := range declared {
		users[link.Port]++
	}
	taken := map[string]bool{}
	for _, host := range hostsOf(declared) {
		if !slices.ContainsFunc(host, func(l *declaredLink) bool { return users[l.Port] > 1 }) {
			continue
		}
		address := addressFor(host[0].Name, taken)
		for i, link := range host {
			link.Address = address
			link.checkApart(host[:i], spec.Services)
		}
	}
	for _, link := range declared {
		links = append(links, link.Link)
	}
	return links
}

// addressFor starts from a hash, so that an address stays when other links come and go.
func addressFor(name string, taken map[string]bool) string {
	sum := sha256.Sum256([]byte(name))
	for n := uint64(binary.BigEndian.Uint32(sum[:])); ; n++ {
		if address := fmt.Sprintf("127.%d.%d.%d", 64+n/254/256%64, n/254%256, 1+n%254); !taken[address] {
			taken[address] = true
			return address
		}
	}
}

// checkApart makes sure that a name and a port lead to only one place.
func (l declaredLink) checkApart(sameHost []*declaredLink, services []model.Service) {
	if l.block.mayNotExist {
		return
	}
	for _, other := range sameHost {
		if other.Port == l.Port && !other.block.mayNotExist {
			l.block.errorf(l.block.header, "Port used twice", "link %q has port %d too, and a name in common. Give this link another port, or other aliases.", other.Name, l.Port)
		}
	}
	for _, service := range services {
		if shareName(service.Names(), l.Names()) {
			l.block.errorf(l.block.header, "Name used twice", "service %q has a name of this link, which needs an address of its own to share a port. Rename one of them.", service.Name)
		}
	}
}
