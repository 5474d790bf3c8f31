package plan

import (
	"maps"
	"slices"
)

// StepKind is what a step does.
type StepKind int

// The kinds of step.
const (
	// Barrier does nothing. It joins a whole block to the blocks that wait for
	// it, so that edges grow with the number of sandboxes, not with its square.
	Barrier StepKind = iota
	Destroy          // the sandbox that was there
	Apply            // create, update or start
)

// Step is a node of the graph that an apply walks.
type Step struct {
	Kind   StepKind
	Change int   // an index into the changes, unless it is a barrier
	After  []int // the steps that must succeed first
}

// Order returns the steps of changes as a graph with no cycle. A sandbox is
// applied after all that it depends on, as declared by block in dependsOn, and
// is destroyed before all that it was recorded as depending on.
func Order(changes []Change, dependsOn map[string][]string) []Step {
	g := graph{applied: map[string]int{}, released: map[string]int{}}
	for _, block := range slices.Sorted(maps.Keys(dependsOn)) {
		for _, dependency := range dependsOn[block] {
			// Order passes through blocks that have no change.
			g.edge(g.barrier(g.applied, dependency), g.barrier(g.applied, block))
		}
	}
	backwards := recordedCycles(changes)
	for i, change := range changes {
		block, destroy := change.Address.Block, -1
		if change.Deletes() && !change.CreatesFirst {
			destroy = g.add(Step{Kind: Destroy, Change: i})
			g.edge(g.barrier(g.released, block), destroy)
			for _, dependency := range change.Before.Spec.DependsOn {
				if !backwards[[2]string{block, dependency}] {
					g.edge(destroy, g.barrier(g.released, dependency))
				}
			}
		}
		if change.Action == Delete || change.Action == None {
			continue
		}
		apply := g.add(Step{Kind: Apply, Change: i})
		if destroy >= 0 {
			g.edge(destroy, apply)
		}
		for _, dependency := range dependsOn[block] {
			g.edge(g.barrier(g.applied, dependency), apply)
		}
		g.edge(apply, g.barrier(g.applied, block))
	}
	return g.steps
}

type graph struct {
	steps    []Step
	applied  map[string]int // by block: all its members are up to date
	released map[string]int // by block: all that depended on it is destroyed
}

func (g *graph) add(step Step) int {
	g.steps = append(g.steps, step)
	return len(g.steps) - 1
}

func (g *graph) edge(first, then int) {
	g.steps[then].After = append(g.steps[then].After, first)
}

func (g *graph) barrier(family map[string]int, block string) int {
	if _, ok := family[block]; !ok {
		family[block] = g.add(Step{Kind: Barrier})
	}
	return family[block]
}

// recordedCycles returns the recorded dependencies to ignore so that the rest
// have no cycle. Records can form one when a dependency was reversed and the
// change was only half applied, and those sandboxes must still be destroyable.
func recordedCycles(changes []Change) map[[2]string]bool {
	recorded := map[string][]string{}
	for _, change := range changes {
		if change.Deletes() {
			recorded[change.Address.Block] = append(recorded[change.Address.Block], change.Before.Spec.DependsOn...)
		}
	}
	backwards := map[[2]string]bool{}
	open := map[string]bool{} // true while being visited, false once finished
	var visit func(block string)
	visit = func(block string) {
		if _, seen := open[block]; seen {
			return
		}
		open[block] = true
		for _, dependency := range recorded[block] {
			if open[dependency] {
				backwards[[2]string{block, dependency}] = true
			}
			visit(dependency)
		}
		open[block] = false
	}
	for _, change := range changes {
		visit(change.Address.Block)
	}
	return backwards
}
