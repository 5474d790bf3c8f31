package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// Each instance of a module has nodes of its own in the one graph, under names that begin with
// its prefix. So a reference to an output depends on what that output needs, and on no more.

const (
	maxModules    = 10_000
	maxModuleText = 64 << 20 // each instance reads its files' syntax anew
)

// module is the root, or one instance of a module block.
type module struct {
	*definition
	parent *module
	call   *call
	path   model.Path
	prefix string // of the names of its nodes

	// placeholder says that it stands for instances that cannot be listed, so that its errors are still found.
	placeholder bool

	confinement *confinement // nil unless it is, or is inside, a module from git
	sandboxes   []*node
	calls       []*node
	arguments   map[string]*node
}

func (m *module) id(k kind, label string) nodeID { return nodeID{k, m.prefix + label} }

func (m *module) isRoot() bool { return m.parent == nil }

// call is a module block.
type call struct {
	*callSite
	node      *node // it needs what count and for_each do, and makes the instances
	gate      *node // what the module's sandboxes wait for: that, and depends_on
	instances []*module
}

func (m *module) child(site *callSite, key model.Segment) *module {
	child := &module{definition: site.definition, parent: m, call: &call{callSite: site}, placeholder: m.placeholder, confinement: m.confinement}
	child.path.Modules = append(slices.Clip(m.path.Modules), key)
	child.prefix = child.path.Address().Block
	return child
}

// enter makes m the module that problems are reported in, until leave is called.
func (r *run) enter(m *module) (leave func()) {
	outer := r.within
	r.within = m
	return func() { r.within = outer }
}

func (r *run) declareCall(n *node) {
	in := n.in
	n.call = &call{callSite: cmp.Or(in.sites[n.label], &callSite{}), node: n}
	n.call.gate = r.auxiliary(n, kindGate, "")
	r.link(n.call.gate, n)
	if !in.isRoot() {
		r.link(n.call.gate, in.call.gate)
	}
	in.calls = append(in.calls, n)
}

// auxiliary makes a node that stands for some aspect of a module block.
func (r *run) auxiliary(call *node, k kind, aspect string) *node {
	n := &node{nodeID: nodeID{k, call.name + " " + aspect}, in: call.in, label: call.label, at: call.at, call: call.call}
	r.nodes[n.nodeID] = n
	r.declared[kindGate] = append(r.declared[kindGate], n)
	return n
}

// expandModules makes every instance before any sandbox is evaluated, so that rings of links are seen whole.
func (r *run) expandModules() {
	for i := 0; i < len(r.declared[kindModule]) && r.ctx.Err() == nil; i++ {
		r.visit(r.declared[kindModule][i])
	}
	if len(r.declared[kindModule]) > 0 {
		r.openRings(r.declared[kindSandbox])
	}
}

func (s scope) expandCall() {
	n, c := s.node, s.node.call
	n.group = &group{}
	members := s.addresses()
	if c.definition == nil {
		return
	}
	for _, member := range members {
		if m := s.instantiate(model.Segment{Name: n.label, Kind: member.Kind, Index: member.Index, Key: member.Key}, false); m != nil {
			c.instances = append(c.instances, m)
		} else {
			n.group.listed = false
			break
		}
	}
	if n.unresolved = !n.group.listed; len(members) == 0 && (n.unresolved || s.validating) {
		s.instantiate(model.Segment{Name: n.label}, true)
	}
	for _, user := range slices.Clone(n.users) {
		s.linkInstances(user)
	}
}

// instantiate returns nil if there are too many modules.
func (s scope) instantiate(key model.Segment, placeholder bool) *module {
	c := s.node.call
	s.modules, s.moduleText = s.modules+1, s.moduleText+c.definition.size
	if s.modules > maxModules || s.moduleText > maxModuleText {
		if s.failures == 0 {
			s.errorf(s.node.at, "Too many modules", "A configuration may have 10,000 instances of modules, and 64 MiB of text in them all. Declare fewer, or split it.")
		}
		return nil
	}
	s.budget.AddSandbox()
	m := s.node.in.child(c.callSite, key)
	m.call, m.placeholder = c, m.placeholder || placeholder
	if c.source.git != nil {
		m.confinement = &confinement{module: m, outer: m.confinement}
	}
	defer s.enter(m)()
	s.declareModule(m)
	for _, label := range m.labels[kindVariable] {
		s.passArgument(s.nodes[m.id(kindVariable, label)])
	}
	for _, sandbox := range m.sandboxes {
		s.link(sandbox, c.gate)
	}
	s.openRings(m.sandboxes)
	return m
}

// passArgument gives a module's variable a node for its argument, which is in the caller's scope.
func (r *run) passArgument(variable *node) {
	m, c := variable.in, variable.in.call
	if variable.variable != nil { // it is declared twice
		return
	}
	variable.variable = r.decodeVariable(variable)
	syntax := c.arguments[variable.label]
	if syntax == nil {
		return
	}
	var traits trait
	if variable.variable.sensitive {
		traits = hidden
	}
	n := &node{nodeID: m.id(kindArgument, variable.label), in: m.parent, label: variable.label, at: syntax.NameRange, receiver: m}
	block := c.node.block
	n.expr = reader{run: r, owner: n, doc: block.doc, bound: memberNames(block.attributes["count"] != nil, block.attributes["for_each"] != nil)}.compile(syntax, traits)
	if slices.Contains(n.expr.bound, "each") {
		for _, need := range block.attributes["for_each"].nodes {
			r.link(n, need)
		}
	}
	r.link(variable, n)
	r.declared[kindArgument] = append(r.declared[kindArgument], n)
	put(&m.arguments, variable.label, n)
}

