package budget

import (
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
)

// Summary is the summary of the diagnostic for an exceeded limit.
const Summary = "Expression is over budget"

// Evaluate is e.Value, within the budget.
func (b *Budget) Evaluate(e hcl.Expression, context *hcl.EvalContext) (value cty.Value, problems hcl.Diagnostics) {
	defer func() {
		if b.exceeded != "" {
			_ = recover() // b.exceeded has the reason
			value = cty.DynamicVal
			problems = hcl.Diagnostics{{Severity: hcl.DiagError, Summary: Summary, Detail: string(b.exceeded), Subject: e.Range().Ptr()}}
		}
	}()
	return b.checked(b.native(e, context), func(value cty.Value) {
		if s := b.measure(value); s.text > maxText/6 { // outputs and records are JSON
			b.spend(s.text / (16 * bytesPerStep))
			b.checkSize(size{text: s.text + escapes(value)})
		}
	}).Value(context)
}

// metered evaluates a copy of its node whose operands are metered in turn. HCL
// still does all the evaluating.
type metered struct {
	hclsyntax.Expression
	budget *Budget
	check  func(cty.Value) // of its value, before the node above uses that
}

// evaluated is an operand whose value has been worked out already.
type evaluated struct {
	hclsyntax.Expression
	value    cty.Value
	problems hcl.Diagnostics
}

func (e evaluated) Value(*hcl.EvalContext) (cty.Value, hcl.Diagnostics) { return e.value, e.problems }

// Unwrap returns the expression as it was written, given one from a diagnostic of
// [Budget.Evaluate].
func Unwrap(e hcl.Expression) hcl.Expression {
	switch e := e.(type) {
	case metered:
		return e.Expression
	case evaluated:
		return e.Expression
	default:
		return e
	}
}

func (b *Budget) meter(e hclsyntax.Expression) hclsyntax.Expression { return b.checked(e, nil) }

func (b *Budget) checked(e hclsyntax.Expression, check func(cty.Value)) hclsyntax.Expression {
	if e == nil {
		return nil
	}
	return metered{e, b, check}
}

// measured is for an operand that is traversed in full.
func (b *Budget) measured(e hclsyntax.Expression) hclsyntax.Expression {
	return b.checked(e, func(value cty.Value) { b.measure(value) })
}

func (b *Budget) preEvaluate(e hclsyntax.Expression, context *hcl.EvalContext) evaluated {
	value, problems := b.meter(e).Value(context)
	return evaluated{e, value, problems}
}

func (m metered) Value(context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	m.budget.spend(nodeSteps)
	value, problems := m.budget.node(m.Expression, context)
	m.budget.spend(int64(len(problems)) * problemSteps)
	if m.check != nil {
		m.check(value)
	}
	return value, problems
}

