package main

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

// The ports that reach this backend have a host_ip, and are a pod's hostPorts. A cluster picks
// no number for those, so sbx picks one, below the range of NodePorts.
const firstPickedPort, pickedPorts = 20000, 10000

// containerPorts are in the order of the spec's.
func (s spec) containerPorts(id string) (ports []corev1.ContainerPort) {
	for _, port := range s.Ports {
		hash := fnv.New32a()
		hash.Write([]byte(id + port.Name))
		number := cmp.Or(port.HostPort, s.hostPorts[port.Name], uint16(firstPickedPort+hash.Sum32()%pickedPorts))
		published := corev1.ContainerPort{ContainerPort: int32(port.Port), HostPort: int32(number), HostIP: port.HostIP}
		if port.UDP {
			published.Protocol = corev1.ProtocolUDP
		}
		ports = append(ports, published)
	}
	return ports
}

// endpoints has the node's address in place of one such as 0.0.0.0.
func (x sandboxPod) endpoints() map[string]sdk.Endpoint {
	main := slices.IndexFunc(x.Spec.Containers, func(c corev1.Container) bool { return c.Name == mainContainer })
	if len(x.spec.Ports) == 0 || main < 0 || len(x.Spec.Containers[main].Ports) < len(x.spec.Ports) || x.Status.HostIP == "" {
		return nil
	}
	endpoints := map[string]sdk.Endpoint{}
	for i, port := range x.spec.Ports {
		host := port.HostIP
		if address, err := netip.ParseAddr(host); err == nil && address.IsUnspecified() {
			host = x.Status.HostIP
		}
		address := net.JoinHostPort(host, strconv.Itoa(int(x.Spec.Containers[main].Ports[i].HostPort)))
		endpoints[port.Name] = port.Endpoint(address)
	}
	return endpoints
}

func (s spec) portWarnings() (lines []string) {
	for _, port := range s.Ports {
		lines = append(lines, fmt.Sprintf("port %q is open to whoever reaches the pod's node at %s", port.Name, port.HostIP))
	}
	return lines
}
