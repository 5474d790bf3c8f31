package config

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// run is one call into a Config, and the problems that it meets.
type run struct {
	*Config
	ctx        context.Context
	loading    bool
	validating bool

	budget   budget.Budget
	stack    []*node
	within   *module // see enter
	problems []problem
	reported map[problemKey]bool
	failures int // errors, repeats included
}

// Load reads a configuration and evaluates all of it with every sandbox's
// Facts unknown. It starts only the plugins that sandboxes use. The Config is
// nil if there are errors.
func Load(ctx context.Context, source Source, inputs Inputs) (*Config, diag.List) {
	r := &run{Config: newConfig(source, inputs), ctx: ctx, loading: true}
	r.load()
	if r.failures > 0 {
		return nil, r.diagnostics()
	}
	r.order = r.sandboxOrder()
	return r.Config, r.diagnostics()
}

// Validate is Load for a configuration whose variables may be unset. It also
// checks the backend and config blocks that are not in use, if their plugins
// are installed.
func Validate(ctx context.Context, source Source, inputs Inputs) diag.List {
	r := &run{Config: newConfig(source, inputs), ctx: ctx, loading: true, validating: true}
	r.load()
	return r.diagnostics()
}

func newConfig(source Source, inputs Inputs) *Config {
	c := &Config{
		source:    source,
		inputs:    inputs,
		root:      &module{definition: &definition{dir: source.Root}},
		environ:   map[string]string{},
		documents: map[string]*document{},
		schemas:   map[*shape]*hcl.BodySchema{},
		nodes:     map[nodeID]*node{},
		declared:  map[kind][]*node{},
		edges:     map[edge]bool{},
		plugins:   map[string]*plugin{},
		backends:  map[string]bool{},
		folders:   map[folder]*hcl.EvalContext{},
		facts:     map[model.Address]Facts{},
	}
	for _, entry := range inputs.Environ {
		name, value, _ := strings.Cut(entry, "=")
		c.environ[name] = value
	}
	return c
}

// declareAll reads the root's declarations and its variables, and reports whether its files parse.
func (r *run) declareAll() bool {
	if !r.define(r.root, r.source.Files) {
		return false
	}
	r.defineCalls(r.root)
	r.declareModule(r.root)
	r.resolveVariables()
	return true
}

func (r *run) load() {
	if !r.declareAll() {
		return
	}
	r.openRings(r.declared[kindSandbox])
	for _, n := range r.declared[kindValidation] {
		r.visit(n)
	}
	r.expandModules()
	for _, k := range []kind{kindValidation, kindProject, kindLocal, kindPolicy, kindSandbox, kindOutput, kindArgument, kindGate} {
		for _, n := range r.declared[k] {
			if err := r.ctx.Err(); err != nil {
				r.reportList(diag.From(fmt.Errorf("reading the configuration: %w", err)))
				return
			}
			r.visit(n)
		}
	}
	r.closeRings()
	r.checkMoves()
	if r.validating {
		r.checkUnusedBackends()
	}
}

// declareModule registers a module's declarations, and then reads them, now that every name is known.
func (r *run) declareModule(m *module) {
	var readers []func()
	for _, unread := range m.blocks {
		b := new(*unread)
		switch b.shape {
		case localsShape:
			readers = append(readers, r.declareLocals(m, b)...)
			continue
		case movedShape:
			r.readMoved(m, b)
			continue
		}
		n := &node{nodeID: m.id(kindOf(b.shape), b.label), in: m, label: b.label, at: b.header, block: b}
		owner, waiter, declared := n, n, r.declare(n)
		switch {
		case n.kind == kindVariable:
			owner = &node{nodeID: nodeID{kindValidation, n.name}, in: m, label: n.label, at: n.at, block: b}
			if n.validation = owner; declared {
				r.declared[kindValidation] = append(r.declared[kindValidation], owner)
			}
		case n.kind == kindModule && declared:
			r.declareCall(n)
			waiter = n.call.gate
		}
		readers = append(readers, func() {
			reader{run: r, owner: owner, doc: b.doc}.read(b)
			r.linkDependsOn(waiter, b.attributes["depends_on"])
		})
	}
	for _, read := range readers {
		read()
	}
}