func (b *Budget) node(node hclsyntax.Expression, context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	switch e := node.(type) {
	case *hclsyntax.FunctionCallExpr:
		return b.call(*e, context)
	case *hclsyntax.ConditionalExpr:
		return b.conditional(*e, context)
	case *hclsyntax.ParenthesesExpr:
		node = b.meter(e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		node = b.meter(e.Wrapped)
	case *hclsyntax.ScopeTraversalExpr:
		b.checkKeys(e.Traversal)
	case *hclsyntax.RelativeTraversalExpr:
		b.checkKeys(e.Traversal)
		node = with(e, func(e *hclsyntax.RelativeTraversalExpr) { e.Source = b.meter(e.Source) })
	case *hclsyntax.IndexExpr:
		node = with(e, func(e *hclsyntax.IndexExpr) { e.Collection, e.Key = b.meter(e.Collection), b.measured(e.Key) })
	case *hclsyntax.SplatExpr:
		node = with(e, func(e *hclsyntax.SplatExpr) { e.Source, e.Each = b.checked(e.Source, b.iterate), b.measured(e.Each) })
	case *hclsyntax.UnaryOpExpr:
		node = with(e, func(e *hclsyntax.UnaryOpExpr) { e.Val = b.operand(e.Op, e.Val) })
	case *hclsyntax.BinaryOpExpr:
		b.spend(callSteps)
		node = with(e, func(e *hclsyntax.BinaryOpExpr) { e.LHS, e.RHS = b.operand(e.Op, e.LHS), b.operand(e.Op, e.RHS) })
	case *hclsyntax.TupleConsExpr:
		node = with(e, func(e *hclsyntax.TupleConsExpr) { e.Exprs = mapped(e.Exprs, b.meter) })
	case *hclsyntax.ObjectConsExpr:
		b.spend(4 * callSteps) // two maps
		node = with(e, func(e *hclsyntax.ObjectConsExpr) {
			e.Items = mapped(e.Items, func(item hclsyntax.ObjectConsItem) hclsyntax.ObjectConsItem {
				return hclsyntax.ObjectConsItem{KeyExpr: b.checked(item.KeyExpr, b.write), ValueExpr: b.meter(item.ValueExpr)}
			})
		})
	case *hclsyntax.ObjectConsKeyExpr:
		// HCL takes a bare name as text, and recognises it by the type of its node.
		if _, isName := e.Wrapped.(*hclsyntax.ScopeTraversalExpr); !isName && hcl.ExprAsKeyword(e.Wrapped) == "" {
			node = b.meter(e.Wrapped)
		}
	case *hclsyntax.ForExpr:
		node = with(e, func(e *hclsyntax.ForExpr) {
			e.CollExpr, e.CondExpr = b.checked(e.CollExpr, b.iterate), b.meter(e.CondExpr)
			e.KeyExpr, e.ValExpr = b.checked(e.KeyExpr, b.write), b.meter(e.ValExpr)
		})
	case *hclsyntax.TemplateExpr:
		var whole size
		part := func(value cty.Value) {
			b.write(value)
			b.add(&whole, value, 0)
		}
		node = with(e, func(e *hclsyntax.TemplateExpr) {
			e.Parts = mapped(e.Parts, func(e hclsyntax.Expression) hclsyntax.Expression { return b.checked(e, part) })
		})
	case *hclsyntax.TemplateJoinExpr:
		node = with(e, func(e *hclsyntax.TemplateJoinExpr) { e.Tuple = b.checked(e.Tuple, b.write) })
	}
	return node.Value(context)
}

// with returns a changed copy of a node.
func with[Node any](node *Node, change func(*Node)) *Node {
	copied := *node
	change(&copied)
	return &copied
}

func mapped[From, To any](list []From, change func(From) To) []To {
	changed := make([]To, len(list))
	for i, element := range list {
		changed[i] = change(element)
	}
	return changed
}

// write charges for turning a value into text.
func (b *Budget) write(value cty.Value) {
	s := b.measure(value)
	b.spend(s.text/bytesPerStep + s.numeralSteps)
}

// iterate charges for the iterations of a loop, without its body.
func (b *Budget) iterate(collection cty.Value) {
	collection, _ = collection.Unmark()
	if collection.IsKnown() && !collection.IsNull() && collection.CanIterateElements() {
		steps := int64(iterationSteps)
		if collection.Type().IsSetType() {
			steps += sortSteps(collection)
		}
		b.spend(int64(collection.LengthInt()) * steps)
	}
}

func (b *Budget) checkKeys(steps hcl.Traversal) {
	for _, step := range steps {
		if index, ok := step.(hcl.TraverseIndex); ok {
			b.measure(index.Key)
		}
	}
}

func (b *Budget) operand(op *hclsyntax.Operation, e hclsyntax.Expression) hclsyntax.Expression {
	return b.checked(e, func(value cty.Value) {
		b.spend(b.measure(value).text / (16 * bytesPerStep))
		if op != hclsyntax.OpEqual && op != hclsyntax.OpNotEqual {
			b.checkNumeral(value)
		}
	})
}

func (b *Budget) conditional(e hclsyntax.ConditionalExpr, context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	yes, no := b.preEvaluate(e.TrueResult, context), b.preEvaluate(e.FalseResult, context)
	first, second := b.measure(yes.value), b.measure(no.value)
	if x, y := yes.value.Type(), no.value.Type(); x != cty.DynamicPseudoType && y != cty.DynamicPseudoType && !x.Equals(y) {
		b.spend((first.pairs + second.pairs) / pairsPerStep)
	}
	e.Condition, e.TrueResult, e.FalseResult = b.meter(e.Condition), yes, no
	return e.Value(context)
}

// native returns an expression in the native syntax. A JSON expression would
// parse and evaluate its templates without being metered.
func (b *Budget) native(e hcl.Expression, context *hcl.EvalContext) hclsyntax.Expression {
	if native, ok := e.(hclsyntax.Expression); ok {
		return native
	}
	at := e.Range()
	literal := &hclsyntax.LiteralValueExpr{Val: cty.DynamicVal, SrcRange: at}
	if context != nil {
		if items, problems := hcl.ExprList(e); !problems.HasErrors() {
			return &hclsyntax.TupleConsExpr{SrcRange: at, Exprs: mapped(items, func(item hcl.Expression) hclsyntax.Expression { return b.native(item, context) })}
		}
		if pairs, problems := hcl.ExprMap(e); !problems.HasErrors() {
			return &hclsyntax.ObjectConsExpr{SrcRange: at, Items: b.nativeItems(pairs, context)}
		}
	}
	value, problems := e.Value(nil)
	if text, ok := ctyval.Text(value); ok && context != nil {
		var template hclsyntax.Expression
		start := hcl.Pos{Line: at.Start.Line, Column: at.Start.Column + 1, Byte: at.Start.Byte + 1}
		if template, problems = hclsyntax.ParseTemplate([]byte(text), at.Filename, start); !problems.HasErrors() {
			return template
		}
		value = cty.DynamicVal
	}
	return evaluated{literal, value, problems}
}

// nativeItems refuses a key that is repeated, as JSON's syntax does and the native one does not.
func (b *Budget) nativeItems(pairs []hcl.KeyValuePair, context *hcl.EvalContext) []hclsyntax.ObjectConsItem {
	seen := map[string]hcl.Range{}
	return mapped(pairs, func(pair hcl.KeyValuePair) hclsyntax.ObjectConsItem {
		key := b.preEvaluate(b.native(pair.Key, context), context)
		b.measure(key.value)
		converted, err := convert.Convert(key.value, cty.String)
		if err != nil {
			converted = cty.DynamicVal // HCL reports it
		}
		if name, ok := ctyval.Text(converted); ok {
			if first, repeated := seen[name]; repeated {
				key.problems = append(key.problems, &hcl.Diagnostic{
					Severity: hcl.DiagError, Summary: "Duplicate object attribute", Subject: pair.Key.Range().Ptr(),
					Detail: fmt.Sprintf("An attribute named %q was already defined at %s.", name, first),
				})
			}
			seen[name] = pair.Key.Range()
		}
		return hclsyntax.ObjectConsItem{KeyExpr: key, ValueExpr: b.native(pair.Value, context)}
	})
}
