package config

import (
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/quantity"
)

// field turns one attribute's value into Go values. Its methods report what is
// wrong and return a zero value, so they can be chained without checks.
type field struct {
	scope
	expr       *expr
	unresolved bool
	failed     *bool
}

// decoded is a field's outcome, kept for the other members of a block.
type decoded struct {
	value    any
	ok       bool
	failed   bool
	unknowns int
}

// decode evaluates e, checks it against its traits and reads it. It returns false if
// e is nil, null or wrong.
func decode[T any](s scope, e *expr, read func(field, cty.Value) T) (value T, ok bool) {
	if e == nil {
		return value, false
	}
	shareable := len(e.bound) == 0 && len(s.bound) > 0 || e.has(expands)
	known := s.node.shared[e]
	if value, found := known.value.(T); found {
		*s.unknowns += known.unknowns
		return value, known.ok
	}
	unknowns, failures := *s.unknowns, s.failures
	result := s.evaluate(e)
	f := field{scope: s, expr: e, unresolved: result.unresolved, failed: new(bool)}
	if f.validate(result.value) {
		if read := read(f, result.value); !*f.failed {
			value, ok = read, true
		}
	}
	// After the load, each caller has to be told of a failure.
	if shareable && (s.loading || s.failures == failures) {
		put(&s.node.shared, e, decoded{value, ok, s.failures > failures, *s.unknowns - unknowns})
	}
	return value, ok
}

func (f field) validate(value cty.Value) bool {
	if f.expr.has(hidden) {
		f.secrets.addValue(value)
	}
	switch {
	case value.IsNull():
		if f.expr.has(required) {
			f.failf("It cannot be null.")
		}
	case !f.expr.has(marked) && value.ContainsMarked():
		f.refuseSensitive()
	case !f.expr.has(late) && !value.IsWhollyKnown():
		f.refuseUnknown()
	case f.expr.has(reaches):
		f.requirePassed(f.expr.name, value)
		return !*f.failed
	default:
		return true
	}
	return false
}

// failf reports only a field's first mistake: the others tend to follow from it.
func (f field) failf(detail string, args ...any) {
	if !*f.failed {
		f.errorf(f.expr.Range(), "Invalid "+f.expr.name, detail, args...)
	}
	*f.failed = true
}

func (f field) refuseSensitive() {
	*f.failed = true
	f.errorf(f.expr.Range(), "Sensitive value in "+f.expr.name,
		"This would be stored in state and shown in plans. Pass it in secrets or env, or wrap it in nonsensitive() if it is not a secret.")
}

func (f field) refuseUnknown() {
	*f.failed = true
	if !f.unresolved {
		f.errorf(f.expr.Range(), f.expr.name+" must be known before apply",
			"It depends on something of a sandbox, such as its id, that exists only once that sandbox does. Work it out from variables and locals instead.")
	}
}

func (f field) noteUnknown() { *f.unknowns++ }

// primitive returns false for a value that is wrong or unknown.
func (f field) primitive(value cty.Value, ty cty.Type, want string) (cty.Value, bool) {
	value, _ = value.Unmark()
	converted, err := convert.Convert(value, ty)
	if err != nil || value.IsNull() {
		f.failf("Expected %s, but found %s.", want, ctyval.Describe(value))
		return cty.NilVal, false
	}
	if !converted.IsKnown() {
		f.noteUnknown()
		return converted, false
	}
	return converted, true
}

func (f field) text(value cty.Value) string {
	value, ok := f.primitive(value, cty.String, "a string")
	switch {
	case ok:
		return f.withoutNUL(value.AsString())
	case *f.failed:
		return ""
	default:
		return model.Unknown
	}
}

func (f field) withoutNUL(text string) string {
	if strings.Contains(text, "\x00") {
		f.failf("A string cannot hold the NUL character.")
		return ""
	}
	return text
}

// word reads a string that is not empty.
func (f field) word(value cty.Value) string {
	text := f.text(value)
	if strings.TrimSpace(text) == "" {
		f.failf("It cannot be empty.")
	}
	return text
}

func (f field) boolean(value cty.Value) bool {
	value, ok := f.primitive(value, cty.Bool, "true or false")
	return ok && value.True()
}

func (f field) integer(value cty.Value) int64 {
	value, ok := f.primitive(value, cty.Number, "a whole number")
	if !ok {
		return 0
	}
	number, accuracy := value.AsBigFloat().Int64()
	if accuracy != big.Exact {
		f.failf("It must be a whole number that fits in 64 bits.")
	}
	return number
}

func (f field) number(value cty.Value) float64 {
	value, ok := f.primitive(value, cty.Number, "a number")
	if !ok {
		return 0
	}
	number, _ := value.AsBigFloat().Float64()
	if math.IsInf(number, 0) {
		f.failf("It is too large.")
	}
	return number
}

