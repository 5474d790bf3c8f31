package config

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"maps"
	"os"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
)

// folder serves the functions whose relative paths start at dir.
type folder struct {
	config *Config
	dir    string
}

func (f *folder) addFunctions(functions map[string]function.Function) {
	read := remembered(f.read)
	functions["abspath"] = fallible(f.absolute)
	functions["pathexpand"] = fallible(f.config.expandHome)
	functions["file"] = fallible(func(name string) (string, error) {
		content, err := read(name)
		if err == nil && !utf8.ValidString(content) {
			err = fmt.Errorf("%s is not UTF-8 text; use filebase64, or the source of a file block", name)
		}
		return content, err
	})
	functions["filebase64"] = fallible(func(name string) (string, error) {
		content, err := read(name)
		return base64Encode(content), err
	})
	for name, newHash := range map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New} {
		functions["file"+name] = fallible(remembered(func(name string) (string, error) { return f.digest(name, newHash()) }))
	}
	functions["fileexists"] = define(cty.Bool, f.exists, stringParam("path"))
	functions["fileset"] = define(cty.Set(cty.String), f.glob, stringParam("path"), stringParam("pattern"))

	// Templates cannot call templatefile, so they cannot recurse.
	inTemplates := maps.Clone(functions)
	parse := remembered(f.parseTemplate)
	functions["templatefile"] = define(cty.String, func(args []cty.Value) (cty.Value, error) {
		template, err := parse(args[0].AsString())
		if err != nil {
			return cty.NilVal, function.NewArgError(0, err)
		}
		return f.config.spending.render(template, args[1], inTemplates)
	}, stringParam("path"), function.Parameter{Name: "variables", Type: cty.DynamicPseudoType})
}

// remembered reads each file once, so that apply sees what the plan saw.
func remembered[T any](read func(name string) (T, error)) func(string) (T, error) {
	known := map[string]T{}
	return func(name string) (T, error) {
		if value, found := known[name]; found {
			return value, nil
		}
		value, err := read(name)
		if err == nil {
			known[name] = value
		}
		return value, err
	}
}

func (f *folder) absolute(name string) (string, error) { return f.config.absolute(f.dir, name) }

// regular resolves name, and refuses pipes and devices, which may never end.
func (f *folder) regular(name string) (string, error) {
	path, err := f.absolute(name)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, withoutPath(err))
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return path, nil
}

func (f *folder) read(name string) (string, error) {
	path, err := f.regular(name)
	if err != nil {
		return "", err
	}
	content, err := readLimited(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, withoutPath(err))
	}
	return string(content), nil
}

func (f *folder) digest(name string, h hash.Hash) (string, error) {
	path, err := f.regular(name)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(h, file)
	return hex.EncodeToString(h.Sum(nil)), err
}

func (f *folder) exists(args []cty.Value) (cty.Value, error) {
	_, err := f.regular(args[0].AsString())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return cty.False, nil
	}
	return cty.True, err
}

func (f *folder) glob(args []cty.Value) (cty.Value, error) {
	dir, err := f.absolute(args[0].AsString())
	if err != nil {
		return cty.NilVal, function.NewArgError(0, err)
	}
	pattern := strings.TrimPrefix(args[1].AsString(), "./")
	names, err := doublestar.Glob(os.DirFS(dir), pattern, doublestar.WithFilesOnly(), doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	if err != nil {
		return cty.NilVal, function.NewArgError(1, err)
	}
	if len(names) == 0 {
		return cty.SetValEmpty(cty.String), nil
	}
	values := make([]cty.Value, len(names))
	for i, name := range names {
		values[i] = cty.StringVal(name)
	}
	return cty.SetVal(values), nil
}

func (f *folder) parseTemplate(name string) (hcl.Expression, error) {
	content, err := f.read(name)
	if err != nil {
		return nil, err
	}
	src, err := cleanText([]byte(content))
	if err == nil && nestsTooDeep(src, frameTemplate) {
		err = errTooDeep
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	template, problems := hclsyntax.ParseTemplate(src, name, hcl.InitialPos)
	if problems.HasErrors() {
		return nil, templateError(problems)
	}
	return template, nil
}

func (b *budget) render(template hcl.Expression, variables cty.Value, functions map[string]function.Function) (cty.Value, error) {
	if !isMapping(variables.Type()) {
		return cty.NilVal, function.NewArgErrorf(1, "expected a map, but found %s", describe(variables))
	}
	context := &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: functions}
	maps.Copy(context.Variables, variables.AsValueMap())
	value, problems := b.evaluate(template, context)
	if problems.HasErrors() {
		return cty.NilVal, templateError(problems)
	}
	return convert.Convert(value, cty.String)
}

// templateError drops the full stop, since HCL adds one to a function's error.
func templateError(problems hcl.Diagnostics) error {
	return errors.New(strings.TrimSuffix(problems[0].Error(), "."))
}