// argumentScope has the count or the each of the instance that an argument is for.
func (r *run) argumentScope(n *node) scope {
	s, m := r.scopeOf(n), n.receiver
	if len(n.expr.bound) == 0 {
		return s
	}
	key := m.path.Modules[len(m.path.Modules)-1]
	member := r.scopeOf(m.call.node).withMember(model.Address{Kind: key.Kind, Index: key.Index, Key: key.Key})
	if key.Kind == model.NoKey {
		member = s.withAnyMember()
	}
	s.bound, s.placeholder = member.bound, member.placeholder
	return s
}

// evaluateInput sets a module's variable from its argument or its default.
func (r *run) evaluateInput(n *node) {
	var given *assignment
	var unresolved bool
	if argument := n.in.arguments[n.label]; argument != nil {
		given = &assignment{origin: n.in.path.String(), syntax: argument.expr.Expression}
		given.computed, unresolved = r.valueOf(argument)
	}
	r.setVariable(n, given, given != nil || n.block.attributes["default"] != nil)
	n.unresolved = n.unresolved || unresolved
	if !r.loading && !n.unresolved { // it may be known only now
		n.fresh = true
		r.scopeOf(n.validation).validateVariable()
	}
}

func (r *run) evaluateOutput(n *node) {
	s, attributes := r.scopeOf(n), n.block.attributes
	decode(s, attributes["description"], field.text)
	n.value, n.unresolved = cty.DynamicVal, true
	if e := attributes["value"]; e != nil {
		result := s.evaluate(e)
		n.value, n.unresolved = result.value, result.unresolved
	}
	if c := n.in.confinement; c != nil && c.module == n.in && attributes["value"] != nil {
		field{scope: s, expr: attributes["value"], failed: new(bool)}.refuseForgedPolicy(n.value)
	}
	if sensitive, _ := decode(s, attributes["sensitive"], field.boolean); sensitive {
		r.secrets.addValue(n.value)
		n.value = n.value.Mark(funcs.Sensitive)
	}
}

// resolveModule gives an expression one node for all that it reads of a module's outputs.
func (r reader) resolveModule(e *expr, label string, at hcl.Range) *node {
	target := r.lookUp(r.owner.in, kindModule, label, at)
	if target == nil || target.call.definition == nil {
		if target != nil {
			r.link(r.owner, target)
		}
		return nil
	}
	if i := slices.IndexFunc(e.nodes, func(n *node) bool { return n.call == target.call }); i >= 0 {
		return e.nodes[i]
	}
	declared, wanted, step := target.call.definition.labels[kindOutput], map[string]bool{}, 2
	if target.call.keyed {
		step++
	}
	for _, reference := range e.Variables() {
		if reference.RootName() != string(kindModule) || stepName(reference, 1) != label {
			continue
		}
		switch name := stepName(reference, step); {
		case name == "":
			for _, name := range declared {
				wanted[name] = true
			}
		case slices.Contains(declared, name):
			wanted[name] = true
		default:
			r.errorf(reference.SourceRange(), fmt.Sprintf("Unknown output %q", name), "Module %q has no output of that name.%s", label,
				cmp.Or(diag.DidYouMean(name, declared), " Only its output blocks can be read from outside."))
			return nil
		}
	}
	return r.viewOf(target, kindOutputs, slices.Sorted(maps.Keys(wanted)))
}

// viewOf returns the node that stands for some outputs of a module block, or for all of its sandboxes.
func (r *run) viewOf(call *node, k kind, outputs []string) *node {
	aspect := fmt.Sprint(outputs)
	if n := r.nodes[nodeID{k, call.name + " " + aspect}]; n != nil {
		return n
	}
	n := r.auxiliary(call, k, aspect)
	n.outputs = outputs
	r.link(n, call)
	r.linkInstances(n)
	return n
}

func (r *run) linkInstances(view *node) {
	if view.kind != kindOutputs && view.kind != kindContents {
		return
	}
	for _, m := range view.call.instances {
		for _, name := range view.outputs {
			r.link(view, r.nodes[m.id(kindOutput, name)])
		}
		if view.kind == kindContents {
			for _, sandbox := range m.sandboxes {
				r.link(view, sandbox)
			}
			for _, inner := range m.calls {
				r.link(view, r.viewOf(inner, kindContents, nil))
			}
		}
	}
}

// gatherOutputs makes what module.NAME gives: an object, or a list or a map of them.
func (r *run) gatherOutputs(n *node) {
	g := n.call.node.group
	if n.value, n.unresolved = cty.DynamicVal, g == nil || !g.listed || n.call.node.progress != visited; n.unresolved {
		return
	}
	values := make([]cty.Value, len(n.call.instances))
	for i, m := range n.call.instances {
		outputs := map[string]cty.Value{}
		for _, name := range n.outputs {
			value, unresolved := r.valueOf(r.nodes[m.id(kindOutput, name)])
			outputs[name], n.unresolved = value, n.unresolved || unresolved
		}
		values[i] = cty.ObjectVal(outputs)
	}
	n.value = collect(g.keys, values, func(i int) string {
		modules := n.call.instances[i].path.Modules
		return modules[len(modules)-1].Key
	})
}

// Declares reports whether a block is written in the configuration, even if count
// or for_each no longer makes the instance of a module that had it.
func (c *Config) Declares(block string) bool {
	path := model.Address{Block: block}.Path()
	d := c.root.definition
	for _, module := range path.Modules {
		site := d.sites[module.Name]
		if site == nil {
			return false
		}
		d = site.definition
	}
	return slices.Contains(d.labels[kindSandbox], path.Sandbox.Name)
}
