package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// confinement holds a module from git, and the folders of its repository that it calls, to its own
// files and to what its module block passes in. It is judged on the arguments as the caller wrote
// them, since the module chooses its own types and defaults. A confined caller can pass on only
// what it was passed itself.
type confinement struct {
	module *module
	outer  *confinement
}

// passes reports whether an argument, or any part of one, satisfies a test. An empty name means any argument.
func (r *run) passes(c *confinement, name string, test func(cty.Value) bool) bool {
	for _, label := range slices.Sorted(maps.Keys(c.module.arguments)) {
		// An expression can use only what has been visited, and visiting more could close a cycle.
		argument := c.module.arguments[label]
		if name != "" && label != name || argument.progress != visited {
			continue
		}
		r.refresh(argument)
		value, _ := argument.value.UnmarkDeep()
		for _, part := range cty.DeepValues(value) {
			if test(part) {
				return true
			}
		}
	}
	return false
}

// passedAllTheWay is passes for every confinement between a module and the caller that is trusted.
func (r *run) passedAllTheWay(c *confinement, name string, test func(cty.Value) bool) bool {
	return c == nil || r.passes(c, name, test) && r.passedAllTheWay(c.outer, name, test)
}

// mayUse reports whether a module may be given what another declares: it is inside, or it was passed in.
func (r *run) mayUse(c *confinement, declaredIn *module, test func(cty.Value) bool) bool {
	return c == nil || strings.HasPrefix(declaredIn.prefix, c.module.prefix) || r.passes(c, "", test) && r.mayUse(c.outer, declaredIn, test)
}

// leadsInto reports whether a path, which need not exist, is in a real folder both as written and after its links.
func leadsInto(dir, name string) bool {
	target, ok := hostpath.Destination(name)
	return ok && hostpath.AtOrIn(dir, name) && hostpath.AtOrIn(dir, target)
}

// mayRead reports whether an absolute path is a module's own or was passed in. A path for
// writing is never its own, since other projects share the checkout.
func (r *run) mayRead(c *confinement, name string, toWrite bool) bool {
	if c == nil {
		return true
	}
	if own := c.module.repository.dir; hostpath.AtOrIn(own, name) {
		return !toWrite && leadsInto(own, name)
	}
	target, ok := hostpath.Destination(name)
	return ok && r.mayRead(c.outer, name, toWrite) && r.passes(c, "", func(part cty.Value) bool {
		passed, isText := ctyval.Text(part)
		if !isText || !filepath.IsAbs(passed) || !hostpath.AtOrIn(filepath.Clean(passed), name) {
			return false
		}
		resolved, ok := hostpath.Destination(passed)
		return ok && hostpath.AtOrIn(resolved, target) && (c.outer != nil || r.isHostPath(c.module.parent, filepath.Clean(passed)))
	})
}

// isHostPath tells a path that a caller meant for the host from one such as "/" or "/app", which it
// may have meant for the sandbox: it starts with path.root, path.module, abspath() or pathexpand().
func (c *Config) isHostPath(caller *module, name string) bool {
	for ; caller != nil; caller = caller.parent {
		if hostpath.AtOrIn(caller.dir, name) {
			return true
		}
	}
	for ; !c.hostPaths[name]; name = filepath.Dir(name) {
		if name == filepath.Dir(name) {
			return false
		}
	}
	return true
}

func (r *run) checkRead(c *confinement, name string) error {
	if !r.mayRead(c, name, false) {
		return fmt.Errorf("a module from git reads only its own repository and the paths that are passed in, and %s is or leads elsewhere; "+
			"the caller can pass it in a variable, written with path.root or abspath()", name)
	}
	return nil
}

// checkFolder is for a folder that is about to be read with all that it holds.
func (r *run) checkFolder(c *confinement, dir string) error {
	if c == nil {
		return nil
	}
	return filepath.WalkDir(hostpath.Real(dir), func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeSymlink {
			inside, _ := hostpath.Within(hostpath.Real(dir), name)
			return r.checkRead(c, filepath.Join(dir, inside))
		}
		return err
	})
}

// checkPath is for a path that sbx or a plugin is about to read, whatever is there.
func (r *run) checkPath(c *confinement, name string) error {
	if err := r.checkRead(c, name); err != nil {
		return err
	}
	for from := c; from != nil; from = from.outer {
		own := from.module.repository.dir
		if info, err := os.Stat(name); err != nil || !info.IsDir() || !hostpath.AtOrIn(own, name) {
			continue
		}
		// git would take such a folder for a repository, and run what its config file says.
		for dir := hostpath.Real(name); hostpath.AtOrIn(own, dir); dir = filepath.Dir(dir) {
			if !hostpath.NothingAt(filepath.Join(dir, "HEAD")) && (!hostpath.NothingAt(filepath.Join(dir, "refs")) || !hostpath.NothingAt(filepath.Join(dir, "commondir"))) {
				return fmt.Errorf("%s is in a git repository that a module from git has inside its own", name)
			}
		}
		return r.checkFolder(c, name)
	}
	return nil
}

func (f field) confinement() *confinement { return f.node.in.confinement }

func (f field) refuse(err error) {
	if err != nil && !*f.failed {
		f.errorf(f.expr.Range(), "Not allowed in a module from git", "%s", diag.Sentence(err.Error()))
		*f.failed = true
	}
}

