package config

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// consoleName stands for a file's name in the diagnostics of [Config.Ask].
const consoleName = "<console>"

// Answer is the value of an expression, without its sensitive parts.
type Answer struct {
	model.Output        // which has no value if any part is sensitive or unknown
	Text         string // as OpenTofu's console writes it
}

// Ask evaluates an expression as if it were a local in the project's folder, under
// the current Facts. type(X) answers with the type of X.
func (c *Config) Ask(ctx context.Context, text string) (Answer, diag.List) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &run{Config: c, ctx: ctx}
	doc, syntax := r.parseExpression(text)
	if syntax == nil {
		return Answer{}, r.diagnostics()
	}
	call, isCall := syntax.(*hclsyntax.FunctionCallExpr)
	wantsType := isCall && call.Name == "type" && len(call.Args) == 1 && !call.ExpandFinal
	if wantsType {
		syntax = call.Args[0]
	}
	n := &node{nodeID: nodeID{kind: kindOutput, name: consoleName}, in: c.root, label: consoleName}
	e := reader{run: r, owner: n, doc: doc}.compile(&hcl.Attribute{Name: "expression", Expr: syntax}, 0)
	defer delete(c.secretExprs, e)
	value := r.scopeOf(n).evaluate(e).value
	switch {
	case r.failures > 0:
		return Answer{}, r.diagnostics()
	case wantsType:
		name := typeexpr.TypeString(value.Type())
		return Answer{answerWith(cty.StringVal(name)).Output, name}, nil
	default:
		return answerWith(value), r.diagnostics()
	}
}

// parseExpression returns a nil expression after reporting an error.
func (r *run) parseExpression(text string) (*document, hclsyntax.Expression) {
	doc := newDocument(consoleName, r.source.Root, []byte(text+"\n")) // a heredoc ends with a newline
	r.documents[doc.name] = doc
	classes, tooDeep := hclscan.Native(doc.src, hclscan.InExpression)
	if tooDeep >= 0 {
		r.errorf(hcl.Range{}, "Nesting is too deep", hclscan.TooDeepDetail)
		return nil, nil
	}
	doc.classes = classes
	syntax, problems := hclsyntax.ParseExpression(doc.src, doc.name, hcl.InitialPos)
	if !problems.HasErrors() {
		return doc, syntax
	}
	if mayHoldSecrets(doc.src) {
		problems = withoutQuotations(problems)
	} else {
		doc.reveal(hcl.Range{End: hcl.Pos{Byte: len(doc.src)}})
	}
	r.reportHCL(problems)
	return nil, nil
}

// Unfinished reports whether an expression has a bracket or a heredoc open, and
// so continues on the next line.
func Unfinished(text string) bool { return hclscan.Open([]byte(text + "\n")) }

func answerWith(value cty.Value) (answer Answer) {
	var text strings.Builder
	writeValue(&text, value, "")
	answer.Text, answer.Sensitive = text.String(), value.HasMarkDeep(funcs.Sensitive)
	value, _ = value.UnmarkDeep()
	if !answer.Sensitive { // the type of an object would give its keys away
		answer.Type, _ = ctyjson.MarshalType(value.Type())
		// That fails for what is unknown or infinite, which has no value in JSON.
		answer.Value, _ = ctyjson.SimpleJSONValue{Value: value}.MarshalJSON()
	}
	return answer
}

// writeValue starts on the current line, which is indented by indent.
func writeValue(w *strings.Builder, value cty.Value, indent string) {
	value, marks := value.Unmark()
	switch ty := value.Type(); {
	case !value.IsKnown():
		w.WriteString("(known after apply)")
	case marks.Has(funcs.Sensitive):
		w.WriteString("(sensitive value)")
	case value.IsNull():
		w.WriteString(nullOf(ty))
	case ty == cty.String:
		w.WriteString(quote(value.AsString(), indent))
	case ty == cty.Number:
		w.WriteString(value.AsBigFloat().Text('f', -1))
	case ty == cty.Bool:
		w.WriteString(strconv.FormatBool(value.True()))
	case ty.IsCollectionType():
		w.WriteString(conversionTo(ty) + "(")
		writeElements(w, value, indent)
		w.WriteString(")")
	default:
		writeElements(w, value, indent)
	}
}

func writeElements(w *strings.Builder, value cty.Value, indent string) {
	keyed, brackets, inner := ctyval.IsMapping(value.Type()), "[]", indent+"  "
	if keyed {
		brackets = "{}"
	}
	w.WriteString(brackets[:1])
	for key, element := range value.Elements() {
		w.WriteString("\n" + inner)
		if keyed {
			w.WriteString(strconv.Quote(key.AsString()) + " = ")
		}
		if writeValue(w, element, inner); !keyed {
			w.WriteString(",")
		}
	}
	if value.LengthInt() > 0 {
		w.WriteString("\n" + indent)
	}
	w.WriteString(brackets[1:])
}

// conversionTo names the function that makes a value of a primitive or collection type.
func conversionTo(ty cty.Type) string {
	kind, _, _ := strings.Cut(ty.FriendlyName(), " ")
	return "to" + kind
}

func nullOf(ty cty.Type) string {
	switch {
	case ty == cty.DynamicPseudoType:
		return "null"
	case ty.IsPrimitiveType():
		return conversionTo(ty) + "(null)"
	case ty.IsCollectionType():
		return fmt.Sprintf("%s(null) /* of %s */", conversionTo(ty), ty.ElementType().FriendlyName())
	default:
		return fmt.Sprintf("null /* %s */", ty.FriendlyName())
	}
}

// quote writes several lines as a heredoc, whose marker is none of those lines.
func quote(text, indent string) string {
	if !strings.Contains(text, "\n") {
		return strconv.Quote(text)
	}
	taken := map[string]bool{}
	for line := range strings.Lines(text) {
		taken[strings.TrimSpace(line)] = true
	}
	opener, marker := "<<", "EOT"
	for taken[marker] {
		marker += "_"
	}
	if indent != "" {
		opener = "<<-"
	}
	return opener + strings.ReplaceAll(marker+"\n"+text+"\n"+marker, "\n", "\n"+indent)
}
