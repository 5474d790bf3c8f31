package config

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const defaultReadyTimeout = time.Minute

func (f field) port(value cty.Value) uint16 {
	number := f.integer(value)
	if number < 1 || number > 65535 {
		f.failf("A port is a number from 1 to 65535.")
	}
	return uint16(number)
}

// loopback is the ports that a sandbox's services have taken, and by whom.
type loopback map[uint16]string

func (taken loopback) reserve(b instance, port uint16) {
	if b.mayNotExist {
		return
	}
	if other := taken[port]; other != "" {
		b.errorf(b.header, "Port used twice", "%s already has port %d of the sandbox's loopback. Give this %s another with port = ….", other, port, b.shape.name)
	} else if port != 0 {
		taken[port] = fmt.Sprintf("%s %q", b.shape.name, b.label)
	}
}

// decodeServices returns the block of each service. It leaves out variables that refer to self.
func (s scope) decodeServices(parent *block, p *plugin, taken loopback, sandbox *Sandbox) (inOrder []instance) {
	blocks, allKnown := map[string]instance{}, true
	for b := range s.named(parent, "service") {
		service, rest := b.decodeService(p, taken)
		b.shareWorkspaceFiles(rest.Files, sandbox)
		sandbox.Spec.Services = append(sandbox.Spec.Services, service)
		put(&sandbox.Services, b.label, rest)
		blocks[b.label], allKnown = b, allKnown && !b.mayNotExist
		inOrder = append(inOrder, b)
	}
	if allKnown {
		checkDependencies(sandbox.Spec.Services, blocks)
	}
	return inOrder
}

func (b instance) decodeService(p *plugin, taken loopback) (service model.Service, rest Service) {
	s, failures := b.scope, b.failures
	service.Name = b.label
	service.Preset, _ = decode(s, b.attributes["preset"], choice(model.Postgres, model.MySQL, model.Redis, model.Mongo))
	service.Port, _ = decode(s, b.attributes["port"], field.port)
	service.Port = cmp.Or(service.Port, service.Preset.DefaultPort())
	presetKnown := !b.hasUnexpected && s.failures == failures && !b.isUnresolved(b.attributes["preset"])
	portKnown := presetKnown && !b.isUnresolved(b.attributes["port"])
	service.Command, _ = decode(s, b.attributes["command"], field.command)
	if !envUsesSelf(b.block) {
		service.Env, rest.Secrets = s.decodeServiceEnvironment(b.block)
	} else if service.Preset != "" {
		s.errorf(b.attributes["env"].Range(), "self is not available here", "A preset's env cannot refer to self.")
	}
	service.Dir, _ = decode(s, b.attributes["cwd"], field.serviceFolder)
	service.Aliases, _ = decode(s, b.attributes["aliases"], field.aliases)
	service.OnDemand, _ = decode(s, b.attributes["on_demand"], field.boolean)
	service.DependsOn, _ = decode(s, b.attributes["depends_on"], field.words)
	service.Inputs, service.HasInputs = decode(s, b.attributes["inputs"], field.workspaceGlobs)
	if restart, _ := decode(s, b.attributes["restart"], choice("never", model.OnFailure)); restart == model.OnFailure {
		service.Restart = restart
	}
	service.Extensions, _ = decode(s, b.attributes["extensions"], field.words)
	service.Ready = s.decodeReadiness(b.child("ready"), service.Port, portKnown)
	service.Settings = b.decodeServiceConfig(p)
	service.Caches, rest.Files = b.decodeServiceCaches(service), b.decodeServiceFiles()
	b.decodePreset(&service, &rest, presetKnown)

	switch explained := b.hasUnexpected || s.failures > failures || b.isUnresolved(b.attributes["preset"]) || b.isUnresolved(b.attributes["command"]); {
	case explained:
	case service.Preset != "" && !service.Command.IsZero():
		s.errorf(b.header, "Invalid service", "Set preset or command, not both.")
	case service.Preset == "" && service.Command.IsZero() && b.child("config") == nil:
		s.errorf(b.header, "Invalid service", `Set preset or command, or name an image in a config "PLUGIN" block.`)
	case len(service.Extensions) > 0 && service.Preset != model.Postgres:
		s.errorf(b.attributes["extensions"].Range(), "Invalid extensions", `They are only for preset = "postgres".`)
	}
	if portKnown {
		taken.reserve(b, service.Port)
	} else {
		s.markUnresolved("service")
	}
	return service, rest
}

func (f field) serviceFolder(value cty.Value) string {
	folder := path.Clean(f.word(value))
	if !path.IsAbs(folder) && !fs.ValidPath(folder) || strings.HasPrefix(folder, "~") {
		f.failf("Name a folder inside the workspace, or give an absolute path.")
	}
	return folder
}

func (f field) workspaceGlobs(value cty.Value) []string {
	globs := f.words(value)
	f.checkGlobs(globs)
	for i, glob := range globs {
		if globs[i] = path.Clean(glob); !fs.ValidPath(globs[i]) {
			f.failf("%q is not inside the workspace, where a service's inputs start.", glob)
		}
	}
	return globs
}

