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
		if *f.failed {
			return name
		}
		if info, err := os.Stat(name); err != nil {
			f.failf("Cannot use %s: %v. A relative path starts at the file that holds it.", name, hostpath.Cause(err))
		} else if !is(info.Mode()) {
			f.failf("%s is not %s.", name, what)
		} else if info.IsDir() && is(0) { // a folder that stands for its files, whose links are followed
			f.refuse(f.checkFolder(f.confinement(), name))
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
	path, err := f.hostOf(folder{f.expr.doc.dir, f.confinement()}).Abs(path)
	switch {
	case f.confinement() == nil && err != nil:
		f.failf("%s", diag.Sentence(err.Error()))
	case err != nil:
		f.refuse(err)
	default:
		f.refuse(f.checkPath(f.confinement(), path))
	}
	return path
}

// folder is where an expression's relative paths start, and what it may read.
type folder struct {
	dir         string
	confinement *confinement
}

func (c *Config) hostOf(in folder) funcs.Host {
	host := funcs.Host{Dir: in.dir, Environ: c.environ, OnSensitive: c.secrets.addValue, OnRead: c.noteRead, Meter: meter{c}}
	host.OnPath = func(path string) { put(&c.hostPaths, path, true) }
	if in.confinement != nil {
		host.Environ, host.Confine = nil, func(path string) error { return c.running.checkRead(in.confinement, path) }
	}
	return host
}

// functionsIn returns the functions for the files of one folder.
func (c *Config) functionsIn(in folder) *hcl.EvalContext {
	if c.folders[in] == nil {
		c.folders[in] = &hcl.EvalContext{Functions: c.hostOf(in).Functions()}
	}
	return c.folders[in]
}

// meter is the budget of whichever run is evaluating, since functions outlive a run.
type meter struct{ c *Config }

func (m meter) Spend(steps int64)     { m.c.running.budget.Spend(steps) }
func (m meter) YAML(src []byte) error { return m.c.running.budget.YAML(src) }

func (m meter) Evaluate(e hcl.Expression, context *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	return m.c.running.budget.Evaluate(e, context)
}
