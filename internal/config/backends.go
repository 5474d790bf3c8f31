package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// plugin is a plugin's description, and its schemas as shapes.
type plugin struct {
	sdk.Description
	catalog                                 Catalog
	release                                 model.Release
	backendShape, configShape, serviceShape *shape
	err                                     error
}

type backend struct {
	model.Backend
	secrets sdk.Settings
	plugin  *plugin
}

func (c *Config) installedPlugins() []string {
	if c.installed == nil {
		c.installed = append([]string{}, c.inputs.Plugins.Names()...)
	}
	return c.installed
}

func (r *run) isInstalled(name string) bool {
	return slices.Contains(r.installedPlugins(), name) || r.hasRelease(name)
}

// backendShapeWith is the shape of a backend block whose plugin has these settings.
func backendShapeWith(settings sdk.Schema) *shape {
	s := settingsShape(backendShape.name, settings, 0)
	s.attributes = append(s.attributes, backendShape.attributes...)
	if _, own := findSetting(settings, SourceSetting); !own {
		s.attributes = append(s.attributes, attribute{SourceSetting, static})
	}
	return s
}

// describePlugin returns nil after reporting an error.
func (r *run) describePlugin(name string, at hcl.Range) *plugin {
	p := r.plugins[name]
	if p == nil || p.err != nil && !r.loading {
		catalog, release := r.catalogOf(name)
		if catalog == nil || !r.verifyPlugin(name, catalog, true) {
			return nil
		}
		p = &plugin{catalog: catalog, release: release}
		p.Description, p.err = catalog.Describe(r.ctx, name)
		p.Name = name
		p.backendShape = backendShapeWith(p.BackendSchema)
		p.configShape = settingsShape("config", p.SandboxSchema, late)
		p.serviceShape = settingsShape("config", p.ServiceSchema, late)
		r.plugins[name] = p
	}
	switch {
	case p.err == nil:
		return p
	case sdk.CodeOf(p.err) == sdk.CodeNotFound:
		choices := slices.Concat(r.installedPlugins(), r.namesOf(kindBackend))
		choices = slices.DeleteFunc(choices, func(choice string) bool { return choice == name })
		r.report(at, diag.Errorf(sdk.CodeNotFound, fmt.Sprintf("Unknown backend %q", name),
			"No plugin of that name is installed; `sbx plugin ls` lists those that are.%s",
			cmp.Or(diag.DidYouMean(name, choices), " To install it, put the program sbx-plugin-"+name+" on PATH, or give a backend block its source and run `sbx plugin install`."))[0])
	default:
		for _, d := range diag.From(p.err) {
			r.report(at, d)
		}
	}
	return nil
}

// backendNode returns a backend's node, from the nearest module outwards. A name that no block declares is taken as
// a plugin's, and gets a node that is located at its first use.
func (r *run) backendNode(from *module, name string, at hcl.Range) *node {
	for m := from; m != nil; m = m.parent {
		if n := r.nodes[m.id(kindBackend, name)]; n != nil {
			return n
		}
	}
	id := nodeID{kindBackend, name}
	r.nodes[id] = &node{nodeID: id, in: r.root, label: name, at: at}
	return r.nodes[id]
}

// chooseBackend returns nil if a sandbox's backend is invalid or unknown.
func (s scope) chooseBackend() *backend {
	e, at := s.node.block.attributes["backend"], s.node.at
	failures := s.failures
	name, ok := decode(s, e, field.word)
	switch {
	case ok:
		at = e.Range()
	case s.failures > failures || s.isUnresolved(e):
		return nil
	default:
		name = model.DefaultBackend
	}
	n := s.backendNode(s.node.in, name, at)
	s.backends[n.name] = true
	s.link(s.node, n)
	s.visit(n)
	return n.backend
}

// pluginName returns "" if a backend's plugin attribute is invalid or unknown.
func (s scope) pluginName() (string, hcl.Range) {
	n := s.node
	if n.block == nil || n.block.attributes["plugin"] == nil {
		return n.label, n.at
	}
	e := n.block.attributes["plugin"]
	name, _ := decode(s, requiring(e), field.word)
	return name, e.Range()
}

