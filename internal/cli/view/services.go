package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// Service says how to connect to a service from inside its sandbox.
func (v *View) Service(s sandbox.StartedService) {
	if v.JSON {
		v.emit(jsonout.NewService(s))
		return
	}
	if s.Port == 0 {
		v.Notice(fmt.Sprintf("Service %q is ready.", s.Name))
		return
	}
	v.Notice(fmt.Sprintf("Service %q is ready at %s:%d in the sandbox. `sbx forward` reaches it from here.", s.Name, s.Host, s.Port))
	for _, name := range slices.Sorted(maps.Keys(s.Variables)) {
		fmt.Fprintf(v.Out, "%s=%s\n", name, s.Variables[name])
	}
}

// Forwarding says where a tunnel begins.
func (v *View) Forwarding(address string, port uint16) {
	if v.JSON {
		v.emit(jsonout.Field("address", address), jsonout.Field("port", port))
		return
	}
	v.say("Forwarding %s to port %d of the sandbox. Ctrl-C ends it.\n", address, port)
}

// attachmentRows describes a sandbox's services, ports, links and caches.
func attachmentRows(s model.Observed) (rows [][]string) {
	for _, service := range s.Spec.Services {
		what := string(service.Preset) + formatCommand(service.Command)
		if service.Port != 0 {
			what += fmt.Sprintf(" (port %d)", service.Port)
		}
		if !slices.Contains(s.Services, service.Name) {
			what += ", not started"
		}
		rows = append(rows, []string{"service." + service.Name, what})
	}
	for _, port := range s.Spec.Ports {
		from := s.Ports[port.Name].URL
		if port.LinksOnly {
			from = "links only,"
		} else if from == "" || s.Status != model.StatusRunning && !s.Kept() {
			from = "closed,"
		}
		rows = append(rows, []string{"port." + port.Name, fmt.Sprintf("%s to port %d", from, port.Port)})
	}
	for _, link := range s.Spec.Links {
		rows = append(rows, []string{"link." + link.Name, fmt.Sprintf("port %d to %q of sandbox %s", link.Port, link.To, link.Sandbox)})
	}
	for _, cache := range s.Spec.AllCaches() {
		rows = append(rows, []string{"cache." + cache.Name, cmp.Or(cache.Path, "its data") + ", kept in " + s.Caches[cache.Name]})
	}
	return rows
}
