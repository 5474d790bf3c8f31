package config

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// kind is a type of declaration, spelt as the first word of a reference to it.
type kind string

const (
	kindProject    kind = "project"
	kindVariable   kind = "var"
	kindValidation kind = "validation" // apart from its variable, so it can refer to that
	kindLocal      kind = "local"
	kindOutput     kind = "output"
	kindBackend    kind = "backend"
	kindPolicy     kind = "policy"
	kindSandbox    kind = "sandbox"
	kindModule     kind = "module"

	kindArgument kind = "argument" // what a module block gives one variable of one instance
	kindOutputs  kind = "outputs"  // those of a module block that an expression reads
	kindContents kind = "contents" // all the sandboxes of a module block
	kindGate     kind = "gate"     // see call.gate
)

func (k kind) noun() string {
	if k == kindVariable {
		return "variable"
	}
	return string(k)
}

type nodeID struct {
	kind kind
	name string
}

type progress int

const (
	unvisited progress = iota
	visiting
	visited
)

// node is one declaration.
type node struct {
	nodeID
	in    *module
	label string // its name in that module
	at    hcl.Range
	block *block // nil for a local
	expr  *expr  // a local's or an argument's

	needs, users []*node
	lateNeeds    []*node  // see openRings
	dependsOn    []string // the nearest sandbox blocks among what it needs, at any depth
	progress     progress
	depth        int // its place in the stack while it is being visited

	// value is what references to it get. It is fresh unless Facts that it
	// was made from have changed.
	value cty.Value
	fresh bool

	// unresolved says that value may be unknown for a reason other than Facts: an
	// error that has been reported, or a variable left unset in Validate.
	unresolved bool

	// shared holds decoded attributes that are the same for every member.
	shared map[*expr]decoded

	variable   *variable
	validation *node // a variable's
	policy     model.Policy
	backend    *backend
	group      *group
	call       *call
	receiver   *module  // of an argument
	outputs    []string // see kindOutputs
}

// word is how a reference to it starts.
func (n *node) word() kind {
	if n.call != nil {
		return kindModule
	}
	return n.kind
}

func (n *node) String() string {
	if n.kind == kindArgument {
		return n.receiver.path.String() + ".var." + n.label
	}
	return strings.TrimPrefix(n.in.path.String()+"."+string(n.word())+"."+n.label, ".")
}

// isComputed reports whether its value is made again when Facts change.
func (n *node) isComputed() bool {
	return n.kind == kindLocal || n.kind == kindArgument || n.kind == kindOutputs || (n.kind == kindVariable || n.kind == kindOutput) && !n.in.isRoot()
}

type edge struct{ from, to *node }

func (c *Config) link(from, to *node) {
	put(&c.firm, edge{from, to}, true)
	c.linkLoosely(from, to)
}

// linkLoosely is for the target of a link block, which may close a ring.
func (c *Config) linkLoosely(from, to *node) {
	if e := (edge{from, to}); !c.edges[e] {
		c.edges[e] = true
		from.needs = append(from.needs, to)
		to.users = append(to.users, from)
	}
}

func (c *Config) namesOf(k kind) []string {
	var names []string
	for _, n := range c.declared[k] {
		names = append(names, n.name)
	}
	return names
}

// visit evaluates n for the first time, after all that it needs. Some edges
// appear only then: to a sandbox's backend, and from the config block in use.
func (r *run) visit(n *node) {
	switch n.progress {
	case visited:
		return
	case visiting:
		r.reportCycle(r.stack[n.depth:])
		return
	case unvisited:
	}
	n.progress, n.depth = visiting, len(r.stack)
	r.stack = append(r.stack, n)
	for i := 0; i < len(n.needs); i++ { // expanding a module adds to them
		r.visit(n.needs[i])
	}
	r.evaluateNode(n)
	n.collectDependencies()
	r.stack = r.stack[:n.depth]
	n.progress = visited
}

func (n *node) collectDependencies() {
	n.dependsOn = nil
	for _, need := range n.needs {
		if need.kind == kindSandbox {
			n.dependsOn = append(n.dependsOn, need.name)
		} else {
			n.dependsOn = append(n.dependsOn, need.dependsOn...)
		}
	}
	slices.Sort(n.dependsOn)
	n.dependsOn = slices.Clip(slices.Compact(n.dependsOn))
}

func (r *run) reportCycle(cycle []*node) {
	const maxShown = 10
	var names []string
	for _, n := range cycle {
		names = append(names, n.String())
	}
	if names = slices.Compact(names); len(names) > maxShown {
		names = append(names[:maxShown], "…")
	}
	defer r.enter(cycle[0].in)()
	first, hint := cycle[0], "Remove one of these references."
	if len(cycle) == 1 && first.kind == kindSandbox {
		hint = "In its own env, a sandbox is called self."
	}
	r.errorf(first.at, "Dependency cycle", "%s -> %s. %s", strings.Join(names, " -> "), first, hint)
}

// valueOf returns what a reference to n gets under the current Facts.
func (r *run) valueOf(n *node) (value cty.Value, unresolved bool) {
	r.visit(n)
	if n.progress != visited {
		return cty.DynamicVal, true
	}
	r.refresh(n)
	return n.value, n.unresolved
}

func (r *run) refresh(n *node) {
	if n.fresh || n.progress != visited {
		return
	}
	if n.kind == kindSandbox {
		n.value, n.fresh = r.groupValue(n.group), true
		return
	}
	n.fresh = true
	// Going through the needs first keeps the stack of a long chain shallow.
	for _, need := range n.needs {
		r.refresh(need)
	}
	r.compute(n)
}

// invalidate marks all that was computed from n's value as stale. What depends on
// a stale value is already stale, so it stops there.
func (n *node) invalidate() {
	if !n.fresh {
		return
	}
	n.fresh = false
	for _, user := range n.users {
		user.shared = nil
		if user.isComputed() {
			user.invalidate()
		}
	}
}

// sandboxOrder sorts the sandbox blocks by dependency, and ties by name.
func (c *Config) sandboxOrder() []string {
	waiting := map[string]int{}
	dependents := map[string][]string{}
	var ready []string // sorted
	for _, n := range c.declared[kindSandbox] {
		waiting[n.name] = len(n.dependsOn)
		for _, name := range n.dependsOn {
			dependents[name] = append(dependents[name], n.name)
		}
		if len(n.dependsOn) == 0 {
			ready = append(ready, n.name)
		}
	}
	slices.Sort(ready)
	var order []string
	for len(ready) > 0 {
		name := ready[0]
		ready, order = ready[1:], append(order, name)
		for _, dependent := range dependents[name] {
			if waiting[dependent]--; waiting[dependent] == 0 {
				at, _ := slices.BinarySearch(ready, dependent)
				ready = slices.Insert(ready, at, dependent)
			}
		}
	}
	return order
}
