package budget

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
)

// call charges for a function's arguments and for what it is about to make, and
// only then calls it.
func (b *Budget) call(e hclsyntax.FunctionCallExpr, context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	b.spend(callSteps)
	e.Name = strings.TrimPrefix(e.Name, "core::") // OpenTofu's namespace for its own functions
	called, found := functionIn(context, e.Name)
	if !found || e.Name == "try" || e.Name == "can" { // those two evaluate their own arguments
		e.Args = mapped(e.Args, b.measured)
		return e.Value(context)
	}
	operands := mapped(e.Args, func(arg hclsyntax.Expression) evaluated { return b.preEvaluate(arg, context) })
	args := mapped(operands, func(arg evaluated) cty.Value { return arg.value })
	valid := !slices.ContainsFunc(operands, func(arg evaluated) bool { return len(arg.problems) > 0 })
	if valid && !e.ExpandFinal {
		if value, ok := b.shortcut(e.Name, args); ok {
			return value, nil
		}
	}
	if e.ExpandFinal && len(args) > 0 {
		if last, _ := args[len(args)-1].Unmark(); last.IsKnown() && !last.IsNull() && ctyval.IsSequence(last.Type()) {
			b.measure(last)
			args = append(args[:len(args)-1], last.AsValueSlice()...)
		}
	}
	known := valid
	sizes := make([]size, len(args))
	for i := range args {
		args[i], sizes[i] = b.argument(e.Name, parameterType(called, i), args[i])
		known = known && !sizes[i].unknown
	}
	if known {
		b.checkResultSize(e.Name, args, sizes)
	}
	e.Args = make([]hclsyntax.Expression, len(operands))
	for i, operand := range operands {
		if !e.ExpandFinal {
			operand.value = args[i]
		}
		e.Args[i] = operand
	}

	value, problems := e.Value(context)
	made := b.measure(value)
	b.spend(made.text/bytesPerStep + made.elements*elementSteps)
	for _, p := range problems {
		if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](p); ok && errors.As(call.FunctionCallError(), new(function.PanicError)) {
			p.Detail = call.CalledFunctionName() + "() has no result for these arguments." // in place of a stack trace
		}
	}
	if e.Name == "range" {
		b.spend(made.elements * 2 * callSteps) // each is a new big.Float
	}
	if known && made.unknown && !problems.HasErrors() {
		// cty returns unknown for a null that has no type, and no apply would make it known.
		return cty.DynamicVal, hcl.Diagnostics{{
			Severity: hcl.DiagError, Summary: "Null argument", Subject: e.Range().Ptr(),
			Detail: e.Name + "() has no result for null. Test for null first, or give the variable a type or another default.",
		}}
	}
	return value, problems
}

func functionIn(context *hcl.EvalContext, name string) (function.Function, bool) {
	for ; context != nil; context = context.Parent() {
		if found, ok := context.Functions[name]; ok {
			return found, true
		}
	}
	return function.Function{}, false
}

func parameterType(f function.Function, i int) cty.Type {
	if params := f.Params(); i < len(params) {
		return params[i].Type
	}
	if rest := f.VarParam(); rest != nil {
		return rest.Type
	}
	return cty.DynamicPseudoType
}

// argument charges for a value and for its conversion to the type that is wanted.
func (b *Budget) argument(name string, want cty.Type, value cty.Value) (cty.Value, size) {
	s := b.measure(value)
	b.spend(s.elements*elementSteps + s.text/(2*bytesPerStep))
	switch name {
	case "tolist", "toset", "tomap":
		b.unify(ctyval.Uniform(value, cty.List(cty.DynamicPseudoType)), s)
	case "coalesce", "setproduct":
		b.unify(value, s)
	case "transpose":
		b.spend(s.numeralSteps + s.pairs/pairsPerStep)
	case "tonumber":
		b.checkNumeral(value)
	case "parseint": // where e is a digit, and not an exponent
		text, _ := ctyval.Text(value)
		b.require(len(text) <= maxDigits, numberTooLarge)
	case "format", "formatlist", "jsonencode", "yamlencode", "join", "tostring", "sort", "matchkeys":
		b.spend(s.numeralSteps)
	}
	if name == "toset" || want.IsSetType() || name == "distinct" || name == "matchkeys" {
		b.spend(s.elements*callSteps + s.numeralSteps/4) // each is hashed
	}
	switch ty := value.Type(); {
	case want == cty.Number:
		b.checkNumeral(value)
	case ty.IsTupleType() && (want.IsListType() || want.IsSetType()):
		value = ctyval.Uniform(value, want)
		b.unify(value, s)
	}
	if want.Equals(cty.List(cty.Number)) {
		b.checkNumerals(value)
	}
	return value, s
}

