package config

import "slices"

// Sandboxes may link to each other. A link needs only its target's id and port, so the one that
// closes a ring is no dependency: it is read once every block has been.

// openRings turns those links into late needs. Of a ring, the block that is declared first
// keeps its own, and so is created last.
func (c *Config) openRings(sandboxes []*node) {
	for _, n := range slices.Backward(sandboxes) {
		if n.progress != unvisited {
			continue
		}
		for _, need := range slices.Clone(n.needs) {
			if !c.firm[edge{n, need}] && need.reaches(n, map[*node]bool{}) {
				n.needs = slices.DeleteFunc(n.needs, func(other *node) bool { return other == need })
				n.lateNeeds = append(n.lateNeeds, need)
			}
		}
	}
	c.ringsOpen = true
}

func (n *node) reaches(goal *node, seen map[*node]bool) bool {
	if n == goal || seen[n] {
		return n == goal
	}
	seen[n] = true
	return slices.ContainsFunc(n.needs, func(need *node) bool { return need.reaches(goal, seen) })
}

// closeRings reads the links that were put off, for their errors.
func (r *run) closeRings() {
	r.ringsOpen = false
	for _, n := range r.declared[kindSandbox] {
		if len(n.lateNeeds) == 0 || n.group == nil {
			continue
		}
		n.shared = nil
		for i := range n.group.members {
			r.current(n, &n.group.members[i])
		}
	}
}

// LinksBack maps a sandbox block to those that it links to, but is not created after.
func (c *Config) LinksBack() map[string][]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	edges := map[string][]string{}
	for _, n := range c.declared[kindSandbox] {
		if late := (&node{needs: n.lateNeeds}); len(late.needs) > 0 {
			late.collectDependencies()
			edges[n.name] = late.dependsOn
		}
	}
	return edges
}

// Needs maps each sandbox block to all that it needs to work: [Config.DependsOn] and [Config.LinksBack].
func (c *Config) Needs() map[string][]string {
	edges := c.DependsOn()
	for block, targets := range c.LinksBack() {
		edges[block] = slices.Concat(edges[block], targets)
	}
	return edges
}
