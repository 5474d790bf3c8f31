package funcs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

const (
	maxTemplateDepth = 100
	parseSteps       = 2 // for each byte of a template that an expression has made
)

var errTemplatesTooDeep = fmt.Errorf("templates call each other more than %d deep", maxTemplateDepth)

// template is parsed text, and what it refers to.
type template struct {
	hcl.Expression
	references []hcl.Traversal
}

// renderer renders the templates of one Host.
type renderer struct {
	Host
	functions map[string]function.Function
	depth     int
}

func (h Host) addTemplateFunctions(functions map[string]function.Function) {
	r := &renderer{Host: h, functions: functions}
	variables := function.Parameter{Name: "variables", Type: cty.DynamicPseudoType}
	functions["templatefile"] = define(cty.DynamicPseudoType, r.from(cached(h.parseFile)), stringParam("path"), variables)
	variables.AllowMarked = true // so only the variables that are used make the result sensitive
	functions["templatestring"] = define(cty.DynamicPseudoType, r.from(cached(h.parseString)), stringParam("template"), variables)
}

func (h Host) parseFile(name string) (template, error) {
	content, err := h.read(name)
	if err != nil {
		return template{}, err
	}
	src, err := hclscan.CleanText([]byte(content))
	if err != nil {
		return template{}, fmt.Errorf("cannot read %s: %w", name, err)
	}
	return parseTemplate(src, name)
}

func (h Host) parseString(text string) (template, error) {
	h.Meter.Spend(int64(len(text)) * parseSteps)
	return parseTemplate([]byte(text), "the template")
}

func parseTemplate(src []byte, name string) (template, error) {
	if hclscan.NestsTooDeep(src, hclscan.InTemplate) {
		return template{}, fmt.Errorf("cannot read %s: %w", name, hclscan.ErrTooDeep)
	}
	parsed, problems := hclsyntax.ParseTemplate(src, name, hcl.InitialPos)
	if problems.HasErrors() {
		return template{}, templateError(problems)
	}
	return template{parsed, parsed.Variables()}, nil
}

func (r *renderer) from(parse func(string) (template, error)) func([]cty.Value) (cty.Value, error) {
	return func(args []cty.Value) (cty.Value, error) {
		t, err := parse(args[0].AsString())
		if err != nil {
			return cty.NilVal, function.NewArgError(0, err)
		}
		variables, marks := args[1].Unmark()
		if err := r.checkVariables(t, variables); err != nil {
			return cty.NilVal, function.NewArgError(1, err)
		}
		value, err := r.render(t, variables.AsValueMap())
		if err != nil {
			return cty.NilVal, err
		}
		return value.WithMarks(marks), nil
	}
}

// checkVariables also refuses a missing variable in a branch that is not taken.
func (r *renderer) checkVariables(t template, variables cty.Value) error {
	if !ctyval.IsMapping(variables.Type()) {
		return fmt.Errorf("expected a map, but found %s", ctyval.Describe(variables))
	}
	given := variables.AsValueMap()
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !hclscan.ValidName(name) {
			return fmt.Errorf("a template cannot refer to %q, which is not a name", name)
		}
	}
	r.Meter.Spend(int64(len(t.references)))
	for _, reference := range t.references {
		if _, found := given[reference.RootName()]; !found {
			at := reference.SourceRange()
			return fmt.Errorf("it lacks %q, which line %d of %s uses", reference.RootName(), at.Start.Line, at.Filename)
		}
	}
	return nil
}

func (r *renderer) render(t template, variables map[string]cty.Value) (cty.Value, error) {
	if r.depth == maxTemplateDepth {
		return cty.NilVal, errTemplatesTooDeep
	}
	r.depth++
	defer func() { r.depth-- }()
	value, problems := r.Meter.Evaluate(t.Expression, &hcl.EvalContext{Variables: variables, Functions: r.functions})
	if problems.HasErrors() {
		return cty.NilVal, templateError(problems)
	}
	return value, nil
}

// templateError drops the full stop, since HCL adds one to a function's error.
func templateError(problems hcl.Diagnostics) error {
	if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](problems[0]); ok && errors.Is(call.FunctionCallError(), errTemplatesTooDeep) {
		return errTemplatesTooDeep // once, and not for each level
	}
	return errors.New(strings.TrimSuffix(problems[0].Error(), "."))
}
