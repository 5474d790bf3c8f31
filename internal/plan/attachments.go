package plan

import (
	"fmt"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// addAttachments adds services, ports, links and caches.
func (all leaves) addAttachments(spec model.Spec) {
	addPort := func(path string, port uint16) {
		if port != 0 {
			all[path] = leaf{value: encode(float64(port))}
		}
	}
	addText := func(path, text string) {
		if text != "" {
			all[path] = leaf{value: encode(text)}
		}
	}
	var names []string
	for _, s := range spec.Services {
		names = append(names, s.Name)
		prefix := "service" + member(s.Name)
		addText(prefix+".preset", string(s.Preset))
		all.addCommand(prefix+".command", s.Command, false)
		addPort(prefix+".port", s.Port)
		all.addMap(prefix+".env", s.Env, leaf{})
		all.addList(prefix+".extensions", s.Extensions, false)
		// A service's settings restart that service, never the sandbox.
		all.addSettings(prefix+".config", s.Settings, nil)
		if s.OnDemand {
			all[prefix+".on_demand"] = leaf{value: encode(true)}
		}
		addPort(prefix+".ready.tcp", s.Ready.TCP)
		addText(prefix+".ready.http", s.Ready.HTTP)
		all.addCommand(prefix+".ready.command", s.Ready.Command, false)
		addText(prefix+".ready.timeout", s.Ready.Timeout.String())
	}
	if len(names) > 1 {
		all.addList("service", names, false) // their order
	}
	for _, port := range spec.Ports {
		addPort("port"+member(port.Name)+".port", port.Port)
		addPort("port"+member(port.Name)+".host_port", port.HostPort)
	}
	for _, link := range spec.Links {
		addText("link"+member(link.Name)+".to", link.Sandbox+"/"+link.To)
		addPort("link"+member(link.Name)+".port", link.Port)
	}
	for _, cache := range spec.Caches {
		addText("cache"+member(cache.Name)+".path", cache.Path)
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