// positive narrows a reader to values above zero.
func positive[T ~int64 | ~float64](read func(field, cty.Value) T) func(field, cty.Value) T {
	return func(f field, value cty.Value) T {
		number := read(f, value)
		if number <= 0 {
			f.failf("It must be greater than zero.")
		}
		return number
	}
}

// choice makes a reader of one of the language's own words.
func choice[T ~string](choices ...T) func(field, cty.Value) T {
	return func(f field, value cty.Value) T {
		text := f.text(value)
		names := make([]string, len(choices))
		for i, name := range choices {
			names[i] = string(name)
		}
		return T(f.among(names, text))
	}
}

func (f field) among(choices []string, text string) string {
	if text != model.Unknown && !slices.Contains(choices, text) {
		f.failf("It must be %s.%s", oneOf(choices), diag.DidYouMean(text, choices))
	}
	return text
}

// elements returns false for a list that is wrong or whose length is unknown.
func (f field) elements(value cty.Value) ([]cty.Value, bool) {
	value, _ = value.Unmark()
	ty := value.Type()
	switch {
	case value.IsNull() || !ctyval.IsSequence(ty) && ty != cty.DynamicPseudoType:
		f.failf("Expected a list, but found %s.", ctyval.Describe(value))
	case !value.IsKnown() || ty.IsSetType() && !value.IsWhollyKnown():
		f.noteUnknown()
	default:
		return value.AsValueSlice(), true
	}
	return nil, false
}

func (f field) listOf(value cty.Value, read func(field, cty.Value) string) []string {
	elements, ok := f.elements(value)
	if !ok {
		return []string{model.Unknown}
	}
	var list []string
	for _, element := range elements {
		list = append(list, read(f, element))
	}
	return list
}

func (f field) list(value cty.Value) []string  { return f.listOf(value, field.text) }
func (f field) words(value cty.Value) []string { return f.listOf(value, field.word) }

// entries leaves out null values. Those of a sensitive map are all sensitive.
// It returns false for a map that is wrong or whose keys are unknown.
func (f field) entries(value cty.Value) (map[string]cty.Value, bool) {
	value, marks := value.Unmark()
	switch ty := value.Type(); {
	case value.IsNull() || !ctyval.IsMapping(ty) && ty != cty.DynamicPseudoType:
		f.failf("Expected a map, but found %s.", ctyval.Describe(value))
	case !value.IsKnown():
		f.noteUnknown()
	default:
		entries := map[string]cty.Value{}
		for key, element := range value.AsValueMap() {
			if !element.IsNull() {
				entries[f.withoutNUL(key)] = element.WithMarks(marks)
			}
		}
		return entries, true
	}
	return nil, false
}

func (f field) stringMap(value cty.Value) map[string]string {
	entries, ok := f.entries(value)
	if !ok {
		return map[string]string{model.Unknown: model.Unknown}
	}
	var texts map[string]string
	for key, element := range entries {
		if key == "" {
			f.failf("A key cannot be empty.")
		}
		put(&texts, key, f.text(element))
	}
	return texts
}

// put keeps empty maps nil, as they are when they come back from state.
func put[M ~map[K]V, K comparable, V any](into *M, key K, value V) {
	if *into == nil {
		*into = M{}
	}
	(*into)[key] = value
}

// isUnresolved reports whether e may lack a value because of an error that was
// reported elsewhere: in what it refers to, or for another member.
func (s scope) isUnresolved(e *expr) bool {
	return e != nil && (e.broken || e.refersToUnresolved() || s.placeholder && len(e.bound) > 0 || s.node.shared[e].failed)
}

// quantity reads a string that has a unit. example is a unit to suggest.
func (f field) quantity(value cty.Value, example string) (string, bool) {
	text := strings.TrimSpace(f.word(value))
	if quantity.Bare(text) {
		f.failf("It needs a unit, as in %q.", text+example)
	}
	return text, text != model.Unknown && !*f.failed
}

func (f field) duration(value cty.Value) time.Duration {
	text, ok := f.quantity(value, "s")
	if !ok {
		return 0
	}
	duration, ok := quantity.Duration(text)
	if !ok {
		f.failf(`%q is not a duration. Write it like "90s", "1h30m" or "7d".`, text)
	}
	return duration
}

func (f field) size(value cty.Value) int64 {
	text, ok := f.quantity(value, "MiB")
	if !ok {
		return 0
	}
	size, ok := quantity.Size(text)
	if !ok {
		f.failf(`%q is not a size. Write it like "512MiB" or "2g".`, text)
	}
	return size
}
