package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// portShape is empty without ports.
func (s spec) portShape() string {
	if len(s.given.Ports) == 0 {
		return ""
	}
	return "+" + digestOf(s.given.Ports)
}

// ports returns the container's, each with its number on the engine's machine.
func (x containerInfo) ports() (ports []sdk.Port) {
	_ = json.Unmarshal([]byte(x.labels[labelPorts]), &ports) // an older container has no such label
	return ports
}

func (x containerInfo) hostPorts() map[string]uint16 {
	numbers := map[string]uint16{}
	_ = json.Unmarshal([]byte(x.labels[labelNumbers]), &numbers) // as in ports
	for _, port := range x.ports() {
		numbers[port.Name] = port.HostPort
	}
	return numbers
}

// assembleWithPorts tries other numbers for a port with no host_port, for as long as its own is in use.
// The engine would pick a free one, but another at each start.
func (b *backend) assembleWithPorts(ctx context.Context, e *engine, p blueprint, share bool) (sdk.Sandbox, error) {
	const attempts = 10
	p.ports = slices.Clone(p.given.Ports)
	for i, port := range p.ports {
		p.ports[i].HostPort = cmp.Or(port.HostPort, p.hostPorts[port.Name], sdk.PickHostPort(rand.Uint32()))
	}
	for attempt := 1; ; attempt++ {
		sandbox, err := b.assemble(ctx, e, p, share)
		taken := slices.IndexFunc(p.ports, func(port sdk.Port) bool {
			return dockerclient.IsPortInUse(err, port.HostPort) && slices.ContainsFunc(p.given.Ports, func(given sdk.Port) bool { return given.Name == port.Name && given.HostPort == 0 })
		})
		if taken < 0 || attempt == attempts {
			return sandbox, err
		}
		if err := e.removeContainer(ctx, p.reservation.containerName(p.generation)); err != nil {
			return sandbox, err
		}
		p.ports[taken].HostPort = sdk.PickHostPort(rand.Uint32())
	}
}

func (p blueprint) publish(e *engine, config *container.Config, host *container.HostConfig) {
	encoded, _ := json.Marshal(p.ports) // strings and numbers always encode
	config.Labels[labelPorts] = string(encoded)
	// A port waits for the seal if setup has no open network. Always set, since a commit passes labels on.
	if config.Labels[labelNumbers] = "{}"; len(p.hostPorts) > 0 {
		encoded, _ = json.Marshal(p.hostPorts)
		config.Labels[labelNumbers] = string(encoded)
	}
	if len(p.ports) == 0 {
		return
	}
	config.ExposedPorts, host.PortBindings = nat.PortSet{}, nat.PortMap{}
	for _, port := range p.ports {
		if e.Podman && port.HostIP == "0.0.0.0" {
			port.HostIP = "" // or its rule would match only that very address
		}
		inside := nat.Port(fmt.Sprint(port.Port, "/tcp"))
		if port.UDP {
			inside = nat.Port(fmt.Sprint(port.Port, "/udp"))
		}
		config.ExposedPorts[inside] = struct{}{}
		host.PortBindings[inside] = append(host.PortBindings[inside], nat.PortBinding{HostIP: port.HostIP, HostPort: strconv.Itoa(int(port.HostPort))})
	}
}

// explainPorts names the port that kept a container from starting, if one did.
func (x containerInfo) explainPorts(err error) error {
	for _, port := range x.ports() {
		switch {
		case dockerclient.IsPortInUse(err, port.HostPort):
			return sdk.Errorf(sdk.CodeInvalid, "port %q: %d is in use on the engine's machine; end what listens there, or choose another host_port (%w)", port.Name, port.HostPort, err)
		case dockerclient.Mentions(err, "cannot assign requested address") && dockerclient.Mentions(err, port.HostIP):
			return sdk.Errorf(sdk.CodeInvalid, "port %q: the engine's machine has no address %s; give one of its own as host_ip, or 0.0.0.0", port.Name, port.HostIP)
		}
	}
	return err
}

func (x containerInfo) endpoints(at dockerclient.Endpoint) map[string]sdk.Endpoint {
	var endpoints map[string]sdk.Endpoint
	for _, port := range x.ports() {
		if endpoints == nil {
			endpoints = map[string]sdk.Endpoint{}
		}
		endpoints[port.Name] = port.Endpoint(at.Hostname(), port.HostPort)
	}
	return endpoints
}

func (s spec) portWarnings(at dockerclient.Endpoint) (lines []string) {
	for _, port := range s.given.Ports {
		switch address, _ := netip.ParseAddr(port.HostIP); { // the SDK has checked it
		case !address.IsLoopback():
			lines = append(lines, fmt.Sprintf("port %q is open to whoever reaches the engine's machine at %s, even past its firewall", port.Name, port.HostIP))
		case !at.IsLocal():
			lines = append(lines, fmt.Sprintf("port %q is on the loopback of the engine's machine, so its URL works only there", port.Name))
		}
	}
	return lines
}
