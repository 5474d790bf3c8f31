package config

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// hostMark is on the url and the address of a port, which mean nothing inside
// another sandbox. Only locals, and what passes into or out of a module, keep it: see [scope.stripHostMark].
const hostMark valueMark = "for the host"

type valueMark string

func (s scope) decodePorts(sandbox *block) (ports []sdk.Port) {
	for b := range s.named(sandbox, "port") {
		port := sdk.Port{Name: b.label}
		port.Port, _ = decode(b.scope, b.attributes["port"], field.port)
		if port.Port == 0 { // It is required, so it is invalid or unknown.
			s.markUnresolved("port")
		}
		port.HostPort, _ = decode(b.scope, b.attributes["host_port"], field.port)
		port.HostIP, _ = decode(b.scope, b.attributes["host_ip"], field.hostIP)
		port.LinksOnly, _ = decode(b.scope, b.attributes["links_only"], field.boolean)
		protocol, _ := decode(b.scope, b.attributes["protocol"], choice("tcp", "udp"))
		if port.UDP = protocol == "udp"; port.UDP && b.attributes["host_ip"] == nil {
			b.errorf(b.header, "Invalid port block", `Only the backend itself can publish UDP. Add a host_ip, such as "127.0.0.1".`)
		}
		if port.LinksOnly && port.HostPort != 0 {
			b.errorf(b.header, "Invalid port block", "A port for links only has nothing on the host. Remove host_port or links_only.")
		}
		if port.LinksOnly && port.HostIP != "" {
			b.errorf(b.header, "Invalid port block", "A port for links only has nothing on the host. Remove host_ip or links_only.")
		}
		ports = append(ports, port)
	}
	slices.SortFunc(ports, func(a, b sdk.Port) int { return cmp.Compare(a.Name, b.Name) })
	return ports
}

func (f field) hostIP(value cty.Value) string {
	address, err := netip.ParseAddr(f.word(value))
	if err != nil || address.Zone() != "" {
		f.failf("Give an IP address of the machine that the sandbox runs on, or 0.0.0.0 for all of them.")
	}
	return address.Unmap().String()
}

// portsValue is what a sandbox's ports attribute gives.
func portsValue(member *Sandbox, facts Facts, marks ...cty.ValueMarks) cty.Value {
	values := map[string]cty.Value{}
	for _, port := range member.Spec.Ports {
		endpoint := facts.Ports[port.Name]
		attributes := map[string]cty.Value{
			"name": cty.StringVal(port.Name), "port": cty.NumberIntVal(int64(port.Port)),
			"sandbox_id": orUnknown(facts.ID), "backend": orUnknown(member.Spec.Backend.Name),
		}
		if port.HostIP != "" {
			attributes["host_ip"] = cty.StringVal(port.HostIP)
		}
		if !port.LinksOnly {
			attributes["url"], attributes["address"] = orUnknown(endpoint.URL).WithMarks(marks...), orUnknown(endpoint.Address).WithMarks(marks...)
		}
		values[port.Name] = cty.ObjectVal(attributes)
	}
	return cty.ObjectVal(values)
}

// stripHostMark takes hostMark off a value, and refuses it in a sandbox.
func (s scope) stripHostMark(e *expr, value cty.Value) cty.Value {
	if s.node.isComputed() || len(e.nodes) == 0 && len(e.bound) == 0 || !value.HasMarkDeep(hostMark) {
		return value
	}
	// The values of a for_each are checked where each.value is used.
	if e.name == "for_each" {
		return value
	}
	if s.node.kind == kindSandbox && !e.has(linked) {
		s.errorf(e.Range(), "A port's address is for the host",
			"Another sandbox cannot reach it. Give this one a link, and use $SBX_LINK_NAME_URL:\n  link \"NAME\" { to = sandbox.OTHER.ports.PORT }")
	}
	bare, paths := value.UnmarkDeepWithPaths()
	for _, marked := range paths {
		delete(marked.Marks, hostMark)
	}
	return bare.MarkWithPaths(slices.DeleteFunc(paths, func(marked cty.PathValueMarks) bool { return len(marked.Marks) == 0 }))
}

func (s scope) decodeLinks(sandbox *block, spec *model.Spec) []model.Link {
	var links []declaredLink
	for b := range s.named(sandbox, "link") {
		link, ok := decode(b.scope, b.attributes["to"], field.linkTarget)
		link.Aliases, _ = decode(b.scope, b.attributes["aliases"], field.aliases)
		failures := s.failures
		port, given := decode(b.scope, b.attributes["port"], field.port)
		portKnown := given || s.failures == failures && !b.isUnresolved(b.attributes["port"])
		if link.Name, link.Port = b.label, cmp.Or(port, link.Port); ok && portKnown {
			links = append(links, declaredLink{link, b})
		}
	}
	slices.SortFunc(links, func(a, b declaredLink) int { return cmp.Compare(a.Name, b.Name) })
	return addressLinks(links, spec)
}

func (f field) linkTarget(value cty.Value) (link model.Link) {
	if !value.IsKnown() {
		f.refuseUnknown()
		return link
	}
	ty := value.Type()
	if !ty.IsObjectType() || slices.ContainsFunc([]string{"name", "port", "sandbox_id", "backend"}, func(name string) bool { return !ty.HasAttribute(name) }) {
		f.failf("Refer to another sandbox's port block, as in to = sandbox.server.ports.api.")
		return link
	}
	if ty.HasAttribute("host_ip") {
		f.failf("No link can lead to a port with a host_ip. Declare a second port block for the same port, with links_only = true.")
	}
	link.To, link.Port = f.text(value.GetAttr("name")), f.port(value.GetAttr("port"))
	link.Sandbox, link.Backend = f.text(value.GetAttr("sandbox_id")), f.text(value.GetAttr("backend"))
	f.requireOwnOrPassedPort(link)
	return link
}