// checkDependencies reports a depends_on that names no service, or that leads back to its own.
func checkDependencies(services []model.Service, blocks map[string]instance) {
	needs := map[string][]string{}
	for _, service := range services {
		needs[service.Name] = service.DependsOn
	}
	done := map[string]bool{}
	var visit func(trail []string)
	visit = func(trail []string) {
		name := trail[len(trail)-1]
		b := blocks[name]
		for _, other := range needs[name] {
			at := b.attributes["depends_on"].Range()
			if _, declared := blocks[other]; !declared {
				b.errorf(at, fmt.Sprintf("Unknown service %q", other), "This sandbox has no service of that name.%s", diag.DidYouMean(other, slices.Sorted(maps.Keys(blocks))))
			} else if i := slices.Index(trail, other); i >= 0 {
				b.errorf(at, "Services wait for each other", "None of %s could start first.", strings.Join(append(slices.Clone(trail[i:]), other), " -> "))
			} else if !done[other] {
				visit(append(trail, other))
			}
		}
		done[name] = true
	}
	for _, service := range services {
		if !done[service.Name] {
			visit([]string{service.Name})
		}
	}
}

func (s scope) decodeReadiness(b *block, port uint16, portKnown bool) model.Readiness {
	ready := model.Readiness{Timeout: defaultReadyTimeout}
	if b == nil {
		return ready
	}
	var tcp, http, command, exec bool
	portless := port == 0 && portKnown
	ready.TCP, tcp = decode(s, b.attributes["tcp"], func(f field, value cty.Value) uint16 {
		if value.Type() == cty.Bool && f.boolean(value) {
			return 0
		}
		return f.port(value)
	})
	if ready.TCP == 0 && tcp {
		if ready.TCP = port; portless {
			s.errorf(b.attributes["tcp"].Range(), "Invalid tcp", "The service has no port. Set one, or give the number here.")
		}
	}
	var target string
	if target, http = decode(s, b.attributes["http"], field.word); http {
		if strings.HasPrefix(target, "/") && !portless {
			target = "http://" + model.Loopback + ":" + strconv.Itoa(int(port)) + target
		}
		if parsed, err := url.Parse(target); err != nil || parsed.Scheme != "http" || !slices.Contains([]string{"localhost", model.Loopback}, parsed.Hostname()) {
			s.errorf(b.attributes["http"].Range(), "Invalid http", `Write a path such as "/health", for a service with a port, or a URL such as "http://localhost:8000/health".`)
		}
		ready.HTTP = target
	}
	ready.Command, command = decode(s, b.attributes["command"], field.command)
	ready.Exec, exec = decode(s, b.attributes["exec"], field.command)
	if given := slices.DeleteFunc([]bool{tcp, http, command, exec}, func(set bool) bool { return !set }); len(given) > 1 {
		s.errorf(b.header, "Invalid ready block", "Set only one of tcp, http, command and exec.")
	}
	if timeout, ok := decode(s, b.attributes["timeout"], positive(field.duration)); ok {
		ready.Timeout = timeout
	}
	return ready
}

// decodeServiceConfig reads the config block of the plugin in use, if there is one.
func (b instance) decodeServiceConfig(inUse *plugin) (settings sdk.Settings) {
	s := b.scope
	read := func(config *block, p *plugin) sdk.Settings {
		if s.node.group.services[config] == nil {
			s.node.group.services[config] = s.reread(config, p.serviceShape, slices.Collect(maps.Keys(s.bound)))
		}
		return s.decodeSettings(s.node.group.services[config], p.ServiceSchema)
	}
	for config := range s.instances(b.block, "config") {
		if inUse != nil && config.label == inUse.Name {
			settings = read(config.block, inUse)
		} else if p := config.unusedPlugin(); p != nil {
			read(config.block, p)
		}
	}
	return settings
}

// servicesValue is what a sandbox's services attribute gives. One that starts on
// demand has no credentials there.
func servicesValue(sandbox *Sandbox, seeds model.Seeds) cty.Value {
	text := func(value string, known bool) cty.Value {
		switch {
		case value == "":
			return cty.NullVal(cty.String)
		case !known:
			return cty.UnknownVal(cty.String)
		default:
			return cty.StringVal(value)
		}
	}
	values := map[string]cty.Value{}
	for _, service := range sandbox.Spec.Services {
		secret := sandbox.secretPassword(service)
		service.Password = cmp.Or(service.Password, secret)
		access, known := service.Access(seeds), service.Seed(seeds) != "" || service.Preset == "" || service.Password != ""
		if service.OnDemand && service.Preset != "" {
			access.URL, access.Password = "", ""
		}
		port := cty.NullVal(cty.Number)
		if access.Port != 0 {
			port = cty.NumberIntVal(int64(access.Port))
		}
		address, password := text(access.URL, known), text(access.Password, known)
		if secret != "" {
			address, password = address.Mark(funcs.Sensitive), password.Mark(funcs.Sensitive)
		}
		values[service.Name] = cty.ObjectVal(map[string]cty.Value{
			"url": address, "host": text(access.Host, true), "port": port,
			"user": text(access.User, true), "password": password, "database": text(access.Database, true),
		})
	}
	return cty.ObjectVal(values)
}