// unify charges for cty's search for a type that all the elements share.
func (b *Budget) unify(value cty.Value, s size) {
	if !value.Type().IsCollectionType() {
		b.spend(s.pairs / pairsPerStep)
	}
}

func (b *Budget) checkNumerals(value cty.Value) {
	for _, part := range cty.DeepValues(value) {
		b.checkNumeral(part)
	}
}

// checkResultSize applies the limits, before the call, to the functions whose result
// can be far larger than their arguments.
func (b *Budget) checkResultSize(name string, args []cty.Value, sizes []size) {
	text := func(i int) string {
		if i >= len(args) {
			return ""
		}
		text, _ := ctyval.Text(args[i])
		return text
	}
	count := func(i int, part string) int64 { return int64(strings.Count(text(i), part)) }
	var made size
	switch {
	case len(args) == 0:
	case name == "setproduct":
		made.elements = int64(len(args) + 1)
		for _, arg := range args {
			made.elements = min(made.elements*lengthOf(arg), maxElements*maxElements)
		}
	case name == "format" || name == "formatlist":
		made.text = b.formatted(text(0), args[1:], sizes[1:], name == "formatlist")
	case name == "jsonencode":
		made.text = sizes[0].text + escapes(args[0])
	case name == "yamlencode":
		made.text = sizes[0].text + yamlIndentation(args[0])
		b.spend(sizes[0].elements*callSteps + sizes[0].text/4)
	case name == "base64gzip":
		b.spend(gzipSteps + sizes[0].text/4)
	case name == "base64gunzip":
		b.spend(gzipSteps / 10)
	case name == "rsadecrypt": // cubic in the key's size: 10,000 steps for 2,048 bits
		length := min(int64(len(text(1))), 1<<20)
		b.spend(length * length * length / 500_000)
	case name == "lookup":
		b.lookupDefault(args)
	case name == "indent":
		made.text = wholeNumber(args[0]) * (count(1, "\n") + 1)
	case name == "join":
		for _, s := range sizes[1:] {
			made.text += s.elements * sizes[0].text
		}
	case name == "split":
		made.elements = count(1, text(0))
	case name == "csvdecode":
		made.elements = count(0, ",") + 2*count(0, "\n")
	case name == "jsondecode":
		made.elements = count(0, ",") + count(0, "[") + count(0, "{")
		b.spend(made.elements * callSteps)
	case name == "regex":
		b.pattern(text(0), text(1))
	case name == "regexall":
		if pattern := b.pattern(text(0), text(1)); pattern != nil {
			made.elements = b.matches(pattern, text(1)) * int64(pattern.NumSubexp()+1)
		}
	case name == "replace":
		if search, isPattern := funcs.BetweenSlashes(text(1)); !isPattern {
			made.text = count(0, search) * int64(len(text(2)))
		} else if pattern := b.pattern(search, text(0)); pattern != nil {
			made.text = b.matches(pattern, text(0))*int64(len(text(2))) + count(2, "$")*sizes[0].text
		}
	case name == "strrev" || name == "substr" || name == "length":
		b.spend(int64(len(text(0))) / 4) // they go by grapheme
	}
	b.checkSize(made)
	b.spend(made.elements * elementSteps)
}

func lengthOf(value cty.Value) int64 {
	if value, _ = value.Unmark(); value.IsNull() || !ctyval.IsSequence(value.Type()) {
		return 1
	}
	return int64(value.LengthInt())
}

// wholeNumber is at most a little over maxText, so that products do not overflow.
func wholeNumber(value cty.Value) int64 {
	value, _ = value.Unmark()
	number, err := convert.Convert(value, cty.Number)
	if err != nil || number.IsNull() {
		return 0
	}
	whole, _ := number.AsBigFloat().Int64()
	return max(min(whole, maxText+1), 0)
}

var formatVerb = regexp.MustCompile(`%(?:%|[-+# 0]*(\d*)(?:\.(\d*))?(\[\d+\])?([a-zA-Z]))`)

