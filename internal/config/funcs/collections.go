package funcs

import (
	"errors"
	"slices"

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

func listOf(element cty.Type, values []cty.Value) cty.Value {
	if len(values) == 0 {
		return cty.ListValEmpty(element)
	}
	return cty.ListVal(values)
}

func stringValues(texts []string) []cty.Value {
	values := make([]cty.Value, len(texts))
	for i, text := range texts {
		values[i] = cty.StringVal(text)
	}
	return values
}

func sum(args []cty.Value) (cty.Value, error) {
	numbers := args[0].AsValueSlice()
	if len(numbers) == 0 || slices.ContainsFunc(numbers, cty.Value.IsNull) {
		return cty.NilVal, function.NewArgErrorf(0, "it must hold at least one number, and no null")
	}
	total := numbers[0]
	for _, number := range numbers[1:] {
		total = total.Add(number)
	}
	return total, nil
}

// allTrue and anyTrue count null as false.
func allTrue(args []cty.Value) (cty.Value, error) {
	for _, value := range args[0].Elements() {
		if !value.IsKnown() {
			return cty.UnknownVal(cty.Bool), nil
		}
		if value.IsNull() || value.False() {
			return cty.False, nil
		}
	}
	return cty.True, nil
}

func anyTrue(args []cty.Value) (cty.Value, error) {
	found := cty.False
	for _, value := range args[0].Elements() {
		if !value.IsKnown() {
			found = cty.UnknownVal(cty.Bool)
		} else if !value.IsNull() && value.True() {
			return cty.True, nil
		}
	}
	return found, nil
}

func transpose(args []cty.Value) (cty.Value, error) {
	if !args[0].IsWhollyKnown() {
		return cty.UnknownVal(args[0].Type()), nil
	}
	keysOf := map[string][]cty.Value{}
	for key, list := range args[0].Elements() { // in order, so each list of keys is sorted
		if list.IsNull() || slices.ContainsFunc(list.AsValueSlice(), cty.Value.IsNull) {
			return cty.NilVal, function.NewArgErrorf(0, "it has null under %q", key.AsString())
		}
		for _, value := range list.Elements() {
			keysOf[value.AsString()] = append(keysOf[value.AsString()], key)
		}
	}
	if len(keysOf) == 0 {
		return cty.MapValEmpty(cty.List(cty.String)), nil
	}
	lists := make(map[string]cty.Value, len(keysOf))
	for value, keys := range keysOf {
		lists[value] = cty.ListVal(keys)
	}
	return cty.MapVal(lists), nil
}

func matchKeysFunction() function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{
			listParam("values", cty.DynamicPseudoType), listParam("keys", cty.DynamicPseudoType), listParam("search", cty.DynamicPseudoType),
		},
		Type: func(args []cty.Value) (cty.Type, error) { return args[0].Type(), nil },
		Impl: matchKeys,
	})
}

func matchKeys(args []cty.Value, ty cty.Type) (cty.Value, error) {
	values, lists := args[0].AsValueSlice(), slices.Clone(args[1:])
	common, _ := convert.UnifyUnsafe([]cty.Type{lists[0].Type(), lists[1].Type()})
	switch {
	case common == cty.NilType:
		return cty.NilVal, function.NewArgErrorf(2, "its elements must have the type of the keys")
	case len(values) != lists[0].LengthInt():
		return cty.NilVal, function.NewArgErrorf(1, "there must be as many keys as values")
	case !cty.TupleVal(args).IsWhollyKnown():
		return cty.UnknownVal(ty), nil
	}
	for i := range lists {
		var err error
		if lists[i], err = convert.Convert(lists[i], common); err != nil {
			return cty.NilVal, function.NewArgError(i+1, err)
		}
	}
	wanted := cty.NewValueSet(lists[1].Type().ElementType())
	for _, key := range lists[1].Elements() {
		wanted.Add(key)
	}
	var matches []cty.Value
	for i, key := range lists[0].AsValueSlice() {
		if lists[1].LengthInt() > 0 && wanted.Has(key) {
			matches = append(matches, values[i])
		}
	}
	return listOf(ty.ElementType(), matches), nil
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
	var fallback cty.Value
	if len(args) == 3 {
		fallback = args[2]
		if ty := args[0].Type(); ty.IsMapType() {
			var err error
			if fallback, err = convert.Convert(fallback, ty.ElementType()); err != nil {
				return cty.NilVal, function.NewArgErrorf(2, "it must have the type of the map's elements: %s", err)
			}
		}
	}
	key, marks := args[1].Unmark()
	if value, problems := hcl.Index(args[0], key, nil); !problems.HasErrors() {
		return value.WithMarks(marks), nil
	}
	if len(args) == 3 {
		return fallback.WithSameMarks(args[0], args[1]), nil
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
		switch list, marks := spreadSensitive(args[0]).Unmark(); {
		case !list.IsKnown() || !list.IsNull() && ctyval.IsSequence(list.Type()) && !list.Length().IsKnown():
			return cty.DynamicVal.WithMarks(marks), nil
		case list.IsNull() || !ctyval.IsSequence(list.Type()) || list.LengthInt() > 1:
			return cty.NilVal, function.NewArgErrorf(0, "expected a list or set of at most one element")
		case list.LengthInt() == 0 && list.Type().IsCollectionType():
			return cty.NullVal(list.Type().ElementType()).WithMarks(marks), nil
		case list.LengthInt() == 0:
			return cty.NullVal(cty.DynamicPseudoType).WithMarks(marks), nil
		default:
			return list.AsValueSlice()[0].WithMarks(marks), nil
		}
	}, anyParam("list"))
}

// spreadSensitive makes a value sensitive as a whole if a part is. Other marks stay where they are.
func spreadSensitive(value cty.Value) cty.Value {
	if !value.HasMarkDeep(Sensitive) {
		return value
	}
	bare, paths := value.UnmarkDeepWithPaths()
	for _, marked := range paths {
		delete(marked.Marks, Sensitive)
	}
	return bare.MarkWithPaths(slices.DeleteFunc(paths, func(marked cty.PathValueMarks) bool { return len(marked.Marks) == 0 })).Mark(Sensitive)
}
