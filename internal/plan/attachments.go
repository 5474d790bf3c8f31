package plan

import (
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// addAttachments adds services, ports, links and caches.
func (all leaves) addAttachments(spec model.Spec) {
	var names []string
	for _, s := range spec.Services {
		names = append(names, s.Name)
		prefix := "service" + member(s.Name)
		addValue(all, prefix+".preset", s.Preset, false)
		all.addCommand(prefix+".command", s.Command, false)
		addValue(all, prefix+".port", float64(s.Port), false)
		all.addMap(prefix+".env", s.Env, leaf{})
		all.addList(prefix+".extensions", s.Extensions, false)
		// A service's settings restart that service, never the sandbox.
		all.addSettings(prefix+".config", s.Settings, nil)
		all.addList(prefix+".aliases", s.Aliases, false)
		addValue(all, prefix+".on_demand", s.OnDemand, false)
		addValue(all, prefix+".ready.tcp", float64(s.Ready.TCP), false)
		addValue(all, prefix+".ready.http", s.Ready.HTTP, false)
		all.addCommand(prefix+".ready.command", s.Ready.Command, false)
		addValue(all, prefix+".ready.timeout", s.Ready.Timeout.String(), false)
	}
	if len(names) > 1 {
		all.addList("service", names, false) // their order
	}
	for _, port := range spec.Ports {
		addValue(all, "port"+member(port.Name)+".port", float64(port.Port), false)
		addValue(all, "port"+member(port.Name)+".host_port", float64(port.HostPort), false)
		addValue(all, "port"+member(port.Name)+".links_only", port.LinksOnly, false)
	}
	for _, link := range spec.Links {
		addValue(all, "link"+member(link.Name)+".to", link.Sandbox+"/"+link.To, false)
		addValue(all, "link"+member(link.Name)+".port", float64(link.Port), false)
		addValue(all, "link"+member(link.Name)+".address", link.Address, false)
		all.addList("link"+member(link.Name)+".aliases", link.Aliases, false)
	}
	for _, cache := range spec.Caches {
		addValue(all, "cache"+member(cache.Name)+".path", cache.Path, false)
	}
}

// serviceWarnings says which services an update restarts or removes.
func serviceWarnings(have *model.Observed, want model.Spec) []string {
	var warnings []string
	for _, old := range have.Spec.Services {
		switch i := slices.IndexFunc(want.Services, func(s model.Service) bool { return s.Name == old.Name }); {
		case i < 0 || want.Services[i].Preset != old.Preset:
			warnings = append(warnings, fmt.Sprintf("service %q will be removed, with its data", old.Name))
		case slices.Contains(have.Services, old.Name) && want.Revision(want.Services[i]) != have.Spec.Revision(old):
			warnings = append(warnings, fmt.Sprintf("service %q will be restarted, with its data", old.Name))
		}
	}
	return warnings
}
