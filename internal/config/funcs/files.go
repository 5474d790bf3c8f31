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
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

func (h Host) addFileFunctions(functions map[string]function.Function) {
	read := cached(h.read)
	functions["abspath"] = fallible(h.Abs)
	functions["pathexpand"] = fallible(func(path string) (string, error) {
		if strings.HasPrefix(path, "~") && !startsAtHome(path) {
			return "", errors.New("only your own home can be expanded, as in ~/NAME")
		}
		return h.expandHome(path)
	})
	functions["file"] = fallible(func(name string) (string, error) {
		content, err := read(name)
		if err == nil && !utf8.ValidString(content) {
			err = fmt.Errorf("%s is not UTF-8 text; use filebase64, or the source of a file block", name)
		}
		return content, err
	})
	functions["envfile"] = h.envFileFunction(read)
	functions["filebase64"] = encoded(read, base64Encode)
	for name, newHash := range map[string]func() hash.Hash{"md5": md5.New, "sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New} {
		sum := cached(func(name string) (string, error) { return h.digest(name, newHash()) })
		functions["file"+name] = encoded(sum, func(sum string) string { return hex.EncodeToString([]byte(sum)) })
		if name == "sha256" || name == "sha512" {
			functions["filebase64"+name] = encoded(sum, base64Encode)
		}
	}
	functions["fileexists"] = define(cty.Bool, h.exists, stringParam("path"))
	functions["fileset"] = define(cty.Set(cty.String), h.fileset, stringParam("path"), stringParam("pattern"))
}

func encoded(read func(name string) (string, error), encode func(string) string) function.Function {
	return fallible(func(name string) (string, error) {
		content, err := read(name)
		return encode(content), err
	})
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
	if path = filepath.Clean(hostpath.Join(h.Dir, path)); err == nil && h.Confine != nil {
		err = h.Confine(path)
	}
	return path, err
}

func startsAtHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }

func (h Host) expandHome(path string) (string, error) {
	if !startsAtHome(path) {
		return path, nil
	}
	if h.Confine != nil {
		return "", ErrConfined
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
	return string(sum.Sum(nil)), err
}

func (h Host) exists(args []cty.Value) (cty.Value, error) {
	_, err := h.regular(args[0].AsString())
	if errors.Is(err, fs.ErrNotExist) {
		return cty.False, nil
	}
	return cty.True, err
}
