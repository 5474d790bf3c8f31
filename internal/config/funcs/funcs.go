// Package funcs has the functions that a configuration can call.
package funcs

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"net/url"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

// mark is the type of this package's cty mark.
type mark string

// Sensitive marks a value that must not be stored or shown.
const Sensitive mark = "sensitive"

// Host is what the functions can reach outside their arguments.
type Host struct {
	Dir         string // where relative paths start
	Environ     map[string]string
	OnSensitive func(cty.Value) // receives each argument of sensitive()
	OnRead      func(path string, content []byte)
	// Evaluate evaluates the template that templatefile() has read.
	Evaluate func(hcl.Expression, *hcl.EvalContext) (cty.Value, hcl.Diagnostics)
}

// Functions returns every function, by name.
func (h Host) Functions() map[string]function.Function {
	functions := pureFunctions()
	functions["env"] = h.envFunction()
	functions["sensitive"] = markFunction(func(value cty.Value) cty.Value {
		h.OnSensitive(value)
		return value.Mark(Sensitive)
	})
	h.addFileFunctions(functions)
	return functions
}

func pureFunctions() map[string]function.Function {
	return map[string]function.Function{
		"abs":      stdlib.AbsoluteFunc,
		"ceil":     stdlib.CeilFunc,
		"floor":    stdlib.FloorFunc,
		"log":      stdlib.LogFunc,
		"max":      stdlib.MaxFunc,
		"min":      stdlib.MinFunc,
		"parseint": stdlib.ParseIntFunc,
		"pow":      stdlib.PowFunc,
		"signum":   stdlib.SignumFunc,
		"sum":      reduction(cty.Number, cty.Zero, cty.Value.Add),

		"basename":    transform(filepath.Base),
		"chomp":       stdlib.ChompFunc,
		"dirname":     transform(filepath.Dir),
		"endswith":    predicate(strings.HasSuffix),
		"format":      stdlib.FormatFunc,
		"formatdate":  stdlib.FormatDateFunc,
		"formatlist":  stdlib.FormatListFunc,
		"indent":      stdlib.IndentFunc,
		"join":        stdlib.JoinFunc,
		"lower":       stdlib.LowerFunc,
		"regex":       stdlib.RegexFunc,
		"regexall":    stdlib.RegexAllFunc,
		"replace":     replaceFunction(),
		"split":       stdlib.SplitFunc,
		"startswith":  predicate(strings.HasPrefix),
		"strcontains": predicate(strings.Contains),
		"strrev":      stdlib.ReverseFunc,
		"substr":      stdlib.SubstrFunc,
		"timeadd":     stdlib.TimeAddFunc,
		"title":       stdlib.TitleFunc,
		"trim":        stdlib.TrimFunc,
		"trimprefix":  stdlib.TrimPrefixFunc,
		"trimspace":   stdlib.TrimSpaceFunc,
		"trimsuffix":  stdlib.TrimSuffixFunc,
		"upper":       stdlib.UpperFunc,

		"alltrue":         reduction(cty.Bool, cty.True, cty.Value.And),
		"anytrue":         reduction(cty.Bool, cty.False, cty.Value.Or),
		"chunklist":       stdlib.ChunklistFunc,
		"coalesce":        coalesceFunction(),
		"coalescelist":    stdlib.CoalesceListFunc,
		"compact":         stdlib.CompactFunc,
		"concat":          stdlib.ConcatFunc,
		"contains":        stdlib.ContainsFunc,
		"distinct":        distinctFunction(),
		"element":         stdlib.ElementFunc,
		"flatten":         stdlib.FlattenFunc,
		"index":           indexFunction(),
		"keys":            stdlib.KeysFunc,
		"length":          lengthFunction(),
		"lookup":          lookupFunction(),
		"merge":           stdlib.MergeFunc,
		"one":             oneFunction(),
		"range":           stdlib.RangeFunc,
		"reverse":         stdlib.ReverseListFunc,
		"setintersection": stdlib.SetIntersectionFunc,
		"setproduct":      stdlib.SetProductFunc,
		"setsubtract":     stdlib.SetSubtractFunc,
		"setunion":        stdlib.SetUnionFunc,
		"slice":           stdlib.SliceFunc,
		"sort":            stdlib.SortFunc,
		"values":          stdlib.ValuesFunc,
		"zipmap":          stdlib.ZipmapFunc,

		"base64decode": fallible(base64Decode),
		"base64encode": transform(base64Encode),
		"csvdecode":    stdlib.CSVDecodeFunc,
		"jsondecode":   jsonDecodeFunction(),
		"jsonencode":   stdlib.JSONEncodeFunc,
		"urlencode":    transform(url.QueryEscape),

		"base64sha256": transform(digest(sha256.New, base64.StdEncoding.EncodeToString)),
		"base64sha512": transform(digest(sha512.New, base64.StdEncoding.EncodeToString)),
		"md5":          transform(digest(md5.New, hex.EncodeToString)),
		"sha1":         transform(digest(sha1.New, hex.EncodeToString)),
		"sha256":       transform(digest(sha256.New, hex.EncodeToString)),
		"sha512":       transform(digest(sha512.New, hex.EncodeToString)),

		"can":      tryfunc.CanFunc,
		"try":      tryfunc.TryFunc,
		"tobool":   stdlib.MakeToFunc(cty.Bool),
		"tolist":   toCollection(cty.List(cty.DynamicPseudoType)),
		"tomap":    toCollection(cty.Map(cty.DynamicPseudoType)),
		"tonumber": stdlib.MakeToFunc(cty.Number),
		"toset":    toCollection(cty.Set(cty.DynamicPseudoType)),
		"tostring": stdlib.MakeToFunc(cty.String),

		"nonsensitive": markFunction(func(value cty.Value) cty.Value {
			// Elements that have their own mark stay sensitive.
			value, marks := value.Unmark()
			delete(marks, Sensitive)
			return value.WithMarks(marks)
		}),
	}
}

