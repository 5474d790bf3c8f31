package project

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// ParseName reads a sandbox's name, such as web or shard.2.
func ParseName(name string) (model.Selector, error) {
	selector, err := model.ParseSelector(name)
	if err != nil {
		return selector, diag.Errorf(sdk.CodeInvalid, "Invalid sandbox name", "%v.", err)
	}
	return selector, nil
}

// Selection is the sandboxes that a user named. It remembers the addresses that
// it was asked about, to report a name that matched none. The zero value is empty.
type Selection struct {
	origin    string
	selectors []model.Selector
	matched   []bool
	seen      map[string]bool
}

// Select parses a command's own arguments.
func Select(names ...string) (*Selection, error) { return SelectBy("The command", names) }

// SelectBy parses names. Messages call their source origin, such as "--target".
func SelectBy(origin string, names []string) (*Selection, error) {
	s := &Selection{origin: origin, matched: make([]bool, len(names)), seen: map[string]bool{}}
	for _, name := range names {
		selector, err := ParseName(name)
		if err != nil {
			return nil, err
		}
		s.selectors = append(s.selectors, selector)
	}
	return s, nil
}

// Empty reports whether nothing was named.
func (s *Selection) Empty() bool { return len(s.selectors) == 0 }

// First is the first name of a selection that is not empty.
func (s *Selection) First() model.Selector { return s.selectors[0] }

// Matches reports whether any of the names means the address.
func (s *Selection) Matches(address model.Address) bool {
	if s.Empty() {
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

// Reachable returns the blocks that edges lead to from the named ones, in one step or more.
func (s *Selection) Reachable(edges map[string][]string) map[string]bool {
	var queue []string
	for block := range edges {
		if slices.ContainsFunc(s.selectors, func(selector model.Selector) bool { return selector.Reaches(block) }) {
			queue = append(queue, block)
		}
	}
	found := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, next := range edges[queue[0]] {
			if !found[next] {
				found[next] = true
				queue = append(queue, next)
			}
		}
	}
	return found
}

// Unmatched has an error for each name that has matched no address so far.
func (s *Selection) Unmatched() diag.List {
	var problems diag.List
	for i, selector := range s.selectors {
		if !s.matched[i] {
			problems = append(problems, diag.Errorf(sdk.CodeNotFound, "No such sandbox", "%s names %s, which matches nothing.%s",
				s.origin, selector, suggest(selector, slices.Sorted(maps.Keys(s.seen))))...)
		}
	}
	return problems
}

// Ambiguous is the error for a name that means several members where one is needed.
func Ambiguous(name string, members int, first model.Address) error {
	return diag.Errorf(sdk.CodeInvalid, "Which sandbox?", "%s has %d members. Name one, such as %s.", name, members, first.Dotted())
}

// suggest offers the nearest of the names that exist, or else a few of them.
func suggest(selector model.Selector, names []string) string {
	block, _ := selector.Block()
	if len(names) == 0 {
		return fmt.Sprintf(" There is no sandbox at all: `sandbox %q {}` declares one, and `sbx apply` creates it.", cmp.Or(block, "box"))
	}
	choices := slices.Clone(names)
	for _, name := range names {
		if other, _, isMember := strings.Cut(name, "["); isMember && !selector.HasKey() && !strings.Contains(name, "]/") {
			choices = append(choices, other)
		}
	}
	if hint := diag.DidYouMean(selector.Short(), choices); hint != "" {
		return hint
	}
	return " The names are: " + diag.SomeOf(names) + "."
}
