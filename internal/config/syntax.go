package config

import (
	"fmt"
	"slices"
	"unicode"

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

	attributes map[string]*expr
	blocks     []*block
	generator  *generator // set if this is the content of a dynamic block
	strays     []stray    // kept for a sandbox, whose plugin may explain them
	misread    bool       // it has strays, so it may not say what was meant
}

// generator is a dynamic block, less its content.
type generator struct {
	iterator        string
	forEach, labels *expr
}

// stray is an attribute or block that its parent's shape does not have.
type stray struct {
	name    string
	isBlock bool
	at      hcl.Range // its name
	value   hcl.Range // an attribute's value or a block's header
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
func (r *run) content(b *block) (*hcl.BodyContent, []stray) {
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
	var strays []stray
	native, ok := b.syntax.(*hclsyntax.Body)
	if !ok {
		attributes, problems := rest.JustAttributes()
		r.reportHCL(problems)
		for name, a := range attributes {
			strays = append(strays, stray{name: name, at: a.NameRange, value: a.Expr.Range()})
		}
		return content, strays
	}
	for name, a := range native.Attributes {
		if content.Attributes[name] == nil {
			strays = append(strays, stray{name: name, at: a.NameRange, value: a.Expr.Range()})
		}
	}
	for _, child := range native.Blocks {
		if !slices.ContainsFunc(schema.Blocks, func(h hcl.BlockHeaderSchema) bool { return h.Type == child.Type }) {
			strays = append(strays, stray{name: child.Type, isBlock: true, at: child.TypeRange, value: child.DefRange()})
		}
	}
	return content, strays
}

// read fills in b and the blocks inside it.
func (r reader) read(b *block) {
	content, strays := r.content(b)
	b.misread = len(strays) > 0
	if b.shape == sandboxShape {
		b.strays = strays
		r.bound = memberNames(content.Attributes["count"] != nil, content.Attributes["for_each"] != nil)
	} else {
		for _, s := range strays {
			r.reportStray(b, s, "")
		}
	}
	r.readAttributes(b, content.Attributes, explainsMissing(b.shape, strays))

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

// explainsMissing reports whether a stray stands in for a required attribute,
// which would make two errors of one mistake.
func explainsMissing(s *shape, strays []stray) bool {
	return slices.ContainsFunc(strays, func(stray stray) bool {
		nearest := diag.Nearest(stray.name, s.names())
		return slices.ContainsFunc(s.attributes, func(a attribute) bool { return a.name == nearest && a.traits&required != 0 })
	})
}

func (r reader) readAttributes(b *block, given hcl.Attributes, mayLack bool) {
	b.attributes = make(map[string]*expr, len(given))
	for _, a := range b.shape.attributes {
		if syntax := given[a.name]; syntax != nil {
			b.attributes[a.name] = r.compile(syntax, a.traits)
		} else if a.traits&required != 0 && !mayLack {
			r.reportMissing(b.header, a.name, "This "+b.shape.name+" block")
		}
	}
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
	content, strays := r.content(outer)
	for _, s := range strays {
		r.reportStray(outer, s, "")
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

// reportStray gives hint if it has nothing better to say.
func (r *run) reportStray(parent *block, s stray, hint string) {
	parent.doc.reveal(s.at)
	kind := "setting"
	if s.isBlock {
		kind = "block"
	}
	what := fmt.Sprintf("%s %q", kind, s.name)
	nearest := diag.Nearest(s.name, parent.shape.names())
	harmless := slices.ContainsFunc(parent.shape.attributes, func(a attribute) bool { return a.name == nearest && a.traits&hidden == 0 })
	if s.isBlock || harmless {
		parent.doc.reveal(s.value)
	}
	switch habit := habits[[2]string{parent.shape.name, s.name}]; {
	case habit != "":
		r.errorf(s.at, "Unknown "+what, "%s", habit)
	case nearest == s.name && s.isBlock:
		r.errorf(s.at, "Unexpected "+what, "This is a setting: write %s = … with an equals sign.", s.name)
	case nearest == s.name:
		r.errorf(s.at, "Unexpected "+what, "This is a block: write %s { … } with no equals sign.", s.name)
	case nearest != "":
		r.errorf(s.at, "Unknown "+what, "Did you mean %q?", nearest)
	case len(parent.shape.names()) == 0:
		r.errorf(s.at, "Unknown "+what, "Nothing can be set here.%s", hint)
	default:
		r.errorf(s.at, "Unknown "+what, "Expected here: %s.%s", oneOf(parent.shape.names()), hint)
	}
}

func (r *run) reportDuplicate(at hcl.Range, what string, first hcl.Range) {
	r.errorf(at, "Duplicate "+what, "There is one already at %s. Rename or remove one of them.", position(first))
}

func (r *run) reportMissing(at hcl.Range, name, who string) {
	r.errorf(at, fmt.Sprintf("Missing setting %q", name), "%s needs it.", who)
}

func validName(name string) bool {
	for i, char := range name {
		if char != '_' && !unicode.IsLetter(char) && (i == 0 || !continuesName(char)) {
			return false
		}
	}
	return name != ""
}

func continuesName(char rune) bool {
	return char == '-' || char == '_' || isAlphanumeric(char) || unicode.In(char, unicode.Mn, unicode.Mc)
}
