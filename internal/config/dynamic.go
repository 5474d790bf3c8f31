package config

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// instance is a nested block, written out or made by a dynamic block.
type instance struct {
	scope
	*block
	label string

	// mayNotExist says that its dynamic block's for_each or labels are unresolved.
	// Errors inside it are reported, but conflicts with other blocks are not.
	mayNotExist bool
}

// instances yields parent's blocks of one type, in order.
func (s scope) instances(parent *block, name string) iter.Seq[instance] {
	return func(yield func(instance) bool) {
		for _, b := range parent.blocks {
			if b.shape.name != name {
				continue
			}
			if b.generator == nil {
				if !yield(instance{scope: s, block: b, label: b.label}) {
					return
				}
				continue
			}
			for _, made := range s.generate(b) {
				if !yield(made) {
					return
				}
			}
		}
	}
}

func (s scope) generate(b *block) []instance {
	g := b.generator
	items, listed := decode(s, g.forEach, field.items)
	if !listed {
		s.placeholder, items = true, []cty.Value{keyAndValue(cty.DynamicVal, cty.DynamicVal)}
	}
	made, unresolved := make([]instance, len(items)), s.isUnresolved(g.forEach)
	for i, item := range items {
		inner, label, labelled := s.with(g.iterator, item), "", true
		inner.placeholder = inner.placeholder || unresolved && !item.IsWhollyKnown()
		if g.labels != nil {
			label, labelled = decode(inner, g.labels, field.label)
		}
		made[i] = instance{scope: inner, block: b, label: label, mayNotExist: !listed || !labelled}
	}
	return made
}

func keyAndValue(key, value cty.Value) cty.Value {
	return cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})
}

// items reads the for_each of a dynamic block.
func (f field) items(value cty.Value) []cty.Value {
	if !f.listable(value) {
		return nil
	}
	if !value.CanIterateElements() {
		f.failf("It must be a list, set or map, not %s.", ctyval.Describe(value))
		return nil
	}
	var items []cty.Value
	for key, element := range value.Elements() {
		items = append(items, keyAndValue(key, element))
	}
	return items
}

// listable reports whether a for_each's keys are known and can be stored.
func (f field) listable(value cty.Value) bool {
	switch {
	case value.IsMarked():
		f.refuseSensitive()
	case !value.IsKnown() || value.Type().IsSetType() && !value.IsWhollyKnown():
		f.refuseUnknown()
	default:
		return true
	}
	return false
}

func (f field) label(value cty.Value) string {
	labels := f.list(value)
	if len(labels) != 1 {
		f.failf("It must be a list of one string.")
		return ""
	}
	return labels[0]
}

// generator is a dynamic block, without its content.
type generator struct {
	iterator        string
	forEach, labels *expr
}

func (r reader) readDynamic(parent *shape, syntax *hcl.Block) *block {
	outerShape := *dynamicShape
	outerShape.blocks = []*shape{{name: "content"}}
	outer := newBlock(r.doc, &outerShape, syntax)
	made := parent.child(outer.label)
	if made == nil || !made.dynamic {
		var choices []string
		for _, child := range parent.blocks {
			if child.dynamic {
				choices = append(choices, child.name)
			}
		}
		r.errorf(outer.header, "Invalid dynamic block", "Here, dynamic can make %s blocks.%s", oneOf(choices), diag.DidYouMean(outer.label, choices))
		return nil
	}
	content, extras := r.content(outer)
	for _, s := range extras {
		r.reportUnexpected(outer, s, "")
	}
	g := &generator{iterator: made.name}
	if iterator := content.Attributes["iterator"]; iterator != nil {
		if g.iterator = hcl.ExprAsKeyword(iterator.Expr); g.iterator == "" {
			r.errorf(iterator.Expr.Range(), "Invalid iterator", "Write a bare name, as in iterator = item.")
			return nil
		}
	}
	inner := r
	inner.bound = append(slices.Clip(r.bound), g.iterator)
	if labels := content.Attributes["labels"]; labels != nil {
		g.labels = inner.compile(labels, required)
		delete(content.Attributes, "labels")
	}
	r.readAttributes(outer, content.Attributes, false)
	g.forEach = outer.attributes["for_each"]
	switch {
	case len(content.Blocks) != 1:
		r.errorf(outer.header, "Invalid dynamic block", "A dynamic block holds exactly one content block.")
	case made.label != "" && g.labels == nil:
		r.errorf(outer.header, "Invalid dynamic block", "Give each block its %s, as in labels = [%s.key].", made.label, g.iterator)
	case made.label == "" && g.labels != nil:
		r.errorf(g.labels.Range(), "Invalid dynamic block", "A %s block takes no label. Remove labels.", made.name)
	case g.forEach != nil:
		b := newBlock(r.doc, made, content.Blocks[0])
		b.header, b.generator = outer.header, g
		inner.read(b)
		return b
	}
	return nil
}

// labelSet finds duplicate labels among the blocks of one type.
type labelSet map[string]hcl.Range

// add reports whether b is sure to exist, and its label is valid and the first
// with its key. If it is not valid, rule says what would be.
func (l labelSet) add(b instance, key string, valid bool, rule string) bool {
	switch first, taken := l[key]; {
	case b.mayNotExist && (valid || b.label == ""):
	case !valid:
		b.errorf(b.header, fmt.Sprintf("Invalid %s %s", b.shape.name, b.shape.label), "%s", rule)
	case taken:
		b.reportDuplicate(b.header, fmt.Sprintf("%s %q", b.shape.name, b.label), first)
	default:
		l[key] = b.header
		return true
	}
	return false
}

// addNamed is add for a label that must give a valid and distinct environment variable.
func (l labelSet) addNamed(b instance) bool {
	const rule = "A name starts with a letter, and has up to 63 letters, digits, _ and -."
	plain := strings.ReplaceAll(b.label, "-", "_")
	return l.add(b, model.VariableName(b.label), hclscan.ValidVariableName(plain) && plain[0] != '_' && len(plain) <= 63, rule)
}

// named yields the blocks of one type whose names give valid and distinct
// environment variables. It also yields those that may not exist.
func (s scope) named(sandbox *block, blockType string) iter.Seq[instance] {
	return func(yield func(instance) bool) {
		names := labelSet{}
		for b := range s.instances(sandbox, blockType) {
			added := names.addNamed(b)
			if !added {
				s.markUnresolved(blockType)
			}
			if (added || b.mayNotExist) && !yield(b) {
				return
			}
		}
	}
}
