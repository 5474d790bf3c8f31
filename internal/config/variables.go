package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

const variablePrefix = "SBX_VAR_"

var (
	errNotConstant = errors.New("write a constant, with strings in quotes")
	errOverBudget  = errors.New("it is over budget")
)

// variable is what a variable block declares.
type variable struct {
	ty        cty.Type
	defaults  *typeexpr.Defaults // of optional attributes
	parsed    bool               // text that is given for it is HCL, not a plain string
	sensitive bool
	nullable  bool
}

// assignment is a value that is given for a variable, as syntax or as text.
type assignment struct {
	origin string // such as "--var"
	syntax hcl.Expression
	text   string
	saved  json.RawMessage

	computed cty.Value // by a module block
}

func (r *run) resolveVariables() {
	given, complete := r.assignments()
	for _, n := range r.declared[kindVariable] {
		n.variable = r.decodeVariable(n)
		r.setVariable(n, given[n.name], complete)
		n.progress, n.fresh = visited, true
	}
}

func (r *run) setVariable(n *node, given *assignment, complete bool) {
	value, ok := r.variableValue(n, given, complete)
	if !ok {
		value = cty.UnknownVal(n.variable.ty.WithoutOptionalAttributesDeep())
	}
	if n.variable.sensitive {
		value = value.Mark(funcs.Sensitive)
	}
	n.value, n.unresolved = value, !ok
}

// assignments returns the last one for each variable. complete is false if
// some could not be read.
func (r *run) assignments() (given map[string]*assignment, complete bool) {
	given, complete = map[string]*assignment{}, true
	for _, n := range r.declared[kindVariable] {
		if text, found := r.environ[variablePrefix+n.name]; found {
			given[n.name] = &assignment{origin: variablePrefix + n.name, text: text}
		}
		if saved, found := r.inputs.Saved[n.name]; found {
			given[n.name] = &assignment{origin: "the saved plan", saved: saved}
		}
	}
	for _, path := range r.inputs.VarFiles {
		if absolute, err := filepath.Abs(path); err == nil {
			path = absolute
		}
		doc, body := r.parseFile(path, variableFile)
		if body == nil {
			complete = false
			continue
		}
		attributes, problems := body.JustAttributes()
		r.reportHCL(problems)
		for name, a := range attributes {
			doc.reveal(a.NameRange)
			given[name] = &assignment{origin: doc.name, syntax: a.Expr}
			if r.nodes[nodeID{kindVariable, name}] == nil {
				// One file may serve several configurations.
				r.warnf(a.NameRange, fmt.Sprintf("Unknown variable %q", name),
					"No variable of that name is declared, so this value is not used.%s", r.suggest(r.root, kindVariable, name))
			}
		}
	}
	for _, flag := range r.inputs.Vars {
		name, text, found := strings.Cut(flag, "=")
		if name = strings.TrimSpace(name); !found || !hclscan.ValidName(name) {
			r.errorf(hcl.Range{}, "Invalid --var", "Write it as --var NAME=VALUE.")
		} else if r.lookUp(r.root, kindVariable, name, hcl.Range{}) != nil {
			given[name] = &assignment{origin: "--var", text: text}
		}
	}
	return given, complete
}

func (r *run) decodeVariable(n *node) *variable {
	attributes := n.block.attributes
	constant := func(name string) *expr {
		e := attributes[name]
		if e != nil && len(e.nodes) > 0 {
			r.errorf(e.Range(), "Invalid "+name, "It cannot refer to other declarations.")
			return nil
		}
		return e
	}
	s := r.scopeOf(n)
	v := &variable{ty: cty.DynamicPseudoType}
	decode(s, constant("description"), field.text)
	nullable, ok := decode(s, constant("nullable"), field.boolean)
	v.nullable = nullable || !ok
	sensitive, ok := decode(s, constant("sensitive"), field.boolean)
	// A setting that is wrong, or null, may have been meant as true.
	v.sensitive = sensitive || !ok && attributes["sensitive"] != nil
	if e := attributes["default"]; e != nil && !v.sensitive && !n.block.hasUnexpected {
		e.doc.reveal(e.Range())
	}

	e := attributes["type"]
	if e == nil {
		return v
	}
	syntax, _ := e.Expression.(hclsyntax.Expression)
	if e.doc.json {
		// JSON holds a type as a string, which is parsed as an expression.
		text, _ := e.Value(nil)
		if text.Type() == cty.String && hclscan.NestsTooDeep([]byte(text.AsString()), hclscan.InExpression) {
			r.errorf(e.Range(), "Nesting is too deep", hclscan.TooDeepDetail)
			return v
		}
		if text.Type() == cty.String {
			syntax, _ = hclsyntax.ParseExpression([]byte(text.AsString()), e.doc.name, e.Range().Start) // typeexpr reports its mistakes
		}
	}
	if syntax != nil && r.reportHCL(checkDefaults(syntax)) {
		return v
	}
	if ty, defaults, problems := typeexpr.TypeConstraintWithDefaults(e.Expression); !r.reportHCL(problems) {
		v.ty, v.defaults, v.parsed = ty, defaults, !ty.IsPrimitiveType()
	}
	return v
}

