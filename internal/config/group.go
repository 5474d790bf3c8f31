package config

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/model"
)

const maxSandboxes = 100_000

// group is the members of a sandbox block, as evaluated with no Facts.
type group struct {
	keys     model.KeyKind
	members  []Sandbox         // in address order
	listed   bool              // false if count or for_each is unresolved
	configs  map[string]*block // the config blocks that were read, by plugin
	services map[*block]*block // and those of services, by the block as written

	// unresolved holds the types of block, such as "port", that are not all known.
	// See node.unresolved.
	unresolved map[string]bool
}

// markUnresolved makes unknown all that a sandbox's blocks of one type expose, so that
// references to them give no false errors.
func (s scope) markUnresolved(blockType string) {
	if s.loading {
		put(&s.node.group.unresolved, blockType, true)
		s.node.unresolved = true
	}
}

func (s scope) loadGroup() {
	n := s.node
	g := &group{configs: map[string]*block{}, services: map[*block]*block{}}
	n.group = g
	addresses := s.addresses()
	g.members = make([]Sandbox, len(addresses))
	for i, address := range addresses {
		g.members[i] = s.member(address)
		n.unresolved = n.unresolved || g.members[i].Spec.Backend.Name == ""
	}
	placeholder := s.withAnyMember()
	if !g.listed {
		n.unresolved = true
		placeholder.decodeSandbox(model.Address{Block: n.name})
	}
	placeholder.checkUnusedConfigs()
	s.reportUnexpectedInSandbox()
}

// withAnyMember makes the scope stand for members that cannot be listed.
func (s scope) withAnyMember() scope {
	s = s.with("count", countValue(cty.UnknownVal(cty.Number))).with("each", keyAndValue(cty.UnknownVal(cty.String), cty.DynamicVal))
	s.placeholder = true
	return s
}

func (g *group) find(address model.Address) (index int, found bool) {
	return slices.BinarySearchFunc(g.members, address, func(member Sandbox, address model.Address) int {
		return member.Address.Compare(address)
	})
}

// addresses lists the members of a sandbox block, or the instances of a module block.
func (s scope) addresses() []model.Address {
	n, g := s.node, s.node.group
	count, forEach := n.block.attributes["count"], n.block.attributes["for_each"]
	size, at := int64(1), n.at
	var keys []string
	switch {
	case count != nil && forEach != nil:
		s.errorf(forEach.Range(), "Both count and for_each", "A %s block takes only one of them.", n.kind)
	case count != nil:
		g.keys, at = model.IndexKey, count.Range()
		size, g.listed = decode(s, requiring(count), field.count)
	case forEach != nil:
		var each map[string]cty.Value
		each, g.listed = decode(s, requiring(forEach), field.each)
		keys = slices.Sorted(maps.Keys(each))
		g.keys, size, at = model.StringKey, int64(len(keys)), forEach.Range()
	default:
		g.listed = true
	}
	if n.kind == kindModule {
		size = min(size, maxModules+1) // which instantiate refuses
	}
	if !g.listed || n.kind == kindSandbox && !s.countSandboxes(size, at) {
		g.listed = false
		return nil
	}
	addresses := make([]model.Address, size)
	for i := range addresses {
		addresses[i] = model.Address{Block: n.name, Kind: g.keys}
		switch g.keys {
		case model.IndexKey:
			addresses[i].Index = i
		case model.StringKey:
			addresses[i].Key = keys[i]
		case model.NoKey:
		}
	}
	return addresses
}

// requiring makes null an error for an attribute that could have been left out.
func requiring(e *expr) *expr {
	e.traits |= required
	return e
}

// countSandboxes reports only the block that first exceeds the limit.
func (r *run) countSandboxes(size int64, at hcl.Range) bool {
	if size <= int64(maxSandboxes-r.sandboxes) {
		r.sandboxes += int(size)
		return true
	}
	if r.sandboxes <= maxSandboxes {
		r.errorf(at, "Too many sandboxes", "A configuration may declare 100,000 sandboxes in all. Declare fewer, or split it.")
	}
	r.sandboxes = maxSandboxes + 1
	return false
}

func (f field) count(value cty.Value) int64 {
	count := f.integer(value)
	if count < 0 {
		f.failf("It cannot be negative.")
	}
	return count
}

