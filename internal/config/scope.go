package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// scope evaluates the expressions of one declaration, or of one of its members.
type scope struct {
	*run
	node  *node
	bound map[string]cty.Value

	// placeholder says that this scope stands for members that cannot be listed,
	// so that their errors are still found.
	placeholder bool

	// unknowns counts the values that were decoded as model.Unknown.
	unknowns *int
}

func (r *run) scopeOf(n *node) scope { return scope{run: r, node: n, unknowns: new(int)} }

func (s scope) with(name string, value cty.Value) scope {
	bound := make(map[string]cty.Value, len(s.bound)+1)
	maps.Copy(bound, s.bound)
	bound[name] = value
	s.bound = bound
	return s
}

type result struct {
	value      cty.Value
	unresolved bool // as node.unresolved
}

// evaluate gives e only what it refers to, which keeps a load linear.
func (s scope) evaluate(e *expr) (out result) {
	failed := result{cty.DynamicVal, true}
	if s.budget.Exceeded() { // it has been reported, where it happened
		s.failures++
		return failed
	}
	if e.broken {
		return failed
	}
	context := s.functionsIn(folder{e.doc.dir, s.node.in.confinement})
	if len(e.nodes)+len(e.bound)+len(e.roots)+len(e.services) > 0 {
		context = context.NewChild()
		context.Variables, out.unresolved = s.variablesFor(e)
	}
	defer func() {
		if recover() != nil {
			s.report(e.Range(), diag.Errorf(sdk.CodeInternal, "Cannot evaluate this expression",
				"The HCL library failed on it. Write it another way, and report this to sbx.")[0])
			out = failed
		}
	}()
	var problems hcl.Diagnostics
	s.running = s.run
	out.value, problems = s.budget.Evaluate(e.Expression, context)
	for _, p := range problems {
		s.reportEvaluation(e, context, p)
	}
	if problems.HasErrors() {
		return failed
	}
	if !out.unresolved && !out.value.IsWhollyKnown() && !s.awaitsFacts(e) {
		s.errorf(e.Range(), "Expression has no value", "It depends on no sandbox, so no apply would give it one. Look for a null among what it uses.")
		return failed
	}
	out.value = s.stripHostMark(e, out.value)
	return out
}

// awaitsFacts reports whether e reads anything that may be unknown until an apply.
func (s scope) awaitsFacts(e *expr) bool {
	return slices.ContainsFunc(e.nodes, func(n *node) bool { return n.kind == kindSandbox || len(n.dependsOn) > 0 }) ||
		slices.ContainsFunc(e.bound, func(name string) bool { return !s.bound[name].IsWhollyKnown() })
}

func (s scope) variablesFor(e *expr) (variables map[string]cty.Value, unresolved bool) {
	variables = map[string]cty.Value{}
	byKind := map[kind]map[string]cty.Value{}
	for _, n := range e.nodes {
		if byKind[n.word()] == nil {
			byKind[n.word()] = map[string]cty.Value{}
		}
		value, isUnresolved := cty.DynamicVal, true
		if !s.ringsOpen || !slices.Contains(s.node.lateNeeds, n) {
			value, isUnresolved = s.valueOf(n)
		}
		byKind[n.word()][n.label], unresolved = value, unresolved || isUnresolved
	}
	for k, values := range byKind {
		variables[string(k)] = cty.ObjectVal(values)
	}
	for _, root := range e.roots {
		if root == "path" {
			variables[root] = s.pathValue(s.node.in)
		} else {
			variables[root] = cty.ObjectVal(map[string]cty.Value{"instance": cty.StringVal(s.inputs.Instance)})
		}
	}
	if len(e.services) > 0 {
		// Each stands for its own name, which is checked once all are known.
		names := map[string]cty.Value{}
		for _, name := range e.services {
			names[name] = cty.StringVal(name)
		}
		variables["service"] = cty.ObjectVal(names)
	}
	for _, name := range e.bound {
		variables[name], unresolved = s.bound[name], unresolved || s.placeholder
	}
	return variables, unresolved
}

func (c *Config) pathValue(m *module) cty.Value {
	paths := map[string]cty.Value{"module": cty.StringVal(m.dir)}
	if m.confinement == nil {
		paths["root"] = cty.StringVal(c.source.Root)
	}
	return cty.ObjectVal(paths)
}

func (s scope) reportEvaluation(e *expr, context *hcl.EvalContext, p *hcl.Diagnostic) {
	if p.Subject == nil {
		p.Subject = e.Range().Ptr()
	}
	if s.reported[problemKey{*p.Subject, p.Summary}] { // as by each iteration of a loop
		s.failures++
		return
	}
	if name, choices := missingAttribute(p); name != "" {
		p.Detail += diag.DidYouMean(name, choices)
	}
	if unknown, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallUnknownDiagExtra](p); ok {
		p.Detail = cmp.Or(unsupportedFunctionHint(unknown.CalledFunctionName()), p.Detail)
	}
	if quotesValues(p) && (e.hidesLiterals() || cty.ObjectVal(context.Variables).HasMarkDeep(funcs.Sensitive)) {
		p.Detail = "The reason is not shown, because it could reveal a sensitive value."
	}
	s.reportHCL(hcl.Diagnostics{p})
}

// quotesValues reports whether a problem's detail may hold a computed value.
// Scrubbing is not enough for those: the value may be derived from a secret.
func quotesValues(p *hcl.Diagnostic) bool {
	switch p.Summary {
	case "Invalid function argument":
		// The name of a file or of an environment variable, written as a literal, is not a secret.
		call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](p)
		literal, isTemplate := budget.Unwrap(p.Expression).(*hclsyntax.TemplateExpr)
		return !ok || !isTemplate || !literal.IsStringLiteral() ||
			!slices.Contains([]string{"env", "envfile", "file", "filebase64", "templatefile"}, call.CalledFunctionName())
	case "Error in function call", "Duplicate object key", "Duplicate object attribute":
		return true
	default:
		return false
	}
}

// missingAttribute returns the name that an object lacked, and those it has.
func missingAttribute(p *hcl.Diagnostic) (name string, choices []string) {
	var value cty.Value
	var steps hcl.Traversal
	switch e := p.Expression.(type) {
	case *hclsyntax.ScopeTraversalExpr:
		value, _ = e.Traversal[:1].TraverseAbs(p.EvalContext)
		steps = e.Traversal[1:]
	case *hclsyntax.RelativeTraversalExpr:
		value, _ = new(budget.Budget).Evaluate(budget.Unwrap(e.Source), p.EvalContext)
		steps = e.Traversal
	}
	for i, step := range steps {
		next, problems := step.TraversalStep(value)
		if problems.HasErrors() && value.Type().IsObjectType() && !value.IsMarked() {
			return stepName(steps, i), slices.Sorted(maps.Keys(value.Type().AttributeTypes()))
		}
		value = next
	}
	return "", nil
}