// checkDefaults checks the defaults in a type against the budget, which typeexpr would bypass.
func checkDefaults(ty hclsyntax.Expression) hcl.Diagnostics {
	var b budget.Budget
	return hclsyntax.VisitAll(ty, func(node hclsyntax.Node) hcl.Diagnostics {
		if call, ok := node.(*hclsyntax.FunctionCallExpr); ok && call.Name == "optional" && len(call.Args) == 2 && !b.Exceeded() {
			if _, problems := b.Evaluate(call.Args[1], nil); b.Exceeded() {
				return problems
			}
		}
		return nil
	})
}

func (r *run) variableValue(n *node, given *assignment, complete bool) (value cty.Value, ok bool) {
	v, fallback := n.variable, n.block.attributes["default"]
	if fallback != nil {
		value, ok = r.assign(n, &assignment{origin: "its default", syntax: fallback.Expression})
	}
	if given != nil {
		if assigned, valid := r.assign(n, given); !valid || !assigned.IsNull() || v.nullable || fallback == nil {
			value, ok = assigned, valid
		}
	}
	switch {
	case given == nil && !complete:
		return value, false
	case given == nil && fallback == nil && !r.validating:
		r.errorf(n.at, fmt.Sprintf("No value for variable %q", n.label),
			"Give it one with --var %s=VALUE, --var-file or %s%s, or declare a default.", n.name, variablePrefix, n.name)
	case ok && value.IsNull() && !v.nullable:
		r.errorf(n.at, fmt.Sprintf("Invalid value for variable %q", n.label), "It cannot be null, because of nullable = false.")
		return value, false
	}
	return value, ok
}

// assign converts an assignment to its variable's type.
func (r *run) assign(n *node, a *assignment) (cty.Value, bool) {
	v, at := n.variable, n.at
	if a.syntax != nil {
		at = a.syntax.Range()
	}
	value, err := a.value(v.parsed)
	if err == nil {
		if v.sensitive {
			r.secrets.addValue(value)
		}
		if v.defaults != nil && !value.IsNull() {
			value = v.defaults.Apply(value)
		}
		value, err = convert.Convert(ctyval.Uniform(value, v.ty), v.ty)
	}
	if err == nil {
		// Text may have become a number.
		if _, problems := new(budget.Budget).Evaluate(&hclsyntax.LiteralValueExpr{Val: value}, nil); problems.HasErrors() {
			err = fmt.Errorf("%w. %s", errOverBudget, problems[0].Detail)
		}
	}
	if err == nil {
		return value, true
	}
	reason := ": " + strings.TrimSuffix(err.Error(), ".")
	switch {
	case v.sensitive && errors.Is(err, errNotConstant):
		reason = "; " + errNotConstant.Error()
	case v.sensitive || a.computed != cty.NilVal && a.computed.HasMarkDeep(funcs.Sensitive):
		reason = ""
	}
	wanted := "a valid " + typeexpr.TypeString(v.ty)
	if v.ty == cty.DynamicPseudoType {
		wanted = "valid"
	}
	r.errorf(at, fmt.Sprintf("Invalid value for variable %q", n.label), "The value from %s is not %s%s.", a.origin, wanted, reason)
	return cty.NilVal, false
}

func (a *assignment) value(parsed bool) (cty.Value, error) {
	if a.computed != cty.NilVal {
		return a.computed, nil
	}
	if a.saved != nil {
		return savedValue(a.saved)
	}
	syntax := a.syntax
	var problems hcl.Diagnostics
	if syntax == nil {
		if !parsed {
			return cty.StringVal(a.text), nil
		}
		if hclscan.NestsTooDeep([]byte(a.text), hclscan.InExpression) {
			return cty.NilVal, hclscan.ErrTooDeep
		}
		syntax, problems = hclsyntax.ParseExpression([]byte(a.text), a.origin, hcl.InitialPos)
	}
	value := cty.NilVal
	if !problems.HasErrors() {
		value, problems = new(budget.Budget).Evaluate(syntax, nil)
	}
	if problems.HasErrors() && problems[0].Summary == budget.Summary {
		return cty.NilVal, fmt.Errorf("%w. %s", errOverBudget, problems[0].Detail)
	}
	if problems.HasErrors() {
		return cty.NilVal, fmt.Errorf("%s; %w", strings.ToLower(problems[0].Summary), errNotConstant)
	}
	return value, nil
}

func (s scope) validateVariable() {
	target := s.nodes[nodeID{kindVariable, s.node.name}]
	failed := false
	for rule := range s.instances(s.node.block, validationShape.name) {
		condition := rule.attributes["condition"]
		if condition != nil && !target.in.isRoot() {
			condition.traits |= late // it is checked again once the argument is known
		}
		if holds, ok := decode(s, condition, func(f field, value cty.Value) bool { return f.boolean(value) || !value.IsKnown() }); holds || !ok {
			continue
		}
		message, _ := decode(s, rule.attributes["error_message"], func(f field, value cty.Value) string {
			if value.IsMarked() {
				return "The error message is not shown, because it holds a sensitive value."
			}
			return f.text(value)
		})
		s.errorf(condition.Range(), fmt.Sprintf("Invalid value for variable %q", target.label), "%s", message)
		failed = true
	}
	if failed {
		// Errors that follow from an invalid value would only be noise.
		target.value, target.unresolved = cty.DynamicVal.WithSameMarks(target.value), true
	}
}
