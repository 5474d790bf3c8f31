package config

import (
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

// block is a block that has been checked against its shape, in either syntax.
type block struct {
	shape  *shape
	label  string
	header hcl.Range
	doc    *document
	syntax hcl.Body

	location *diag.Location // of the header, once asked for

	attributes    map[string]*expr
	blocks        []*block
	generator     *generator   // set if this is the content of a dynamic block
	unexpected    []unexpected // kept for a sandbox, whose plugin may explain them
	hasUnexpected bool         // it has unexpected names, so other errors in it may be false
}

func (b *block) locateHeader() *diag.Location {
	if b.location == nil {
		b.location = b.doc.locate(b.header)
	}
	return b.location
}

func (b *block) child(name string) *block {
	for _, child := range b.blocks {
		if child.shape.name == name {
			return child
		}
	}
	return nil
}

func (s *shape) child(name string) *shape {
	for _, child := range s.blocks {
		if child.name == name {
			return child
		}
	}
	return nil
}

func (s *shape) names() []string {
	var names []string
	for _, a := range s.attributes {
		names = append(names, a.name)
	}
	for _, child := range s.blocks {
		names = append(names, child.name)
	}
	return names
}

func (s *shape) schema() *hcl.BodySchema {
	schema := &hcl.BodySchema{}
	for _, a := range s.attributes {
		schema.Attributes = append(schema.Attributes, hcl.AttributeSchema{Name: a.name})
	}
	children := s.blocks
	if slices.ContainsFunc(children, func(child *shape) bool { return child.dynamic }) {
		children = append(slices.Clip(children), dynamicShape)
	}
	for _, child := range children {
		header := hcl.BlockHeaderSchema{Type: child.name}
		if child.label != "" {
			header.LabelNames = []string{child.label}
		}
		schema.Blocks = append(schema.Blocks, header)
	}
	return schema
}

// reader reads the blocks of one declaration.
type reader struct {
	*run
	owner *node
	doc   *document
	bound []string // count, each and iterators, where they are in scope
}

func newBlock(doc *document, s *shape, syntax *hcl.Block) *block {
	b := &block{shape: s, header: syntax.DefRange, doc: doc, syntax: syntax.Body}
	if doc.json {
		b.header = syntax.TypeRange
	}
	doc.reveal(syntax.TypeRange)
	if len(syntax.Labels) > 0 {
		b.label = syntax.Labels[0]
		doc.reveal(syntax.LabelRanges[0])
		if doc.json {
			b.header = syntax.LabelRanges[0]
		}
	}
	return b
}

// content splits a body into what its shape has and what it does not.
func (r *run) content(b *block) (*hcl.BodyContent, []unexpected) {
	schema := r.schemas[b.shape]
	if schema == nil {
		schema = b.shape.schema()
		r.schemas[b.shape] = schema
	}
	content, rest, problems := b.syntax.PartialContent(schema)
	r.reportHCL(problems)
	if b.shape.open {
		return content, nil
	}
	var extras []unexpected
	native, ok := b.syntax.(*hclsyntax.Body)
	if !ok {
		attributes, problems := rest.JustAttributes()
		r.reportHCL(problems)
		for name, a := range attributes {
			extras = append(extras, unexpected{name: name, at: a.NameRange, value: a.Expr.Range()})
		}
		return content, extras
	}
	for name, a := range native.Attributes {
		if content.Attributes[name] == nil {
			extras = append(extras, unexpected{name: name, at: a.NameRange, value: a.Expr.Range()})
		}
	}
	for _, child := range native.Blocks {
		if !slices.ContainsFunc(schema.Blocks, func(h hcl.BlockHeaderSchema) bool { return h.Type == child.Type }) {
			extras = append(extras, unexpected{name: child.Type, isBlock: true, at: child.TypeRange, value: child.DefRange()})
		}
	}
	return content, extras
}

// read fills in b and the blocks inside it.
func (r reader) read(b *block) {
	content, extras := r.content(b)
	b.hasUnexpected = len(extras) > 0
	if b.shape == sandboxShape || b.shape == moduleShape {
		b.unexpected = extras
		r.bound = memberNames(content.Attributes["count"] != nil, content.Attributes["for_each"] != nil)
	} else {
		for _, s := range extras {
			r.reportUnexpected(b, s, "")
		}
	}
	r.readAttributes(b, content.Attributes, explainsMissing(b.shape, extras))

	type identity struct{ name, label string }
	seen := map[identity]*block{}
	for _, syntax := range content.Blocks {
		if syntax.Type == dynamicShape.name {
			if child := r.readDynamic(b.shape, syntax); child != nil {
				b.blocks = append(b.blocks, child)
			}
			continue
		}
		child := newBlock(r.doc, b.shape.child(syntax.Type), syntax)
		r.read(child)
		id := identity{syntax.Type, child.label}
		if first := seen[id]; first != nil && child.shape != validationShape {
			r.reportDuplicate(child.header, syntax.Type+" block", first.header)
			continue
		}
		seen[id] = child
		b.blocks = append(b.blocks, child)
	}
}

func (r reader) readAttributes(b *block, given hcl.Attributes, mayLack bool) {
	b.attributes = make(map[string]*expr, len(given))
	for _, a := range b.shape.attributes {
		if syntax := given[a.name]; syntax != nil {
			b.attributes[a.name] = r.compile(syntax, a.traits)
		} else if a.traits&required != 0 && !mayLack {
			r.errorf(b.header, fmt.Sprintf("Missing setting %q", a.name), "This %s block needs it.", b.shape.name)
		}
	}
}

func (r *run) reportDuplicate(at hcl.Range, what string, first hcl.Range) {
	r.errorf(at, "Duplicate "+what, "There is one already at %s. Rename or remove one of them.", position(first))
}