// define makes a function with a fixed result type.
func define(result cty.Type, call func(args []cty.Value) (cty.Value, error), params ...function.Parameter) function.Function {
	return function.New(&function.Spec{
		Params: params,
		Type:   function.StaticReturnType(result),
		Impl:   func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) },
	})
}

func stringParam(name string) function.Parameter {
	return function.Parameter{Name: name, Type: cty.String}
}

// anyParam passes a value on as it is: null, unknown or sensitive.
func anyParam(name string) function.Parameter {
	return function.Parameter{
		Name: name, Type: cty.DynamicPseudoType,
		AllowNull: true, AllowUnknown: true, AllowDynamicType: true, AllowMarked: true,
	}
}

func fallible(change func(string) (string, error)) function.Function {
	return define(cty.String, func(args []cty.Value) (cty.Value, error) {
		text, err := change(args[0].AsString())
		if err != nil {
			return cty.NilVal, function.NewArgError(0, err)
		}
		return cty.StringVal(text), nil
	}, stringParam("string"))
}

func transform(change func(string) string) function.Function {
	return fallible(func(text string) (string, error) { return change(text), nil })
}

func predicate(holds func(text, part string) bool) function.Function {
	return define(cty.Bool, func(args []cty.Value) (cty.Value, error) {
		return cty.BoolVal(holds(args[0].AsString(), args[1].AsString())), nil
	}, stringParam("string"), stringParam("part"))
}

func markFunction(change func(cty.Value) cty.Value) function.Function {
	return define(cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) { return change(args[0]), nil }, anyParam("value"))
}

func digest(newHash func() hash.Hash, encode func([]byte) string) func(string) string {
	return func(text string) string {
		h := newHash()
		h.Write([]byte(text))
		return encode(h.Sum(nil))
	}
}

func base64Encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func base64Decode(text string) (string, error) {
	decoded, err := base64.StdEncoding.DecodeString(text)
	if err == nil && !utf8.Valid(decoded) {
		err = errors.New("the result is not UTF-8 text")
	}
	return string(decoded), err
}

// replaceFunction treats a search string between slashes as a regular expression.
func replaceFunction() function.Function {
	return define(cty.String, func(args []cty.Value) (cty.Value, error) {
		if pattern, ok := BetweenSlashes(args[1].AsString()); ok {
			return stdlib.RegexReplace(args[0], cty.StringVal(pattern), args[2])
		}
		return stdlib.Replace(args[0], args[1], args[2])
	}, stringParam("string"), stringParam("search"), stringParam("replacement"))
}

// BetweenSlashes returns the regular expression in a search string of replace(), if it is one.
func BetweenSlashes(search string) (string, bool) {
	if len(search) > 1 && search[0] == '/' && search[len(search)-1] == '/' {
		return search[1 : len(search)-1], true
	}
	return search, false
}

func jsonDecodeFunction() function.Function {
	return define(cty.DynamicPseudoType, func(args []cty.Value) (cty.Value, error) {
		if _, tooDeep := hclscan.JSON([]byte(args[0].AsString()), false); tooDeep >= 0 {
			return cty.NilVal, function.NewArgError(0, hclscan.ErrTooDeep)
		}
		return stdlib.JSONDecode(args[0])
	}, stringParam("string"))
}

func (h Host) envFunction() function.Function {
	return function.New(&function.Spec{
		Params:   []function.Parameter{stringParam("name")},
		VarParam: &function.Parameter{Name: "default", Type: cty.String, AllowNull: true},
		Type:     function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			name := args[0].AsString()
			switch value, set := h.Environ[name]; {
			case len(args) > 2:
				return cty.NilVal, function.NewArgErrorf(2, "env takes a name and one default")
			case set:
				return cty.StringVal(value), nil
			case len(args) == 2:
				return args[1], nil
			default:
				return cty.NilVal, function.NewArgErrorf(0, "%s is not set; export it, or give a default as the second argument", name)
			}
		},
	})
}
