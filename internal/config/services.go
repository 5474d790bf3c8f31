package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"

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

func (s scope) decodeServices(sandbox *block, p *plugin, taken loopback) (services []model.Service) {
	for b := range s.named(sandbox, "service") {
		failures := s.failures
		service := model.Service{Name: b.label}
		service.Preset, _ = decode(b.scope, b.attributes["preset"], choice(model.Postgres, model.Redis, model.Mongo))
		service.Port, _ = decode(b.scope, b.attributes["port"], field.port)
		service.Port = cmp.Or(service.Port, service.Preset.DefaultPort())
		portKnown := !b.hasUnexpected && s.failures == failures && !b.isUnresolved(b.attributes["preset"]) && !b.isUnresolved(b.attributes["port"])
		service.Command, _ = decode(b.scope, b.attributes["command"], field.command)
		env, _ := decode(b.scope, b.attributes["env"], field.environment)
		service.Env = env.plain
		service.Aliases, _ = decode(b.scope, b.attributes["aliases"], field.aliases)
		service.OnDemand, _ = decode(b.scope, b.attributes["on_demand"], field.boolean)
		service.Extensions, _ = decode(b.scope, b.attributes["extensions"], field.words)
		service.Ready = b.decodeReadiness(b.child("ready"), service.Port, portKnown)
		service.Settings = b.decodeServiceConfig(p)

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
		services = append(services, service)
	}
	return services
}

func (s scope) decodeReadiness(b *block, port uint16, portKnown bool) model.Readiness {
	ready := model.Readiness{Timeout: defaultReadyTimeout}
	if b == nil {
		return ready
	}
	var tcp, http, command bool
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
	if tcp && http || tcp && command || http && command {
		s.errorf(b.header, "Invalid ready block", "Set only one of tcp, http and command.")
	}
	if timeout, ok := decode(s, b.attributes["timeout"], positive(field.duration)); ok {
		ready.Timeout = timeout
	}
	return ready
}

// decodeServiceConfig reads the config block of the plugin in use, if there is one.
func (service instance) decodeServiceConfig(inUse *plugin) (settings sdk.Settings) {
	s := service.scope
	read := func(b *block, p *plugin) sdk.Settings {
		if s.node.group.services[b] == nil {
			s.node.group.services[b] = s.reread(b, p.serviceShape, slices.Collect(maps.Keys(s.bound)))
		}
		return s.decodeSettings(s.node.group.services[b], p.ServiceSchema)
	}
	for b := range s.instances(service.block, "config") {
		if inUse != nil && b.label == inUse.Name {
			settings = read(b.block, inUse)
		} else if p := b.unusedPlugin(); p != nil {
			read(b.block, p)
		}
	}
	return settings
}

// servicesValue is what a sandbox's services attribute gives. One that starts on
// demand has no credentials there.
func servicesValue(services []model.Service, seed string) cty.Value {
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
	for _, service := range services {
		access, known := service.Access(seed), seed != "" || service.Preset == ""
		if service.OnDemand && service.Preset != "" {
			access.URL, access.Password = "", ""
		}
		port := cty.NullVal(cty.Number)
		if access.Port != 0 {
			port = cty.NumberIntVal(int64(access.Port))
		}
		values[service.Name] = cty.ObjectVal(map[string]cty.Value{
			"url": text(access.URL, known), "host": text(access.Host, true), "port": port,
			"user": text(access.User, true), "password": text(access.Password, known), "database": text(access.Database, true),
		})
	}
	return cty.ObjectVal(values)
}
