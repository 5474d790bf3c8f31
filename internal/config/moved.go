package config

import (
	"math/big"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// movedBlock is a moved block in one instance of its module.
type movedBlock struct {
	model.Move
	in *module
	at hcl.Range
}

// Destination is the address that the moved blocks give a sandbox that was recorded under another.
func (c *Config) Destination(recorded model.Address) model.Address {
	return c.moves.Destination(recorded)
}

// HasMoves reports whether there is any moved block.
func (c *Config) HasMoves() bool { return !c.moves.Empty() }

func (r *run) readMoved(m *module, b *block) {
	reader{run: r, owner: &node{in: m}, doc: b.doc}.read(b)
	from, hasFrom := r.movedEnd(m, b.attributes["from"])
	to, hasTo := r.movedEnd(m, b.attributes["to"])
	switch {
	case !hasFrom || !hasTo:
	case (from.Sandbox.Name == "") != (to.Sandbox.Name == ""):
		r.errorf(b.header, "Invalid moved block", "from and to must both be sandboxes, or both be modules.")
	case from.String() == to.String():
		r.errorf(b.header, "Invalid moved block", "from and to are the same.")
	default:
		r.movedBlocks = append(r.movedBlocks, movedBlock{model.Move{From: from, To: to}, m, b.header})
	}
}

// movedEnd reads an address, which starts at the module that has the block and so cannot leave it.
func (r *run) movedEnd(m *module, e *expr) (path model.Path, ok bool) {
	if e == nil {
		return path, false
	}
	path.Modules = slices.Clone(m.path.Modules)
	steps, problems := hcl.AbsTraversalForExpr(e.Expression)
	for ok = !problems.HasErrors(); ok && len(steps) > 0; {
		word := stepName(steps, 0)
		if root, isRoot := steps[0].(hcl.TraverseRoot); isRoot {
			word = root.Name
		}
		var segment model.Segment
		segment, steps, ok = cutSegment(steps[1:])
		if word == string(kindModule) {
			path.Modules = append(path.Modules, segment)
		} else {
			path.Sandbox, ok = segment, ok && word == string(kindSandbox) && len(steps) == 0
		}
	}
	if !ok {
		r.errorf(e.Range(), "Invalid "+e.name, `Write an address without quotes, as in sandbox.box, sandbox.test["unit"], module.team.sandbox.box or module.team.`)
	}
	return path, ok
}

// cutSegment reads .NAME, and the key after it if there is one.
func cutSegment(steps hcl.Traversal) (segment model.Segment, rest hcl.Traversal, ok bool) {
	if len(steps) == 0 {
		return segment, nil, false
	}
	name, ok := steps[0].(hcl.TraverseAttr)
	if segment.Name, rest = name.Name, steps[1:]; len(rest) == 0 {
		return segment, rest, ok
	}
	index, keyed := rest[0].(hcl.TraverseIndex)
	switch {
	case !keyed:
		return segment, rest, ok
	case index.Key.Type() == cty.String:
		segment.Kind, segment.Key = model.StringKey, index.Key.AsString()
	case index.Key.Type() == cty.Number:
		number, accuracy := index.Key.AsBigFloat().Int64()
		segment.Kind, segment.Index, ok = model.IndexKey, int(number), ok && accuracy == big.Exact
	default:
		ok = false
	}
	return segment, rest[1:], ok
}

// checkMoves refuses the moves that could not be made just once, whatever is recorded.
func (r *run) checkMoves() {
	type origin struct {
		from  string
		whole bool
	}
	first := map[origin]movedBlock{}
	for _, b := range r.movedBlocks {
		leave := r.enter(b.in)
		other, taken := first[origin{b.From.String(), b.Whole()}]
		switch {
		case taken && other.To.String() != b.To.String():
			r.errorf(b.at, "Moved twice", "%s already moves %s, to %s. Keep one of the blocks.", position(other.at), b.From, other.To)
		case r.stillDeclared(b.Move):
			r.errorf(b.at, b.From.String()+" is still declared", "What is moved must be gone from its old address. Rename or remove its block, or remove this one.")
		case !taken:
			first[origin{b.From.String(), b.Whole()}] = b
			r.moves.Add(b.Move)
		}
		leave()
	}
	for _, b := range r.movedBlocks {
		leave := r.enter(b.in)
		if _, ends := r.moves.Follow(b.From); !ends {
			r.errorf(b.at, "Moves form a cycle", "The moved blocks lead from %s back to an address that they have left. Remove the oldest.", b.From)
		}
		leave()
	}
}

// stillDeclared reports whether a move covers a sandbox, or an instance of a module, that the configuration has.
func (c *Config) stillDeclared(move model.Move) bool {
	covers := func(path model.Path) bool {
		_, covered := move.Apply(path)
		return covered
	}
	if from := move.From; from.Sandbox.Name == "" {
		last := len(from.Modules) - 1
		n := c.nodes[nodeID{kindModule, model.Path{Modules: from.Modules[:last]}.Address().Block + from.Modules[last].Name}]
		return n != nil && slices.ContainsFunc(n.call.instances, func(m *module) bool { return covers(m.path) })
	}
	n := c.nodes[nodeID{kindSandbox, move.From.Address().Block}]
	if n == nil || n.group == nil {
		return false
	}
	_, found := n.group.find(move.From.Address())
	return found || move.Whole() && len(n.group.members) > 0
}