func (s scope) decodeBackend() *backend {
	n := s.node
	name, at := s.pluginName()
	if name == "" {
		return nil
	}
	p := s.describePlugin(name, at)
	if p == nil {
		return nil
	}
	b := &backend{Backend: model.Backend{Name: n.name, Plugin: name}, plugin: p}
	if n.block == nil {
		s.requireSettings(p.BackendSchema, fmt.Sprintf("backend %q", name))
		return b
	}
	for name, value := range s.decodeSettings(s.reread(n.block, p.backendShape, nil), p.BackendSchema) {
		if setting, _ := findSetting(p.BackendSchema, name); setting.Sensitive {
			put(&b.secrets, name, value)
		} else {
			put(&b.Settings, name, value)
		}
	}
	b.Pin = s.decodePin(p)
	b.Sensitive = slices.Sorted(maps.Keys(b.secrets))
	return b
}

// reread reads an open block, now that its plugin's schema is known.
func (s scope) reread(open *block, as *shape, bound []string) *block {
	b := &block{shape: as, label: open.label, header: open.header, doc: open.doc, syntax: open.syntax}
	reader{run: s.run, owner: s.node, doc: b.doc, bound: bound}.read(b)
	return b
}

// requireSettings reports what is missing when a whole block was left out.
func (s scope) requireSettings(schema sdk.Schema, header string) {
	for _, setting := range schema {
		if setting.Required {
			s.errorf(s.node.at, fmt.Sprintf("Missing setting %q", setting.Name), "Add %s { %s = … }.", header, setting.Name)
		}
	}
}

func (s scope) decodeConfig(p *plugin) sdk.Settings {
	sandbox, configs := s.node.block, s.node.group.configs
	if configs[p.Name] == nil {
		for _, b := range sandbox.blocks {
			if b.shape.name == "config" && b.label == p.Name {
				bound := memberNames(sandbox.attributes["count"] != nil, sandbox.attributes["for_each"] != nil)
				configs[p.Name] = s.reread(b, p.configShape, bound)
			}
		}
	}
	if configs[p.Name] == nil {
		s.requireSettings(p.SandboxSchema, fmt.Sprintf("config %q", p.Name))
		return nil
	}
	return s.decodeSettings(configs[p.Name], p.SandboxSchema)
}

func (s scope) checkUnusedConfigs() {
	for b := range s.instances(s.node.block, "config") {
		if s.node.group.configs[b.label] != nil {
			continue
		}
		if p := b.unusedPlugin(); p != nil {
			s.decodeConfig(p)
		}
		if !s.validating && s.isInstalled(b.label) && s.node.block.attributes["backend"] == nil && len(s.node.group.members) > 0 {
			s.warnf(b.header, fmt.Sprintf("config %q is not used", b.label),
				"This sandbox sets no backend, so it runs on %s. Add backend = %q, or remove the block.", model.DefaultBackend, b.label)
		}
	}
}

// unusedPlugin checks the label of a config block that is not in use. Only in
// Validate does it return the plugin, for the block to be checked against.
func (b instance) unusedPlugin() *plugin {
	if b.isInstalled(b.label) {
		if b.validating {
			return b.describePlugin(b.label, b.header)
		}
		return nil
	}
	if len(b.sourcedBackends(b.label)) > 0 {
		return nil
	}
	summary := fmt.Sprintf("Unknown plugin %q", b.label)
	if nearest := diag.Nearest(b.label, b.installedPlugins()); nearest != "" {
		b.errorf(b.header, summary, "Did you mean %q?", nearest)
	} else if n := b.nodes[nodeID{kindBackend, b.label}]; n != nil && n.backend != nil {
		b.errorf(b.header, summary, "A config block is labelled by plugin, not by backend. Write config %q.", n.backend.Plugin)
	}
	return nil
}

func (r *run) checkUnusedBackends() {
	for _, n := range r.declared[kindBackend] {
		if name, _ := r.scopeOf(n).pluginName(); r.isInstalled(name) {
			r.visit(n)
		}
	}
}
