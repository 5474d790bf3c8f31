// Package ctyval inspects and converts cty values.
package ctyval

import "github.com/zclconf/go-cty/cty"

// Describe names a value's type, with an article.
func Describe(value cty.Value) string {
	switch ty := value.Type(); {
	case value.IsNull():
		return "null"
	case ty.IsTupleType(), ty.IsListType():
		return "a list"
	case ty.IsObjectType(), ty.IsMapType():
		return "a map"
	case ty.IsSetType():
		return "a set"
	default:
		return "a " + ty.FriendlyName()
	}
}

// IsSequence reports whether a type is a tuple, a list or a set.
func IsSequence(ty cty.Type) bool { return ty.IsTupleType() || ty.IsListType() || ty.IsSetType() }

// IsMapping reports whether a type is an object or a map.
func IsMapping(ty cty.Type) bool { return ty.IsObjectType() || ty.IsMapType() }

// Uniform turns a tuple or object whose elements have one type into a list or
// map, on its way to the collection type target. cty's own search for a common
// type is quadratic: over a second for 10,000 strings.
func Uniform(value cty.Value, target cty.Type) cty.Value {
	ty := value.Type()
	if !target.IsCollectionType() || !ty.IsTupleType() && !ty.IsObjectType() ||
		value.IsMarked() || !value.IsKnown() || value.IsNull() || value.LengthInt() == 0 {
		return value
	}
	elements := value.AsValueSlice()
	for _, element := range elements {
		if element.Type().HasDynamicTypes() || !element.Type().Equals(elements[0].Type()) {
			return value
		}
	}
	if ty.IsObjectType() {
		return cty.MapVal(value.AsValueMap())
	}
	return cty.ListVal(elements)
}

// Text returns a string that is known, whatever its marks.
func Text(value cty.Value) (string, bool) {
	value, _ = value.Unmark()
	if value.Type() != cty.String || !value.IsKnown() || value.IsNull() {
		return "", false
	}
	return value.AsString(), true
}
