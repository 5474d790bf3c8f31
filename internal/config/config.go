package config

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Config is a configuration that has loaded without errors. Its methods are
// safe for concurrent use.
//
// Which sandboxes exist, and their backends and policies, cannot depend on
// Facts, so Load resolves them. Only values that were unknown then are ever
// evaluated again.
type Config struct {
	mu sync.Mutex

	source  Source
	inputs  Inputs
	environ map[string]string

	documents map[string]*document
	read      map[string][]byte // the configuration, variable files, and what file() has read
	schemas   map[*shape]*hcl.BodySchema
	nodes     map[nodeID]*node
	declared  map[kind][]*node
	edges     map[edge]bool
	firm      map[edge]bool // those that are not only a link's
	ringsOpen bool          // see openRings
	order     []string      // of the sandbox blocks

	root         *module
	definitions  map[definitionKey]*definition // nil for one with errors
	repositories map[GitSource]*repository     // likewise
	moduleFiles  []string
	modules      int             // instances
	moduleText   int             // the size of their files
	hostPaths    map[string]bool // see isHostPath
	movedBlocks  []movedBlock
	moves        model.Moves

	name      string
	sandboxes int
	installed []string
	plugins   map[string]*plugin
	backends  map[string]bool // declared or used
	folders   map[folder]*hcl.EvalContext
	facts     map[model.Address]Facts
	secrets   secretSet
	running   *run // the one that is evaluating, for the functions

	// secretExprs are the expressions that make secrets, with their declarations.
	secretExprs map[*expr]*node
}

// Name is the project's name, or "" if it has none.
func (c *Config) Name() string { return c.name }

// Blocks names the sandbox blocks in dependency order, and ties by name.
func (c *Config) Blocks() []string { return slices.Clone(c.order) }

// DependsOn maps each sandbox block to the blocks that it refers to, as model.Spec.DependsOn.
func (c *Config) DependsOn() map[string][]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	edges := map[string][]string{}
	for _, n := range c.declared[kindSandbox] {
		edges[n.name] = n.dependsOn
	}
	return edges
}

// Expand returns a block's members in address order, under the current Facts.
func (c *Config) Expand(ctx context.Context, block string) ([]Sandbox, diag.List) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[nodeID{kindSandbox, block}]
	if n == nil {
		return nil, c.notDeclared(model.Address{Block: block})
	}
	r := &run{Config: c, ctx: ctx}
	sandboxes := make([]Sandbox, len(n.group.members))
	for i := range sandboxes {
		sandboxes[i] = r.current(n, &n.group.members[i])
	}
	if r.failures > 0 {
		sandboxes = nil
	}
	return sandboxes, r.diagnostics()
}

// Evaluate returns one member under the current Facts.
func (c *Config) Evaluate(ctx context.Context, address model.Address) (Sandbox, diag.List) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[nodeID{kindSandbox, address.Block}]
	if n == nil {
		return Sandbox{}, c.notDeclared(address)
	}
	index, found := n.group.find(address)
	if !found {
		return Sandbox{}, c.notDeclared(address)
	}
	r := &run{Config: c, ctx: ctx}
	sandbox := r.current(n, &n.group.members[index])
	return sandbox, r.diagnostics()
}

func (c *Config) notDeclared(address model.Address) diag.List {
	hint := ""
	if c.nodes[nodeID{kindSandbox, address.Block}] == nil {
		hint = diag.DidYouMean(address.Block, c.namesOf(kindSandbox))
	}
	return diag.Errorf(sdk.CodeNotFound, "Unknown sandbox", "The configuration does not declare %s.%s", address, hint)
}

// SetFacts says what references to a sandbox get from now on. An empty field
// is unknown.
func (c *Config) SetFacts(address model.Address, facts Facts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.nodes[nodeID{kindSandbox, address.Block}]; n != nil && !reflect.DeepEqual(c.facts[address], facts) {
		c.facts[address] = facts
		n.invalidate()
	}
}

// Backend returns the backend that a block or a plugin's name stands for, and
// the values of its sensitive settings.
func (c *Config) Backend(ctx context.Context, name string) (model.Backend, sdk.Settings, diag.List) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &run{Config: c, ctx: ctx}
	if at := (model.Address{Block: name}).Path(); len(at.Modules) > 0 && c.nodes[nodeID{kindBackend, name}] == nil {
		return model.Backend{}, nil, diag.Errorf(sdk.CodeInvalid, "The backend is no longer declared",
			"It was in %s. Put that back until its sandboxes are destroyed, or add a moved block if it was renamed.", model.Path{Modules: at.Modules})
	}
	n := r.backendNode(c.root, name, hcl.Range{})
	if r.visit(n); r.failures > 0 {
		n.progress = unvisited // so that the next call reports it too
		return model.Backend{}, nil, r.diagnostics()
	}
	return n.backend.Backend, n.backend.secrets, r.diagnostics()
}

// Backends names the backends that are declared or used, sorted.
func (c *Config) Backends() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.backends))
}

// Outputs evaluates the outputs under the current Facts. Sensitive ones have
// their values too.
func (c *Config) Outputs() (map[string]model.Output, diag.List) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &run{Config: c, ctx: context.Background()} // Outputs start no plugin.
	outputs := map[string]model.Output{}
	for _, n := range c.declared[kindOutput] {
		if output, ok := r.scopeOf(n).output(); ok {
			outputs[n.name] = output
		}
	}
	return outputs, r.diagnostics()
}

// Locate finds an attribute or a nested block of a sandbox block, or else its
// header. It returns nil if there is no such sandbox block.
func (c *Config) Locate(block, attribute string) *diag.Location {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[nodeID{kindSandbox, block}]
	if n == nil {
		return nil
	}
	if e := n.block.attributes[attribute]; e != nil {
		return c.locateIn(n.in, e.Range())
	}
	for _, child := range n.block.blocks {
		if child.shape.name == attribute && (attribute != "config" || n.group.configs[child.label] != nil) {
			return c.locateIn(n.in, child.header)
		}
	}
	return c.locateIn(n.in, n.at)
}
