package plan

import (
	"cmp"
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
		all.addCommand(prefix+".ready.exec", s.Ready.Exec, false)
		addValue(all, prefix+".ready.timeout", s.Ready.Timeout.String(), false)
		all.addServiceControl(prefix, s)
	}
	if len(names) > 1 {
		all.addList("service", names, false) // their order
	}
	for _, port := range spec.Ports {
		addValue(all, "port"+member(port.Name)+".port", float64(port.Port), false)
		addValue(all, "port"+member(port.Name)+".host_port", float64(port.HostPort), false)
		addValue(all, "port"+member(port.Name)+".host_ip", port.HostIP, false)
		if port.UDP {
			addValue(all, "port"+member(port.Name)+".protocol", "udp", false)
		}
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

func (all leaves) addServiceControl(prefix string, s model.Service) {
	all.addMap(prefix+".secrets", s.Secrets, leaf{sensitive: true})
	addValue(all, prefix+".cwd", s.Dir, false)
	all.addList(prefix+".depends_on", s.DependsOn, false)
	addValue(all, prefix+".restart", s.Restart, false)
	if s.HasInputs {
		all[prefix+".inputs"] = leaf{value: encode(append([]string{}, s.Inputs...))}
	}
	for path, file := range s.Files {
		all[prefix+".file"+member(path)+".content"] = digestLeaf(file.Digest, false)
		if file.Mode != 0 {
			all[prefix+".file"+member(path)+".mode"] = modeLeaf(file.Mode)
		}
	}
	for _, cache := range s.Caches {
		addValue(all, prefix+".cache"+member(cache.Name)+".path", cmp.Or(cache.Path, "(its data)"), false)
	}
	addValue(all, prefix+".user", s.User, false)
	addValue(all, prefix+".database", s.Database, false)
	if s.Password != "" {
		all[prefix+".password"] = leaf{value: encode(s.Password), sensitive: true}
	}
	for _, script := range s.Init {
		all[prefix+".init"+member(script.Name)] = digestLeaf(script.Digest, false)
	}
	if s.Fingerprint != "" {
		all[prefix+".config_content"] = digestLeaf(s.Fingerprint, false)
	}
}

// serviceWarnings says what an update does to the services and their data.
func serviceWarnings(have *model.Observed, want Desired) (warnings []string) {
	for _, old := range have.Spec.Services {
		warn := func(format string, args ...any) {
			warnings = append(warnings, fmt.Sprintf("service %q ", old.Name)+fmt.Sprintf(format, args...))
		}
		i := slices.IndexFunc(want.Spec.Services, func(s model.Service) bool { return s.Name == old.Name })
		if i < 0 || want.Spec.Services[i].Preset != old.Preset {
			if old.CachesData() {
				warn("will be removed; its cache is kept")
			} else {
				warn("will be removed, with its data")
			}
			continue
		}
		switch now := want.Spec.Services[i]; {
		case !slices.Contains(have.Services, old.Name):
		case now.DataCache() != old.DataCache():
			warn("will be restarted on another data folder; what it has now is not copied there")
		case want.Spec.Revision(now) != have.Spec.Revision(old):
			warn("will be restarted, with its data")
		case slices.Contains(want.StaleServices, old.Name):
			warn("will be restarted, since its inputs have changed")
		}
		for _, script := range want.Spec.Services[i].Init {
			if j := slices.IndexFunc(old.Init, func(s model.InitScript) bool { return s.Name == script.Name }); j < 0 {
				warn("will run %s on the data that it has", script.Name)
			} else if old.Init[j] != script && have.Phase == model.PhaseReady {
				warn("will not run %s again on the data that it has", script.Name)
			}
		}
	}
	return warnings
}

// LockedOut names a preset whose data was made for another user, password or database than the
// update would give it. The server would refuse the new ones.
func (c Change) LockedOut() string {
	if c.Action != Update {
		return ""
	}
	login := func(s model.Service) string {
		return model.JSONText([]any{s.Access(model.Seeds{}), s.Secrets[model.PasswordSecret]})
	}
	for _, now := range c.After.Services {
		for _, old := range c.Before.Spec.Services {
			sameData := old.Name == now.Name && old.Preset == now.Preset && old.DataCache() == now.DataCache() && slices.Contains(c.Before.Services, old.Name)
			// Redis takes its password at each start.
			if old.Port = now.Port; sameData && old.Preset != "" && old.Preset != model.Redis && login(old) != login(now) {
				return old.Name
			}
		}
	}
	return ""
}
