package funcs

import (
	"errors"
	"path/filepath"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
)

// ErrConfined is for what would tell a module from git about the host.
var ErrConfined = errors.New("a module from git cannot read the host's variables, its home among them; the caller can pass the value in a variable")

// guard adapts the functions that make paths or tell of the host. Those that read a file
// need no more, since they get its path from [Host.Abs].
func (h Host) guard(functions map[string]function.Function) {
	if h.Confine != nil {
		functions["env"] = wrap(h.envFunction(), func([]cty.Value) (cty.Value, error) { return cty.NilVal, function.NewArgError(0, ErrConfined) })
		return
	}
	for _, name := range []string{"abspath", "pathexpand"} {
		plain := functions[name]
		functions[name] = wrap(plain, func(args []cty.Value) (cty.Value, error) {
			result, err := plain.Call(args)
			if err != nil {
				return result, err
			}
			if path, ok := ctyval.Text(result); ok && h.OnPath != nil && filepath.IsAbs(path) {
				h.OnPath(filepath.Clean(path))
			}
			return result, nil
		})
	}
}

// hides reports whether a path is to be passed over in silence. An error would tell can() what is there.
func (h Host) hides(path string) bool { return h.Confine != nil && h.Confine(path) != nil }

// wrap makes a function that takes and returns what f does.
func wrap(f function.Function, call func(args []cty.Value) (cty.Value, error)) function.Function {
	return function.New(&function.Spec{
		Description: f.Description(), Params: f.Params(), VarParam: f.VarParam(), Type: f.ReturnTypeForValues,
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) },
	})
}
