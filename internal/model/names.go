package model

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Names are the host names of the service.
func (s Service) Names() []string { return append([]string{s.Name}, s.Aliases...) }

// Names are the host names of the link.
func (l Link) Names() []string { return append([]string{l.Name}, l.Aliases...) }

// Host is the address at which the sandbox reaches the link.
func (l Link) Host() string { return cmp.Or(l.Address, Loopback) }

// Names are those of the services and the links, sorted. A block's label that cannot be a
// host's name is left out.
func (s Spec) Names() (names []sdk.Name) {
	add := func(address string, given []string) {
		for _, name := range given {
			if sdk.CheckName(name) == nil && !strings.EqualFold(name, "localhost") {
				names = append(names, sdk.Name{Name: name, Address: address})
			}
		}
	}
	for _, service := range s.Services {
		add(Loopback, service.Names())
	}
	for _, link := range s.Links {
		add(link.Host(), link.Names())
	}
	slices.SortFunc(names, func(a, b sdk.Name) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(names)
}

// LinksTo reports whether one of the links leads to the sandbox with that id.
func (s Spec) LinksTo(id string) bool {
	return slices.ContainsFunc(s.Links, func(l Link) bool { return l.Sandbox == id })
}