// formatted is the most text that format makes, or formatlist.
func (b *Budget) formatted(format string, args []cty.Value, sizes []size, list bool) int64 {
	b.spend(int64(strings.Count(format, "%")) * callSteps)
	rows := int64(1)
	if list {
		for _, arg := range args {
			rows = max(rows, lengthOf(arg))
		}
	}
	total, next := rows*int64(len(format)), 0
	for _, verb := range formatVerb.FindAllStringSubmatch(format, -1) {
		if verb[0] == "%%" {
			continue
		}
		for _, digits := range verb[1:3] {
			width, _ := strconv.ParseInt(digits, 10, 32) // the largest, if it is too large
			total += rows * width
		}
		if index, err := strconv.Atoi(strings.Trim(verb[3], "[]")); err == nil {
			next = index - 1
		}
		if 0 <= next && next < len(args) {
			if strings.ContainsAny(verb[4], "bdoxXeEfgG") {
				b.checkNumerals(args[next])
			}
			text := sizes[next].text + sizes[next].elements
			if verb[4] == "q" || verb[4] == "v" {
				text += escapes(args[next])
			}
			if list && ctyval.IsSequence(args[next].Type()) {
				total += text
			} else {
				total += rows * text
				b.spend(rows * sizes[next].elements * elementSteps)
			}
		}
		next++
		b.spend(rows * elementSteps)
		b.checkSize(size{text: total})
	}
	return total
}

// pattern charges for a search, whose time is at worst the product of the two lengths.
// It returns nil for a pattern that is wrong, which the function reports.
func (b *Budget) pattern(source, text string) *regexp.Regexp {
	b.spend(int64(len(source)) * elementSteps)
	parsed, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil
	}
	b.spend(int64(len(program.Inst)) * (elementSteps + int64(len(text))/bytesPerStep))
	pattern, _ := regexp.Compile(source) // it has just been parsed
	return pattern
}

func (b *Budget) matches(pattern *regexp.Regexp, text string) (count int64) {
	pattern.ReplaceAllStringFunc(text, func(string) string {
		count++
		b.spend(2 * elementSteps)
		return ""
	})
	return count
}

// shortcut answers the usual calls that read little of a large collection. cty
// would go through all of it first, which is quadratic in a loop or under for_each.
func (b *Budget) shortcut(name string, args []cty.Value) (cty.Value, bool) {
	if len(args) == 0 {
		return cty.NilVal, false
	}
	collection, marks := args[0].Unmark()
	ty := collection.Type()
	if !collection.IsKnown() || collection.IsNull() || !ctyval.IsMapping(ty) && !ty.IsListType() && !ty.IsTupleType() {
		return cty.NilVal, false
	}
	if name == "length" && len(args) == 1 {
		return collection.Length().WithMarks(marks), true
	}
	if len(args) < 2 || !isPlain(args[1]) {
		return cty.NilVal, false
	}
	switch key := args[1]; {
	case name == "lookup" && key.Type() == cty.String:
		b.lookupDefault(args)
		value, err := funcs.Lookup(args)
		return value, err == nil
	case len(args) > 2 || ctyval.IsMapping(ty) || collection.LengthInt() == 0:
	case name == "element" && key.Type() == cty.Number:
		if index, accuracy := key.AsBigFloat().Int64(); accuracy == 0 && index >= 0 {
			return collection.Index(cty.NumberIntVal(index % int64(collection.LengthInt()))).WithMarks(marks), true
		}
	case name == "contains" && key.Type() == cty.String:
		b.spend(int64(collection.LengthInt()))
		found := false
		for _, element := range collection.Elements() {
			if !isPlain(element) || element.Type() != cty.String {
				return cty.NilVal, false
			}
			found = found || element.AsString() == key.AsString()
		}
		return cty.BoolVal(found).WithMarks(marks), true
	}
	return cty.NilVal, false
}

// lookupDefault charges for converting the default of lookup() to the type of a map's elements.
func (b *Budget) lookupDefault(args []cty.Value) {
	if ty := args[0].Type(); len(args) == 3 && ty.IsMapType() && !args[2].Type().Equals(ty.ElementType()) {
		_, s := b.argument("", ty.ElementType(), args[2])
		b.spend(s.numeralSteps + s.pairs/pairsPerStep)
	}
}

func isPlain(value cty.Value) bool { return !value.IsMarked() && value.IsKnown() && !value.IsNull() }
