package sdk

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

// checkPortsAndLinks rejects a record that is invalid on any machine.
func checkPortsAndLinks(record gateway.Record) error {
	names, onHost, inside := map[string]bool{}, map[uint16]string{}, map[uint16]string{}
	if record.Allowlist {
		inside[gateway.ProxyPort] = "the allowlist's proxy"
	}
	if record.SharedLoopback {
		onHost = inside
	}
	for _, port := range record.Ports {
		switch {
		case port.Name == "" || names[port.Name]:
			return Errorf(CodeInvalid, "port %q needs a name of its own", port.Name)
		case port.Port == 0:
			return Errorf(CodeInvalid, "port %q: 0 is not a port from 1 to 65535", port.Name)
		case record.Allowlist && port.Port == gateway.ProxyPort:
			return Errorf(CodeInvalid, "port %q: %d belongs to %s; choose another port", port.Name, port.Port, inside[port.Port])
		case record.SharedLoopback && port.LinksOnly():
			return Errorf(CodeInvalid, "port %q cannot be for links only: the sandbox's loopback is this machine's; use an allowlist or a loopback of its own", port.Name)
		}
		names[port.Name], inside[port.Port] = true, fmt.Sprintf("port %q", port.Name)
	}
	for _, port := range record.Ports {
		if port.Free || port.LinksOnly() || record.SharedLoopback && port.HostPort == port.Port {
			continue
		}
		if other, taken := onHost[port.HostPort]; taken {
			return Errorf(CodeInvalid, "port %q: %d on this machine belongs to %s; choose another host_port", port.Name, port.HostPort, other)
		}
		onHost[port.HostPort] = fmt.Sprintf("port %q", port.Name)
	}
	addressed := map[string]string{}
	for _, link := range record.Links {
		at := fmt.Sprint(link.Address, ":", link.Port)
		other, taken := inside[link.Port]
		if link.Address != "" {
			other, taken = addressed[at]
		}
		switch {
		case link.Address != "" && record.SharedLoopback:
			return Errorf(CodeInvalid, "link %q cannot share port %d: the sandbox's loopback is this machine's; give the link another port, or use an allowlist or a loopback of its own", link.Name, link.Port)
		case link.Address != "" && len(record.Links)+len(record.Ports) > gateway.MaxLinks:
			return Errorf(CodeInvalid, "link %q cannot share a port in a sandbox that has over %d links and ports", link.Name, gateway.MaxLinks)
		case link.Port == 0:
			return Errorf(CodeInvalid, "link %q: 0 is not a port from 1 to 65535", link.Name)
		case link.To == "":
			return Errorf(CodeInvalid, "link %q names no port to lead to", link.Name)
		case taken:
			return Errorf(CodeInvalid, "link %q: %d in the sandbox belongs to %s; give the link another port", link.Name, link.Port, other)
		case link.Sandbox != "":
			if err := checkName("sandbox id", link.Sandbox); err != nil {
				return fmt.Errorf("link %q: %w", link.Name, err)
			}
		}
		if addressed[at] = fmt.Sprintf("link %q", link.Name); link.Address == "" {
			inside[link.Port] = addressed[at]
		}
	}
	return nil
}

// checkHostPorts rejects a record that needs a host port which is in use, unless current
// is what uses it. current may be nil.
func (b *servedBackend) checkHostPorts(record gateway.Record, current *gateway.Record) error {
	try := func(number uint16) error {
		if current != nil && current.Occupies(number) {
			return nil
		}
		listener, err := gateway.Bind(number)
		if err != nil {
			return err
		}
		return listener.Close()
	}
	for _, port := range record.Ports {
		if port.Free || port.LinksOnly() {
			continue
		}
		if err := try(port.HostPort); err != nil {
			return Errorf(CodeInvalid, "%w", &gateway.BindError{Port: port, Err: err})
		}
	}
	if !record.SharedLoopback {
		return nil
	}
	for _, link := range record.Links {
		err := try(link.Port)
		if link.Sandbox != "" {
			// An unreadable record is reported for its own sandbox, not here.
			if target, _ := gateway.FolderOf(b.config.Home, link.Sandbox).Record(); target != nil && record.Collides(link, *target) {
				err = errors.New("the link's target has it")
			}
		}
		if err != nil {
			return Errorf(CodeInvalid, `link %q cannot have port %d (%w): the sandbox's loopback is this machine's; give the link another port, or use an allowlist or a loopback of its own`, link.Name, link.Port, err)
		}
	}
	return nil
}

// fillChosenPorts handles a spec that pins a host port which was auto-assigned before.
// If some gateway has that port at that number, it copies the number into current. A
// review does not name its sandbox, so the gateway may be another sandbox's; admit
// catches that later.
func (b *servedBackend) fillChosenPorts(current *gateway.Record, record gateway.Record) {
	if current == nil {
		return
	}
	for i, port := range current.Ports {
		pinned, found := record.Port(port.Name)
		if !port.Free || !found || pinned.Free {
			continue
		}
		port.HostPort = pinned.HostPort
		// If a record cannot be read, the port is tested by binding it.
		folders, _ := os.ReadDir(string(gateway.FolderOf(b.config.Home, "")))
		for _, folder := range folders {
			if other, _ := gateway.FolderOf(b.config.Home, folder.Name()).Record(); other != nil && slices.Contains(other.Ports, port) {
				current.Ports[i] = port
			}
		}
	}
}

// admit is the last check before a Create or an Update changes anything.
func (b *servedBackend) admit(lock *gateway.Lock, record gateway.Record, old *gateway.Record) error {
	for _, link := range record.Links {
		if link.Sandbox == "" {
			return Errorf(CodeInvalid, "link %q names no sandbox; create its target first", link.Name)
		}
	}
	running, err := lock.Running()
	if err != nil {
		return err
	}
	if old != nil && !running && !old.SharedLoopback {
		old = nil // the gateway is dead, so any process on its ports is foreign
	}
	return b.checkHostPorts(record, old)
}
