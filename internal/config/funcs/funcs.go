// Package funcs has the functions that a configuration can call.
package funcs

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	ctyyaml "github.com/zclconf/go-cty-yaml"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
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
	OnPath      func(path string) // receives each absolute result of abspath() and pathexpand()
	Meter       Meter

	// Confine, if set, must allow each path. The functions then tell nothing of Environ.
	Confine func(path string) error
}

// Meter is the budget, for work that cannot be told from a function's arguments.
type Meter interface {
	Evaluate(hcl.Expression, *hcl.EvalContext) (cty.Value, hcl.Diagnostics)
	Spend(steps int64)
	YAML(src []byte) error
}

// Functions returns every function, by name.
func (h Host) Functions() map[string]function.Function {
	functions := pureFunctions()
	functions["env"] = h.envFunction()
	functions["sensitive"] = markFunction(func(value cty.Value) cty.Value {
		h.OnSensitive(value)
		return value.Mark(Sensitive)
	})
	functions["yamldecode"] = define(cty.DynamicPseudoType, h.yamlDecode, stringParam("string"))
	h.addFileFunctions(functions)
	h.guard(functions)
	h.addTemplateFunctions(functions)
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
		"sum":      define(cty.Number, sum, listParam("list", cty.Number)),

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
		"timecmp":     define(cty.Number, timeCompare, stringParam("a"), stringParam("b")),
		"title":       stdlib.TitleFunc,
		"trim":        stdlib.TrimFunc,
		"trimprefix":  stdlib.TrimPrefixFunc,
		"trimspace":   stdlib.TrimSpaceFunc,
		"trimsuffix":  stdlib.TrimSuffixFunc,
		"upper":       stdlib.UpperFunc,

		"alltrue":         define(cty.Bool, allTrue, listParam("list", cty.Bool)),
		"anytrue":         define(cty.Bool, anyTrue, listParam("list", cty.Bool)),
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
		"lookup":          variadic(cty.DynamicPseudoType, Lookup, anyParam("default"), anyParam("map"), function.Parameter{Name: "key", Type: cty.String, AllowMarked: true}),
		"matchkeys":       matchKeysFunction(),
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
		"transpose":       define(cty.Map(cty.List(cty.String)), transpose, function.Parameter{Name: "map", Type: cty.Map(cty.List(cty.String))}),
		"values":          stdlib.ValuesFunc,
		"zipmap":          stdlib.ZipmapFunc,

		"base64decode":     fallible(base64Decode),
		"base64encode":     transform(base64Encode),
		"base64gunzip":     fallible(base64Gunzip),
		"base64gzip":       fallible(base64Gzip),
		"csvdecode":        stdlib.CSVDecodeFunc,
		"jsondecode":       define(cty.DynamicPseudoType, jsonDecode, stringParam("string")),
		"jsonencode":       stdlib.JSONEncodeFunc,
		"textdecodebase64": transcoding(textDecode),
		"textencodebase64": transcoding(textEncode),
		"urldecode":        fallible(url.QueryUnescape),
		"urlencode":        transform(url.QueryEscape),
		"yamlencode":       ctyyaml.YAMLEncodeFunc,

		"cidrcontains": onNetwork(cty.Bool, cidrContains, stringParam("address")),
		"cidrhost":     onNetwork(cty.String, cidrHost, numberParam("hostnum")),
		"cidrnetmask":  onNetwork(cty.String, cidrNetmask),
		"cidrsubnet":   onNetwork(cty.String, cidrSubnet, numberParam("newbits"), numberParam("netnum")),
		"cidrsubnets":  variadic(cty.List(cty.String), withNetwork(cidrSubnets), numberParam("newbits"), stringParam("prefix")),

		"base64sha256": transform(digest(sha256.New, base64.StdEncoding.EncodeToString)),
		"base64sha512": transform(digest(sha512.New, base64.StdEncoding.EncodeToString)),
		"md5":          transform(digest(md5.New, hex.EncodeToString)),
		"rsadecrypt":   define(cty.String, rsaDecrypt, stringParam("ciphertext"), stringParam("key")),
		"sha1":         transform(digest(sha1.New, hex.EncodeToString)),
		"sha256":       transform(digest(sha256.New, hex.EncodeToString)),
		"sha512":       transform(digest(sha512.New, hex.EncodeToString)),
		"uuidv5":       define(cty.String, uuidV5, stringParam("namespace"), stringParam("name")),

		"can":      tryfunc.CanFunc,
		"try":      tryfunc.TryFunc,
		"tobool":   stdlib.MakeToFunc(cty.Bool),
		"tolist":   toCollection(cty.List(cty.DynamicPseudoType)),
		"tomap":    toCollection(cty.Map(cty.DynamicPseudoType)),
		"tonumber": stdlib.MakeToFunc(cty.Number),
		"toset":    toCollection(cty.Set(cty.DynamicPseudoType)),
		"tostring": stdlib.MakeToFunc(cty.String),

		"ephemeralasnull": markFunction(func(value cty.Value) cty.Value { return value }), // sbx has no ephemeral values
		"issensitive":     define(cty.Bool, isSensitive, anyParam("value")),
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

// variadic is define for a function that takes any number of rest after its params.
func variadic(result cty.Type, call func(args []cty.Value) (cty.Value, error), rest function.Parameter, params ...function.Parameter) function.Function {
	return function.New(&function.Spec{
		Params:   params,
		VarParam: &rest,
		Type:     function.StaticReturnType(result),
		Impl:     func(args []cty.Value, _ cty.Type) (cty.Value, error) { return call(args) },
	})
}

func numberParam(name string) function.Parameter {
	return function.Parameter{Name: name, Type: cty.Number}
}

func listParam(name string, element cty.Type) function.Parameter {
	return function.Parameter{Name: name, Type: cty.List(element)}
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

func isSensitive(args []cty.Value) (cty.Value, error) {
	if !args[0].IsKnown() {
		return cty.UnknownVal(cty.Bool), nil
	}
	return cty.BoolVal(args[0].HasMark(Sensitive)), nil
}

func timeCompare(args []cty.Value) (cty.Value, error) {
	var times [2]time.Time
	for i := range times {
		var err error
		if times[i], err = time.Parse(time.RFC3339, args[i].AsString()); err != nil {
			return cty.NilVal, function.NewArgErrorf(i, `%q is not a time in RFC 3339, such as "2030-01-31T12:00:00Z"`, args[i].AsString())
		}
	}
	return cty.NumberIntVal(int64(times[0].Compare(times[1]))), nil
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
