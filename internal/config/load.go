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
		environ:   map[string]string{},
		documents: map[string]*document{},
		schemas:   map[*shape]*hcl.BodySchema{},
		nodes:     map[nodeID]*node{},
		declared:  map[kind][]*node{},
		edges:     map[edge]bool{},
		plugins:   map[string]*plugin{},
		backends:  map[string]bool{},
		folders:   map[string]*hcl.EvalContext{},
		facts:     map[model.Address]Facts{},
	}
	for _, entry := range inputs.Environ {
		name, value, _ := strings.Cut(entry, "=")
		c.environ[name] = value
	}
	return c
}

// declareAll reads the files and the variables, and reports whether the files parse.
func (r *run) declareAll() bool {
	var files []*block
	for _, path := range r.source.Files {
		if doc, body := r.parseFile(path, configurationFile); body != nil {
			files = append(files, &block{shape: topShape, doc: doc, syntax: body})
		}
	}
	if r.failures > 0 {
		// What a broken file declares is not known, so any other error could be spurious.
		return false
	}
	var readers []func()
	for _, file := range files {
		readers = append(readers, r.declareFile(file)...)
	}
	for _, read := range readers {
		read()
	}
	r.resolveVariables()
	return true
}

func (r *run) load() {
	if !r.declareAll() {
		return
	}
	r.openRings()
	for _, k := range []kind{kindValidation, kindProject, kindLocal, kindPolicy, kindSandbox, kindOutput} {
		for _, n := range r.declared[k] {
			if err := r.ctx.Err(); err != nil {
				r.reportList(diag.From(fmt.Errorf("reading the configuration: %w", err)))
				return
			}
			r.visit(n)
		}
	}
	r.closeRings()
	if r.validating {
		r.checkUnusedBackends()
	}
}

// declareFile registers a file's declarations. It returns the work of reading
// them, which has to wait until every name is known.
func (r *run) declareFile(file *block) (readers []func()) {
	content, extras := r.content(file)
	for _, s := range extras {
		if s.name != schemaKey {
			r.reportUnexpected(file, s, "")
		}
	}
	for _, syntax := range content.Blocks {
		b := newBlock(file.doc, topShape.child(syntax.Type), syntax)
		if b.shape == localsShape {
			readers = append(readers, r.declareLocals(b)...)
			continue
		}
		n := &node{nodeID: nodeID{kind(syntax.Type), b.label}, at: b.header, block: b}
		owner := n
		if b.shape == variableShape {
			n.kind = kindVariable
			owner = &node{nodeID: nodeID{kindValidation, n.name}, at: n.at, block: b}
		}
		if r.declare(n) && owner != n {
			r.declared[kindValidation] = append(r.declared[kindValidation], owner)
		}
		readers = append(readers, func() {
			reader{run: r, owner: owner, doc: b.doc}.read(b)
			r.linkDependsOn(n)
		})
	}
	return readers
}

func (r *run) declareLocals(b *block) (readers []func()) {
	attributes, problems := b.syntax.JustAttributes()
	r.reportHCL(problems)
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		n := &node{nodeID: nodeID{kindLocal, name}, at: attributes[name].NameRange}
		r.declare(n)
		readers = append(readers, func() {
			n.expr = reader{run: r, owner: n, doc: b.doc}.compile(attributes[name], 0)
		})
	}
	return readers
}

func (r *run) declare(n *node) bool {
	if first := r.nodes[n.nodeID]; first != nil {
		what := fmt.Sprintf("%s %q", n.kind.noun(), n.name)
		if n.kind == kindProject {
			what = "project block"
		}
		r.reportDuplicate(n.at, what, first.at)
		return false
	}
	if n.kind != kindProject && !hclscan.ValidName(n.name) {
		r.errorf(n.at, "Invalid name", "A name starts with a letter or _, and goes on with letters, digits, _ and -.")
	}
	r.nodes[n.nodeID] = n
	r.declared[n.kind] = append(r.declared[n.kind], n)
	if n.kind == kindBackend {
		r.backends[n.name] = true
	}
	return true
}

func (r *run) evaluateNode(n *node) {
	s := r.scopeOf(n)
	switch n.kind {
	case kindProject:
		r.name, _ = decode(s, n.block.attributes["name"], field.word)
	case kindValidation:
		s.validateVariable()
	case kindLocal:
		r.evaluateLocal(n)
	case kindOutput:
		s.output()
	case kindBackend:
		n.backend = s.decodeBackend()
	case kindPolicy:
		n.policy, n.value = s.decodePolicy(), policyValue(n.name)
	case kindSandbox:
		s.loadGroup()
		return // Its value is made when something refers to it.
	case kindVariable: // Set by resolveVariables.
	}
	n.fresh = true
}

func (r *run) evaluateLocal(n *node) {
	result := r.scopeOf(n).evaluate(n.expr)
	n.value, n.unresolved = result.value, result.unresolved
	// A failure under these Facts is reported to each caller that meets it.
	n.fresh = r.loading || !result.unresolved
}

// ProjectName reads project.name, and needs only what that refers to: no
// plugin, and no other variable. It is "" if there is none.
func ProjectName(ctx context.Context, source Source, inputs Inputs) (string, diag.List) {
	r := &run{Config: newConfig(source, inputs), ctx: ctx, loading: true, validating: true}
	if r.declareAll() {
		for _, n := range r.declared[kindProject] {
			r.visit(n)
		}
	}
	if r.name != "" {
		return r.name, nil
	}
	return "", r.diagnostics()
}