func (r *run) declareLocals(m *module, b *block) (readers []func()) {
	attributes, problems := b.syntax.JustAttributes()
	r.reportHCL(problems)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		n := &node{nodeID: m.id(kindLocal, name), in: m, label: name, at: attributes[name].NameRange}
		r.declare(n)
		readers = append(readers, func() {
			n.expr = reader{run: r, owner: n, doc: b.doc}.compile(attributes[name], 0)
		})
	}
	return readers
}

func (r *run) declare(n *node) bool {
	if first := r.nodes[n.nodeID]; first != nil {
		what := fmt.Sprintf("%s %q", n.kind.noun(), n.label)
		if n.kind == kindProject {
			what = "project block"
		}
		r.reportDuplicate(n.at, what, first.at)
		return false
	}
	if n.kind != kindProject && !hclscan.ValidName(n.label) {
		r.errorf(n.at, "Invalid name", "A name starts with a letter or _, and goes on with letters, digits, _ and -.")
	}
	r.nodes[n.nodeID] = n
	list := n.kind
	if !n.in.isRoot() && (list == kindVariable || list == kindOutput) {
		list = kindArgument // the user sets and sees only the root's
	}
	r.declared[list] = append(r.declared[list], n)
	switch n.kind {
	case kindBackend:
		r.backends[n.name] = true
	case kindSandbox:
		n.in.sandboxes = append(n.in.sandboxes, n)
	default:
	}
	return true
}

func (r *run) evaluateNode(n *node) {
	if n.isComputed() {
		r.compute(n)
		return
	}
	defer r.enter(n.in)()
	s := r.scopeOf(n)
	switch n.kind {
	case kindProject:
		if slices.ContainsFunc(r.declared[kindModule], func(call *node) bool { return n.reaches(call, map[*node]bool{}) }) {
			r.errorf(n.at, "Invalid name", "The project's name cannot come from a module.")
			break
		}
		r.name, _ = decode(s, n.block.attributes["name"], field.word)
	case kindValidation:
		s.validateVariable()
	case kindOutput:
		s.output()
	case kindBackend:
		n.backend = s.decodeBackend()
	case kindPolicy:
		n.policy, n.value = s.decodePolicy(), policyValue(n.name)
	case kindModule:
		s.expandCall()
	case kindSandbox:
		s.loadGroup()
		return // Its value is made when something refers to it.
	default: // The root's variables are set by resolveVariables, and the rest have only needs.
	}
	n.fresh = true
}

// compute makes the value of a node that follows the Facts.
func (r *run) compute(n *node) {
	defer r.enter(n.in)()
	switch n.kind {
	case kindVariable:
		r.evaluateInput(n)
	case kindOutput:
		r.evaluateOutput(n)
	case kindOutputs:
		r.gatherOutputs(n)
	default:
		s := r.scopeOf(n)
		if n.kind == kindArgument {
			s = r.argumentScope(n)
		}
		result := s.evaluate(n.expr)
		n.value, n.unresolved = result.value, result.unresolved
	}
	// A failure under these Facts is reported to each caller that meets it.
	n.fresh = r.loading || !n.unresolved
}

// ProjectName reads project.name, and needs only what that refers to: no
// plugin, and no other variable. It is "" if there is none.
func ProjectName(ctx context.Context, source Source, inputs Inputs) (string, diag.List) {
	r := &run{Config: newConfig(source, inputs), ctx: ctx, loading: true, validating: true}
	if r.define(r.root, source.Files) {
		// Fetching modules is left to the commands that need them.
		r.declareModule(r.root)
		r.resolveVariables()
		for _, n := range r.declared[kindProject] {
			r.visit(n)
		}
	}
	if r.name != "" {
		return r.name, nil
	}
	return "", r.diagnostics()
}
