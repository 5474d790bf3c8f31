package config

import (
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// existing makes a reader of the path of something that is on this machine.
func existing(what string, is func(fs.FileMode) bool) func(field, cty.Value) string {
	return func(f field, value cty.Value) string {
		name := f.hostPath(value)
		if info, err := os.Stat(name); err != nil {
			f.failf("Cannot use %s: %v. A relative path starts at the file that holds it.", name, hostpath.Cause(err))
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
	path, err := funcs.Host{Dir: f.expr.doc.dir, Environ: f.environ}.Abs(path)
	if err != nil {
		f.failf("%s", diag.Sentence(err.Error()))
	}
	return path
}

// functionsIn returns the functions for the files of one folder.
func (c *Config) functionsIn(dir string) *hcl.EvalContext {
	if c.folders[dir] == nil {
		host := funcs.Host{Dir: dir, Environ: c.environ, OnSensitive: c.secrets.addValue, OnRead: c.noteRead, Meter: meter{c}}
		c.folders[dir] = &hcl.EvalContext{Functions: host.Functions()}
	}
	return c.folders[dir]
}

// meter is the budget of whichever run is evaluating, since functions outlive a run.
type meter struct{ c *Config }

func (m meter) Spend(steps int64)     { m.c.spending.Spend(steps) }
func (m meter) YAML(src []byte) error { return m.c.spending.YAML(src) }

func (m meter) Evaluate(e hcl.Expression, context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	return m.c.spending.Evaluate(e, context)
}
