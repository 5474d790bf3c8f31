package funcs

import (
	"errors"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
)

// These are the functions that cty lacks, or defines differently from Terraform.

// toCollection leaves each mark on its element. cty's own function, which supplies
// the error messages, would spread them over the whole.
func toCollection(target cty.Type) function.Function {
	to := stdlib.MakeToFunc(target)
	return define(cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) {
		if converted, err := convert.Convert(ctyval.Uniform(args[0], target), target); err == nil {
			return converted, nil
		}
		return to.Call(args)
	}, anyParam("value"))
}

func reduction(element cty.Type, start cty.Value, combine func(a, b cty.Value) cty.Value) function.Function {
	return define(element, func(args []cty.Value) (cty.Value, error) {
		total := start
		for _, value := range args[0].AsValueSlice() {
			if value.IsNull() {
				return cty.NilVal, function.NewArgErrorf(0, "it holds null")
			}
			total = combine(total, value)
		}
		return total, nil
	}, function.Parameter{Name: "list", Type: cty.List(element)})
}

// lengthFunction is sensitive only if the collection is, not for its elements.
func lengthFunction() function.Function {
	return define(cty.Number, func(args []cty.Value) (cty.Value, error) {
		value, marks := args[0].Unmark()
		switch ty := value.Type(); {
		case !value.IsKnown():
			return cty.UnknownVal(cty.Number).WithMarks(marks), nil
		case !value.IsNull() && ty == cty.String:
			return stdlib.Strlen(args[0])
		case !value.IsNull() && (ctyval.IsSequence(ty) || ctyval.IsMapping(ty)):
			return value.Length().WithMarks(marks), nil
		default:
			return cty.NilVal, function.NewArgErrorf(0, "%s has no length", ctyval.Describe(value))
		}
	}, anyParam("value"))
}

// lookupFunction takes any default, null too.
func lookupFunction() function.Function {
	fallback := anyParam("default")
	return function.New(&function.Spec{
		Params:   []function.Parameter{anyParam("map"), stringParam("key")},
		VarParam: &fallback,
		Type:     function.StaticReturnType(cty.DynamicPseudoType),
		Impl:     func(args []cty.Value, _ cty.Type) (cty.Value, error) { return Lookup(args) },
	})
}

// Lookup is the lookup() function.
func Lookup(args []cty.Value) (cty.Value, error) {
	switch {
	case len(args) > 3:
		return cty.NilVal, function.NewArgErrorf(3, "lookup takes a map, a key and one default")
	case !args[0].IsKnown():
		return cty.DynamicVal.WithSameMarks(args...), nil
	case args[0].IsNull() || !ctyval.IsMapping(args[0].Type()):
		return cty.NilVal, function.NewArgErrorf(0, "expected a map, but found %s", ctyval.Describe(args[0]))
	}
	if value, problems := hcl.Index(args[0], args[1], nil); !problems.HasErrors() {
		return value, nil
	}
	if len(args) == 3 {
		return args[2].WithSameMarks(args[0]), nil
	}
	return cty.NilVal, function.NewArgErrorf(1, "the map has no such key, and there is no default")
}

// distinctFunction compares only the elements whose hashes agree. cty's compares every pair.
func distinctFunction() function.Function {
	return function.New(&function.Spec{
		Params: stdlib.DistinctFunc.Params(),
		Type:   func(args []cty.Value) (cty.Type, error) { return args[0].Type(), nil },
		Impl: func(args []cty.Value, ty cty.Type) (cty.Value, error) {
			if !args[0].IsWhollyKnown() {
				return cty.UnknownVal(ty), nil
			}
			var kept []cty.Value
			seen := cty.NewValueSet(ty.ElementType())
			for _, element := range args[0].Elements() {
				if !seen.Has(element) {
					seen.Add(element)
					kept = append(kept, element)
				}
			}
			if kept == nil {
				return args[0], nil
			}
			return cty.ListVal(kept), nil
		},
	})
}

// coalesceFunction skips empty strings as well as null.
func coalesceFunction() function.Function {
	values := anyParam("values")
	values.AllowMarked = false
	return function.New(&function.Spec{
		VarParam: &values,
		Type:     stdlib.CoalesceFunc.ReturnTypeForValues,
		Impl: func(args []cty.Value, ty cty.Type) (cty.Value, error) {
			for _, arg := range args {
				if !arg.IsNull() && !arg.RawEquals(cty.StringVal("")) {
					if !arg.IsKnown() {
						return cty.UnknownVal(ty), nil
					}
					return convert.Convert(arg, ty)
				}
			}
			return cty.NilVal, errors.New("every argument is null or empty")
		},
	})
}

func indexFunction() function.Function {
	return define(cty.Number, func(args []cty.Value) (cty.Value, error) {
		if ty := args[0].Type(); !ty.IsListType() && !ty.IsTupleType() {
			return cty.NilVal, function.NewArgErrorf(0, "expected a list, but found %s", ctyval.Describe(args[0]))
		}
		for index, element := range args[0].Elements() {
			if equal := element.Equals(args[1]); !equal.IsKnown() {
				return cty.UnknownVal(cty.Number), nil
			} else if equal.True() {
				return index, nil
			}
		}
		return cty.NilVal, function.NewArgErrorf(1, "it is not in the list")
	}, function.Parameter{Name: "list", Type: cty.DynamicPseudoType}, function.Parameter{Name: "value", Type: cty.DynamicPseudoType})
}

func oneFunction() function.Function {
	return define(cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) {
		switch list, marks := args[0].Unmark(); {
		case !list.IsKnown() || !list.IsNull() && ctyval.IsSequence(list.Type()) && !list.Length().IsKnown():
			return cty.DynamicVal.WithMarks(marks), nil
		case list.IsNull() || !ctyval.IsSequence(list.Type()) || list.LengthInt() > 1:
			return cty.NilVal, function.NewArgErrorf(0, "expected a list or set of at most one element")
		case list.LengthInt() == 0:
			return cty.NullVal(cty.DynamicPseudoType).WithMarks(marks), nil
		default:
			return list.AsValueSlice()[0].WithMarks(marks), nil
		}
	}, anyParam("list"))
}
