package model

import (
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// HostPorts has the number that each of the sandbox's ports had outside it, by name.
func (r Record) HostPorts() map[string]uint16 {
	numbers := map[string]uint16{}
	for name, endpoint := range r.Ports {
		port := endpoint.Address[strings.LastIndexByte(endpoint.Address, ':')+1:]
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			numbers[name] = uint16(number)
		}
	}
	return numbers
}

// LostPorts names the ports that were on the loopback of some machine that ran sbx, and that the
// backend does not report on this one.
func (r Record) LostPorts(reported map[string]sdk.Endpoint) (names []string) {
	for _, port := range r.Spec.Ports {
		address := r.Ports[port.Name].Address
		local := address == "" || strings.HasPrefix(address, Loopback+":")
		if _, found := reported[port.Name]; !found && !port.LinksOnly && port.HostIP == "" && local {
			names = append(names, port.Name)
		}
	}
	return names
}
