package main

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/sdk"
)

// containerPorts are in the order of the spec's, which all have a host_ip. A cluster picks no
// number for a hostPort.
func (s spec) containerPorts(id string) (ports []corev1.ContainerPort) {
	for _, port := range s.Ports {
		hash := fnv.New32a()
		hash.Write([]byte(id + port.Name))
		number := cmp.Or(port.HostPort, s.hostPorts[port.Name], sdk.PickHostPort(hash.Sum32()))
		published := corev1.ContainerPort{ContainerPort: int32(port.Port), HostPort: int32(number), HostIP: port.HostIP}
		if port.UDP {
			published.Protocol = corev1.ProtocolUDP
		}
		ports = append(ports, published)
	}
	return ports
}

func (x sandboxPod) endpoints() map[string]sdk.Endpoint {
	main := slices.IndexFunc(x.Spec.Containers, func(c corev1.Container) bool { return c.Name == mainContainer })
	if len(x.spec.Ports) == 0 || main < 0 || len(x.Spec.Containers[main].Ports) < len(x.spec.Ports) || x.Status.HostIP == "" {
		return nil
	}
	endpoints := map[string]sdk.Endpoint{}
	for i, port := range x.spec.Ports {
		endpoints[port.Name] = port.Endpoint(x.Status.HostIP, uint16(x.Spec.Containers[main].Ports[i].HostPort))
	}
	return endpoints
}

func (s spec) portWarnings() (lines []string) {
	for _, port := range s.Ports {
		lines = append(lines, fmt.Sprintf("port %q is open to whoever reaches the pod's node at %s", port.Name, port.HostIP))
	}
	return lines
}
