package config

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// existing makes a reader of the path of something that is on this machine.
func existing(what string, is func(fs.FileMode) bool) func(field, cty.Value) string {
	return func(f field, value cty.Value) string {
		name := f.hostPath(value)
		if info, err := os.Stat(name); err != nil {
			f.failf("Cannot use %s: %v. A relative path starts at the file that holds it.", name, withoutPath(err))
		} else if !is(info.Mode()) {
			f.failf("%s is not %s.", name, what)
		}
		return name
	}
}

// workspacePath cleans name, and reports whether it is inside the workspace.
func workspacePath(name string) (string, bool) {
	name = path.Clean(name)
	return name, name != "." && fs.ValidPath(name) && !strings.Contains(name, "\x00")
}

// hostPath reads a path on this machine, and makes it absolute.
func (f field) hostPath(value cty.Value) string {
	path := f.word(value)
	if path == model.Unknown {
		return path
	}
	path, err := f.absolute(f.expr.doc.dir, path)
	if err != nil {
		f.failf("%s.", sentence(err.Error()))
	}
	return path
}

func (c *Config) absolute(dir, path string) (string, error) {
	path, err := c.expandHome(path)
	if err == nil && !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Clean(path), err
}

func (c *Config) expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	home := c.environ["HOME"]
	if home == "" {
		return "", fmt.Errorf("cannot expand the ~ in %q, because HOME is not set", path)
	}
	return filepath.Join(home, path[1:]), nil
}