// each reads a sandbox's for_each into each.value by key.
func (f field) each(value cty.Value) map[string]cty.Value {
	if !f.listable(value) {
		return nil
	}
	ty, each := value.Type(), map[string]cty.Value{}
	switch {
	case ctyval.IsMapping(ty):
		for key, element := range value.AsValueMap() {
			each[f.withoutNUL(key)] = element
		}
	case ty.IsSetType() && (ty.ElementType() == cty.String || value.LengthInt() == 0):
		for _, element := range value.AsValueSlice() {
			each[f.text(element)] = element
		}
	case ty.IsSetType():
		f.failf("A set must hold strings. Convert its elements with tostring().")
	case ctyval.IsSequence(ty):
		f.failf("It must be a map or a set of strings, not a list. Wrap the list in toset().")
	default:
		f.failf("It must be a map or a set of strings, not %s.", ctyval.Describe(value))
	}
	return each
}

// current returns a member under the current Facts.
func (r *run) current(n *node, loaded *Sandbox) Sandbox {
	defer r.enter(n.in)()
	sandbox := *loaded
	if sandbox.Pending {
		sandbox = r.scopeOf(n).member(loaded.Address)
	} else {
		sandbox.UsesSelf = false
	}
	sandbox.Spec.DependsOn = n.dependsOn
	return sandbox
}

func (s scope) member(address model.Address) Sandbox {
	s.budget.AddSandbox()
	return s.withMember(address).decodeSandbox(address)
}

// withMember binds count or each.
func (s scope) withMember(address model.Address) scope {
	switch address.Kind {
	case model.IndexKey:
		s = s.with("count", countValue(cty.NumberIntVal(int64(address.Index))))
	case model.StringKey:
		// The keys are fixed, but each.value may hold Facts.
		each, _ := decode(s, s.node.block.attributes["for_each"], field.each)
		value, found := each[address.Key]
		if !found {
			value = cty.DynamicVal
		}
		s.placeholder = !value.IsWhollyKnown() && s.node.block.attributes["for_each"].refersToUnresolved()
		s = s.with("each", keyAndValue(cty.StringVal(address.Key), value))
	case model.NoKey:
	}
	return s
}

func (e *expr) refersToUnresolved() bool {
	return slices.ContainsFunc(e.nodes, func(n *node) bool { return n.unresolved || n.progress != visited })
}

func countValue(index cty.Value) cty.Value {
	return cty.ObjectVal(map[string]cty.Value{"index": index})
}

// groupValue is what sandbox.NAME gives.
func (c *Config) groupValue(g *group) cty.Value {
	if !g.listed {
		return cty.DynamicVal
	}
	values := make([]cty.Value, len(g.members))
	for i := range g.members {
		values[i] = c.memberValue(g, &g.members[i], cty.NewValueMarks(hostMark))
	}
	return collect(g.keys, values, func(i int) string { return g.members[i].Address.Key })
}

// collect makes the list of a block with count, the map of one with for_each, or else the one value.
func collect(keys model.KeyKind, values []cty.Value, keyOf func(int) string) cty.Value {
	switch keys {
	case model.IndexKey:
		return cty.TupleVal(values)
	case model.StringKey:
		byKey := make(map[string]cty.Value, len(values))
		for i, value := range values {
			byKey[keyOf(i)] = value
		}
		return cty.ObjectVal(byKey)
	default:
		return values[0]
	}
}

// memberValue is what one sandbox exposes.
func (c *Config) memberValue(g *group, member *Sandbox, hostMarks ...cty.ValueMarks) cty.Value {
	facts := c.facts[member.Address]
	ports, services := cty.DynamicVal, cty.DynamicVal
	if !g.unresolved["port"] {
		ports = portsValue(member, facts, hostMarks...)
	}
	if !g.unresolved["service"] {
		services = servicesValue(member, facts.Seeds)
	}
	return cty.ObjectVal(map[string]cty.Value{
		"id":             orUnknown(facts.ID),
		"backend":        orUnknown(member.Spec.Backend.Name),
		"workspace_path": orUnknown(facts.WorkspacePath),
		"ports":          ports,
		"services":       services,
	})
}

func orUnknown(text string) cty.Value {
	if text == "" {
		return cty.UnknownVal(cty.String)
	}
	return cty.StringVal(text)
}
