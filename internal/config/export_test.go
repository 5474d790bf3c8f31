package config

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
)

// LowerBudget lets a test run out of steps sooner.
func LowerBudget(t *testing.T) {
	usual := budget.MaxSteps
	budget.MaxSteps /= 40
	t.Cleanup(func() { budget.MaxSteps = usual })
}

// Attribute is one of the language's.
type Attribute struct {
	Name  string // BLOCK.NAME
	Typed bool
	File  string // JSON that sets it on line 2, with %s for the value
}

// Attributes lists the attributes of every block.
func Attributes() []Attribute { return attributesIn(topShape, "{", "}") }

func attributesIn(s *shape, before, after string) (all []Attribute) {
	others := func(but string) (text string) {
		for _, a := range s.attributes {
			if a.traits&required != 0 && a.name != but {
				text += fmt.Sprintf(`%q: "${false}", `, a.name)
			}
		}
		return text
	}
	for _, a := range s.attributes {
		_, typed := attributeType(s, a.name)
		all = append(all, Attribute{s.name + "." + a.name, typed, fmt.Sprintf("%s%s\n%q: %%s\n%s", before, others(a.name), a.name, after)})
	}
	for _, child := range s.blocks {
		opener, closer := fmt.Sprintf("%q: {", child.name), "}"
		if child.label != "" {
			label := cmp.Or(map[string]string{"backend": "localproc", "hook": "on_ready"}[child.name], "a")
			opener, closer = fmt.Sprintf("%s%q: {", opener, label), "}}"
		}
		all = append(all, attributesIn(child, before+others("")+opener, closer+after)...)
	}
	return all
}
