// Package draft writes HCL for a person to keep: with comments, and laid out as by hand.
package draft

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

const (
	shortLine   = 80  // what is longer gets a line for each element
	commentLine = 100 // where comments wrap
)

// An Expr is the source of an expression. The empty one stands for no value.
type Expr string

// True is that constant, and Null likewise.
const (
	True Expr = "true"
	Null Expr = "null"
)

// Quote returns a string that has exactly this text.
func Quote(text string) Expr { return Expr(hclwrite.TokensForValue(cty.StringVal(text)).Bytes()) }

// Lines is like Quote, with a heredoc where that can hold the text. It must be all of an attribute's value.
func Lines(text string) Expr {
	if !strings.HasSuffix(text, "\n") || strings.Contains(text, "EOT") || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		return Quote(text)
	}
	return Expr("<<EOT\n" + strings.NewReplacer("${", "$${", "%{", "%%{").Replace(text) + "EOT")
}

// Int returns a number.
func Int(n int) Expr { return Expr(strconv.Itoa(n)) }

// JSON returns the value of a JSON document, or no value for null or a bad one.
func JSON(document []byte) Expr {
	var value ctyjson.SimpleJSONValue
	if err := value.UnmarshalJSON(document); err != nil || value.IsNull() {
		return ""
	}
	return Expr(hclwrite.TokensForValue(value.Value).Bytes())
}

// Call returns a call of a function.
func Call(function string, args ...Expr) Expr { return Expr(function + "(" + join(args, ", ") + ")") }

// Concat returns one string that is made of texts with the expressions between them.
func Concat(texts []string, between []Expr) Expr {
	if len(between) == 1 && texts[0]+texts[1] == "" {
		return between[0]
	}
	var out strings.Builder
	for i, text := range texts {
		bare := text
		if i < len(between) {
			bare = strings.TrimRight(text, "$") // one more would escape the interpolation
		}
		quoted := Quote(bare)
		out.WriteString(string(quoted[1 : len(quoted)-1]))
		if bare != text {
			out.WriteString("${" + string(Quote(text[len(bare):])) + "}")
		}
		if i < len(between) {
			out.WriteString("${" + string(between[i]) + "}")
		}
	}
	return Expr(`"` + out.String() + `"`)
}

// List returns a list, or no value if it would be empty.
func List(items ...Expr) Expr {
	switch line := join(items, ", "); {
	case len(items) == 0:
		return ""
	case isShort(line):
		return Expr("[" + line + "]")
	default:
		return Expr("[\n" + join(items, ",\n") + ",\n]")
	}
}

// Strings returns a list of texts, or no value if it would be empty.
func Strings(texts ...string) Expr {
	items := make([]Expr, len(texts))
	for i, text := range texts {
		items[i] = Quote(text)
	}
	return List(items...)
}

// Map returns a map that is sorted by key, or no value if it would be empty.
func Map(entries map[string]Expr) Expr {
	var pairs []Expr
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		name := Expr(key)
		if !hclsyntax.ValidIdentifier(key) || key == "for" || key == "null" {
			name = Quote(key)
		}
		pairs = append(pairs, name+" = "+entries[key])
	}
	switch {
	case len(pairs) == 0:
		return ""
	case len(pairs) == 1 && isShort(string(pairs[0])):
		return "{ " + pairs[0] + " }"
	default:
		return Expr("{\n" + join(pairs, "\n") + "\n}")
	}
}

// A Field is part of an [Object].
type Field struct {
	Name  string
	Value Expr
}

// Object returns an object on one line, with those of the fields that have a value.
func Object(fields ...Field) Expr {
	var pairs []Expr
	for _, field := range fields {
		if field.Value != "" {
			pairs = append(pairs, Expr(field.Name)+" = "+field.Value)
		}
	}
	return Expr("{ " + join(pairs, ", ") + " }")
}

func isShort(line string) bool { return len(line) <= shortLine && !strings.Contains(line, "\n") }

func join(items []Expr, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	return strings.Join(texts, separator)
}

// A Body is a file, or the inside of a block. Its attributes come before its blocks.
type Body struct {
	preface    []string
	attributes []item
	blocks     []item
	pending    string
}

type item struct {
	comment string
	line    string // an attribute, or the header of a block
	body    *Body
}

// Preface adds a paragraph to the comment at the top.
func (b *Body) Preface(text string) { b.preface = append(b.preface, comment(text)) }

// Comment describes the next attribute or block, or ends the body if none follows.
func (b *Body) Comment(text string) *Body {
	b.pending += comment(text)
	return b
}

// Set adds an attribute. With no value it adds neither that nor its comment.
func (b *Body) Set(name string, value Expr) *Body {
	if value != "" {
		b.attributes = append(b.attributes, item{comment: b.pending, line: name + " = " + string(value)})
	}
	b.pending = ""
	return b
}

// Block adds a block, and returns its body.
func (b *Body) Block(kind string, labels ...string) *Body { return b.Add(new(Body), kind, labels...) }

// Add adds a block with that body, and returns the body.
func (b *Body) Add(body *Body, kind string, labels ...string) *Body {
	for _, label := range labels {
		kind += " " + string(Quote(label))
	}
	b.blocks, b.pending = append(b.blocks, item{comment: b.pending, line: kind, body: body}), ""
	return body
}

// IsEmpty reports whether it has no attribute and no block.
func (b *Body) IsEmpty() bool { return len(b.attributes)+len(b.blocks) == 0 }

// Bytes returns the file, as `sbx fmt` would leave it.
func (b *Body) Bytes() []byte { return hclwrite.Format([]byte(b.source())) }

func (b *Body) source() string {
	paragraphs := slices.Clone(b.preface)
	add := func(text string, joined bool) {
		if joined {
			paragraphs[len(paragraphs)-1] += text
		} else {
			paragraphs = append(paragraphs, text)
		}
	}
	for i, a := range b.attributes {
		add(a.comment+a.line+"\n", i > 0 && a.comment == "")
	}
	var previous string
	for _, block := range b.blocks {
		text := block.comment + block.blockSource()
		add(text, strings.Count(previous, "\n") == 1 && strings.Count(text, "\n") == 1)
		previous = text
	}
	if b.pending != "" {
		add(b.pending, false)
	}
	return strings.Join(paragraphs, "\n")
}

func (i item) blockSource() string {
	inside := i.body.source()
	switch line := strings.TrimSuffix(inside, "\n"); {
	case inside == "":
		return i.line + " {}\n"
	case len(i.body.attributes) == 1 && isShort(i.line+line):
		return i.line + " { " + line + " }\n"
	default:
		return i.line + " {\n" + inside + "}\n"
	}
}

// comment wraps each line of a text. Whatever the text holds, it stays a comment.
func comment(text string) string {
	var out strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		indent := "#" + line[:len(line)-len(strings.TrimLeft(line, " "))]
		current := indent
		for i, word := range words {
			if i > 0 && len(current)+len(word) >= commentLine {
				out.WriteString(current + "\n")
				if current = indent; words[0] == "-" {
					current += "  "
				}
			}
			current += " " + word
		}
		out.WriteString(current + "\n")
	}
	return out.String()
}
