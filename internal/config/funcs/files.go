package funcs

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
	"maps"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

func (h Host) addFileFunctions(functions map[string]function.Function) {
	read := cached(h.read)
	functions["abspath"] = fallible(h.Abs)
	functions["pathexpand"] = fallible(h.expandHome)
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
		functions["file"+name] = fallible(cached(func(name string) (string, error) { return h.digest(name, newHash()) }))
	}
	functions["fileexists"] = define(cty.Bool, h.exists, stringParam("path"))
	functions["fileset"] = define(cty.Set(cty.String), h.glob, stringParam("path"), stringParam("pattern"))

	// Templates cannot call templatefile, so they cannot recurse.
	inTemplates := maps.Clone(functions)
	parse := cached(h.parseTemplate)
	functions["templatefile"] = define(cty.String, func(args []cty.Value) (cty.Value, error) {
		template, err := parse(args[0].AsString())
		if err != nil {
			return cty.NilVal, function.NewArgError(0, err)
		}
		return h.render(template, args[1], inTemplates)
	}, stringParam("path"), function.Parameter{Name: "variables", Type: cty.DynamicPseudoType})
}

// cached reads each file once, so that apply sees what the plan saw.
func cached[T any](read func(name string) (T, error)) func(string) (T, error) {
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

// Abs expands a leading ~, and makes a path absolute.
func (h Host) Abs(path string) (string, error) {
	path, err := h.expandHome(path)
	return filepath.Clean(hostpath.Join(h.Dir, path)), err
}

func (h Host) expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	home := h.Environ["HOME"]
	if home == "" {
		return "", fmt.Errorf("cannot expand the ~ in %q, because HOME is not set", path)
	}
	return filepath.Join(home, path[1:]), nil
}

// regular resolves name, and refuses pipes and devices, which may never end.
func (h Host) regular(name string) (string, error) {
	path, err := h.Abs(name)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, hostpath.Cause(err))
	}
	if !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path)
	}
	return path, nil
}

func (h Host) read(name string) (string, error) {
	path, err := h.regular(name)
	if err != nil {
		return "", err
	}
	content, err := hclscan.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s: %w", path, hostpath.Cause(err))
	}
	h.OnRead(path, content)
	return string(content), nil
}

func (h Host) digest(name string, sum hash.Hash) (string, error) {
	path, err := h.regular(name)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

func (h Host) exists(args []cty.Value) (cty.Value, error) {
	_, err := h.regular(args[0].AsString())
	if hostpath.IsMissing(err) {
		return cty.False, nil
	}
	return cty.True, err
}

func (h Host) glob(args []cty.Value) (cty.Value, error) {
	dir, err := h.Abs(args[0].AsString())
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

func (h Host) parseTemplate(name string) (hcl.Expression, error) {
	content, err := h.read(name)
	if err != nil {
		return nil, err
	}
	src, err := hclscan.CleanText([]byte(content))
	if err == nil && hclscan.NestsTooDeep(src, hclscan.InTemplate) {
		err = hclscan.ErrTooDeep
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

func (h Host) render(template hcl.Expression, variables cty.Value, functions map[string]function.Function) (cty.Value, error) {
	if !ctyval.IsMapping(variables.Type()) {
		return cty.NilVal, function.NewArgErrorf(1, "expected a map, but found %s", ctyval.Describe(variables))
	}
	context := &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: functions}
	maps.Copy(context.Variables, variables.AsValueMap())
	value, problems := h.Evaluate(template, context)
	if problems.HasErrors() {
		return cty.NilVal, templateError(problems)
	}
	return convert.Convert(value, cty.String)
}

// templateError drops the full stop, since HCL adds one to a function's error.
func templateError(problems hcl.Diagnostics) error {
	return errors.New(strings.TrimSuffix(problems[0].Error(), "."))
}