// requirePassed is for a setting that gives a sandbox more of the host. The caller has to have written
// the same value under the same name, so that a module cannot put an innocent variable to that use.
func (f field) requirePassed(name string, value cty.Value) {
	if f.confinement() == nil || !value.IsWhollyKnown() { // then it is decoded again
		return
	}
	value, _ = value.UnmarkDeep()
	if value.IsNull() || value.CanIterateElements() && value.LengthInt() == 0 {
		return
	}
	text := canonical(value)
	if !f.passedAllTheWay(f.confinement(), name, func(part cty.Value) bool { return !part.IsWhollyKnown() && f.validating || canonical(part) == text }) {
		f.refuse(fmt.Errorf("%s can give a sandbox more of the host, so only the caller can choose it: "+
			"declare variable %[1]q, write %[1]s = var.%[1]s here, and set %[1]s in the module block", name))
	}
}

// canonical is the same for a value before and after its conversion to a type.
func canonical(value cty.Value) string {
	if value.IsNull() || !value.IsKnown() {
		return "null"
	}
	if !value.CanIterateElements() {
		text, _ := convert.Convert(value, cty.String) // every primitive can be
		return model.JSONText(text.AsString())
	}
	var parts []string
	for key, element := range value.Elements() {
		if !ctyval.IsMapping(value.Type()) {
			parts = append(parts, canonical(element))
		} else if !element.IsNull() {
			parts = append(parts, canonical(key)+":"+canonical(element))
		}
	}
	slices.Sort(parts)
	return "(" + strings.Join(parts, ",") + ")"
}

// requirePassedPath is for a path that the sandbox may write to, or that git will run in.
func (f field) requirePassedPath(name string) {
	if name != model.Unknown && !f.mayRead(f.confinement(), name, true) {
		f.refuse(errors.New("this must be a path that the caller has passed in, and not one of the module's own"))
	}
}

// requirePassedURL keeps a module from fetching other repositories with the host's credentials.
func (f field) requirePassedURL(address string) {
	if !f.passedAllTheWay(f.confinement(), "", func(part cty.Value) bool { return part.RawEquals(cty.StringVal(address)) }) {
		f.refuse(errors.New("the host's git would fetch this with your credentials, so the caller must pass the URL in a variable"))
	}
}

// requireOwnOrPassedPort keeps a module that was passed one port from making up a sandbox's others.
func (f field) requireOwnOrPassedPort(link model.Link) {
	if f.confinement() == nil || link.Sandbox == model.Unknown {
		return
	}
	declaredIn := f.root
	for address, facts := range f.facts {
		if facts.ID == link.Sandbox {
			declaredIn = f.nodes[nodeID{kindSandbox, address.Block}].in
		}
	}
	if !f.mayUse(f.confinement(), declaredIn, func(part cty.Value) bool {
		return hasAttribute(part, "sandbox_id", link.Sandbox) && hasAttribute(part, "name", link.To)
	}) {
		f.refuse(errors.New("a link must lead to a port of the module's own sandboxes, or to one that the caller has passed in"))
	}
}

// refuseForgedPolicy keeps an output from standing for a policy of the caller's that lifts confinement.
// Any other gives no more than one that the module could have declared.
func (f field) refuseForgedPolicy(value cty.Value) {
	value, _ = value.UnmarkDeep()
	for _, part := range cty.DeepValues(value) {
		if !part.IsKnown() || part.IsNull() || !part.Type().IsObjectType() || !part.Type().HasAttribute("name") {
			continue
		}
		name, _ := ctyval.Text(part.GetAttr("name"))
		n := f.nodes[nodeID{kindPolicy, name}]
		if n == nil || n.block.attributes["level"] == nil || f.mayUsePolicy(n) {
			continue
		}
		if f.visit(n); n.policy.Level == sdk.LevelFull {
			f.refuse(fmt.Errorf("this would stand for %s, which was not passed in", n))
		}
	}
}

func (f field) mayUsePolicy(n *node) bool {
	return f.mayUse(f.confinement(), n.in, func(part cty.Value) bool { return hasAttribute(part, "name", n.name) })
}

func hasAttribute(value cty.Value, name, text string) bool {
	return value.IsKnown() && !value.IsNull() && value.Type().IsObjectType() && value.Type().HasAttribute(name) && value.GetAttr(name).RawEquals(cty.StringVal(text))
}

// checkGlob checks all that a glob of the host's files matches.
func (r *run) checkGlob(c *confinement, dir, glob string) error {
	if c == nil || glob == model.Unknown {
		return nil
	}
	base, pattern := doublestar.SplitPattern(path.Clean(glob))
	base = filepath.Clean(hostpath.Join(dir, base))
	if !strings.ContainsAny(pattern, `*?[{\`) {
		return r.checkPath(c, filepath.Join(base, pattern))
	}
	if err := r.checkRead(c, base); err != nil {
		return err
	}
	return doublestar.GlobWalk(os.DirFS(base), pattern, func(name string, _ fs.DirEntry) error {
		return r.checkPath(c, filepath.Join(base, name))
	}, doublestar.WithNoFollow())
}

// origin is the repository that a module comes from, or "" if it is trusted.
func (m *module) origin() string {
	if m.repository == nil {
		return ""
	}
	return m.repository.URL
}
