package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// selection is the sandboxes that a user named. It remembers what it was asked
// about, to report a name that matched nothing.
type selection struct {
	origin    string
	selectors []model.Selector
	matched   []bool
	seen      map[string]bool
}

func parseSelection(origin string, names []string) (*selection, error) {
	s := &selection{origin: origin, matched: make([]bool, len(names)), seen: map[string]bool{}}
	for _, name := range names {
		selector, err := model.ParseSelector(name)
		if err != nil {
			return nil, diag.Errorf(sdk.CodeInvalid, "Invalid sandbox name", "%v.", err)
		}
		s.selectors = append(s.selectors, selector)
	}
	return s, nil
}

// parseNames takes a command's own arguments.
func parseNames(names ...string) (*selection, error) { return parseSelection("The command", names) }

func (s *selection) matches(address model.Address) bool {
	if len(s.selectors) == 0 {
		return false
	}
	s.seen[address.Short()] = true
	found := false
	for i, selector := range s.selectors {
		if selector.Matches(address) {
			s.matched[i], found = true, true
		}
	}
	return found
}

func (s *selection) blocks() []string {
	blocks := make([]string, len(s.selectors))
	for i, selector := range s.selectors {
		blocks[i] = selector.Block()
	}
	return blocks
}

func (s *selection) unmatched() diag.List {
	var problems diag.List
	for i, selector := range s.selectors {
		if !s.matched[i] {
			problems = append(problems, diag.Errorf(sdk.CodeNotFound, "No such sandbox", "%s names %s, which matches nothing.%s",
				s.origin, selector, suggest(selector, slices.Sorted(maps.Keys(s.seen))))...)
		}
	}
	return problems
}

// suggest offers the nearest of the names that exist, or else a few of them.
func suggest(selector model.Selector, names []string) string {
	if len(names) == 0 {
		return fmt.Sprintf(" There is no sandbox at all: `sandbox %q {}` declares one, and `sbx apply` creates it.", selector.Block())
	}
	choices := slices.Clone(names)
	for _, name := range names {
		if block, _, isMember := strings.Cut(name, "["); isMember && !selector.HasKey() {
			choices = append(choices, block)
		}
	}
	if hint := diag.DidYouMean(selector.Short(), choices); hint != "" {
		return hint
	}
	return " The names are: " + someOf(names) + "."
}

// reachable returns the blocks that edges lead to from roots, in any number of steps.
func reachable(roots []string, edges map[string][]string) map[string]bool {
	found := map[string]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		for _, next := range edges[queue[0]] {
			if !found[next] {
				found[next] = true
				queue = append(queue, next)
			}
		}
	}
	return found
}
