package convert

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
	"github.com/sbx-provisioner/sbx/sdk"
)

// hostIP returns the address at which the engine publishes a port, or "" if sbx's own gateway will do.
// That is only on loopback, carries only TCP, and cannot have a port that takes root.
func (w *writer) hostIP(k *container, p *port) string {
	number, _ := strconv.Atoi(w.byDefault(p.hostPort))
	if p.publish && k.sandbox.isOnline() && (p.udp || 0 < number && number < 1024 || p.hostIP != "" && p.hostIP != loopback) {
		return cmp.Or(p.hostIP, loopback)
	}
	return ""
}

// forLinks returns the label of the block that links lead to. They cannot use one that the engine publishes.
func (w *writer) forLinks(k *container, p *port) string {
	if w.hostIP(k, p) != "" {
		return p.label + "-links"
	}
	return p.label
}

func (w *writer) port(body *draft.Body, k *container, p *port) {
	if p.publish && !k.sandbox.isOnline() {
		w.note(k.setting+".ports", "they are not published, as with no route out they were not")
		p.publish = false
	}
	if p.publish {
		if p.hostIP == "" {
			w.note("ports", `they are published on loopback only. For every interface, set host_ip = "0.0.0.0"`)
		}
		hostPort := w.number(p.hostPort)
		if hasVariable(p.hostPort) && w.byDefault(p.hostPort) == "" {
			hostPort = draft.Call("try", hostPort, draft.Null) // a free one, as in Compose
		}
		block := body.Block("port", p.label).Set("port", w.number(p.target)).Set("host_port", hostPort).Set("host_ip", w.expr(w.hostIP(k, p)))
		if p.udp {
			block.Set("protocol", draft.Quote("udp"))
		}
	}
	if p.linked && (!p.publish || w.hostIP(k, p) != "") {
		body.Block("port", w.forLinks(k, p)).Set("port", w.number(p.target)).Set("links_only", draft.True)
	}
}

func (w *writer) aliases(k *container, names []string) draft.Expr {
	return w.list(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		invalid := sdk.CheckName(w.replace(name, func(*variable) string { return "x" })) != nil
		if invalid {
			w.note(k.setting, "%s is not a host name, and does not resolve", name)
		}
		return invalid
	}))
}

func (w *writer) links(body *draft.Body, k *container) {
	var linked []int
	for _, p := range k.ports {
		if p.udp {
			w.note(k.setting+".ports", "other sandboxes reach only its TCP ports")
		}
		if p.udp || slices.Contains(linked, p.number) {
			continue
		}
		linked = append(linked, p.number)
		aliases := slices.DeleteFunc(k.hostNames(), func(name string) bool { return name == p.label })
		body.Block("link", p.label).Set("to", draft.Expr("sandbox."+k.sandbox.name+".ports."+w.forLinks(k, p))).Set("aliases", w.aliases(k, aliases))
	}
}
