package funcs

import (
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/gocty"

	"github.com/sbx-provisioner/sbx/internal/envfile"
)

func (h Host) envFileFunction(read func(name string) (string, error)) function.Function {
	return function.New(&function.Spec{
		Params:   []function.Parameter{stringParam("path")},
		VarParam: &function.Parameter{Name: "variables", Type: cty.Map(cty.String)},
		Type:     function.StaticReturnType(cty.Map(cty.String)),
		Impl: func(args []cty.Value, result cty.Type) (cty.Value, error) {
			var given map[string]string
			switch {
			case len(args) > 2:
				return cty.NilVal, function.NewArgErrorf(2, "envfile takes a path and one map of variables")
			case len(args) == 2 && !args[1].IsWhollyKnown():
				return cty.UnknownVal(result), nil
			case len(args) == 2 && gocty.FromCtyValue(args[1], &given) != nil:
				return cty.NilVal, function.NewArgErrorf(1, "a variable cannot be null")
			}
			content, err := read(args[0].AsString())
			if err != nil {
				return cty.NilVal, function.NewArgError(0, err)
			}
			values, err := envfile.Parse(content, func(name string) (string, bool) {
				value, set := h.Environ[name]
				if !set {
					value, set = given[name]
				}
				return value, set
			})
			if err != nil {
				return cty.NilVal, function.NewArgErrorf(0, "%s: %s", args[0].AsString(), err)
			}
			return gocty.ToCtyValue(values, result)
		},
	})
}
