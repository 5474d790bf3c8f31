package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
)

const maxModuleDepth = 16

// definition is the parsed files of a module, which all its instances share. A
// source is a literal, so all definitions are known before anything is evaluated.
type definition struct {
	dir        string
	repository *repository // nil unless it comes from git

	blocks []*block // not yet read
	docs   map[string]bool
	size   int
	labels map[kind][]string
	sites  map[string]*callSite // by label
	height int                  // of the tree of modules below it
}

// callSite is a module block as it is written.
type callSite struct {
	header     hcl.Range
	source     moduleSource
	definition *definition // nil after an error
	keyed      bool        // it has count or for_each
	arguments  hcl.Attributes
}

// definitionKey keeps a folder that git supplies apart from the same one named directly.
type definitionKey struct {
	dir        string
	repository *repository
}

// ModuleFiles are the configuration files of the modules that are folders, sorted.
func (c *Config) ModuleFiles() []string { return slices.Sorted(slices.Values(c.moduleFiles)) }

// define parses a module's files, and reports whether it could.
func (r *run) define(m *module, paths []string) bool {
	defer r.enter(m)()
	d, failures := m.definition, r.failures
	var files []*block
	for _, path := range paths {
		name := r.fileName(path)
		if d.repository != nil {
			name = d.repository.fileName(path)
		} else if !m.isRoot() {
			name = Place{Root: r.source.Root}.relative(path)
		}
		put(&d.docs, name, true)
		if doc, body := r.parseNamed(name, path, configurationFile); body != nil {
			files, d.size = append(files, &block{shape: topShape, doc: doc, syntax: body}), d.size+len(doc.src)
		}
	}
	if r.failures > failures {
		// What a broken file declares is not known, so any other error could be spurious.
		return false
	}
	for _, file := range files {
		content, extras := r.content(file)
		for _, s := range extras {
			if s.name != schemaKey {
				r.reportUnexpected(file, s, "")
			}
		}
		for _, syntax := range content.Blocks {
			b := newBlock(file.doc, topShape.child(syntax.Type), syntax)
			if k := kindOf(b.shape); m.isRoot() || r.allowedInModule(d, b) {
				d.blocks = append(d.blocks, b)
				put(&d.labels, k, append(d.labels[k], b.label))
			}
		}
	}
	return true
}

func kindOf(s *shape) kind {
	if s == variableShape {
		return kindVariable
	}
	return kind(s.name)
}

func (r *run) allowedInModule(d *definition, b *block) bool {
	failures := r.failures
	switch {
	case b.shape == projectShape:
		r.errorf(b.header, "A module cannot name the project", "Move this block to the configuration that calls the module.")
	case b.shape == variableShape && slices.Contains(moduleShape.names(), b.label):
		r.errorf(b.header, fmt.Sprintf("A module's variable cannot be named %q", b.label), "A module block has a setting of that name. Choose another.")
	case b.shape == backendShape && d.repository != nil:
		r.errorf(b.header, "A module from git cannot declare a backend", "Declare it in the configuration that calls the module. Its sandboxes can then choose it by name.")
	case b.shape == backendShape:
		content, _ := r.content(b)
		for name, a := range content.Attributes {
			if b.doc.reveal(a.NameRange); name != "plugin" {
				r.refusePinInModule(a.NameRange, name)
			}
		}
	}
	return r.failures == failures
}

func (r *run) refusePinInModule(at hcl.Range, setting string) {
	r.errorf(at, "A module cannot set a plugin's "+setting, "One program serves the whole configuration, so set it in a backend block outside any module.")
}

// defineCalls finds the definitions of the modules that m calls, and of those that they do.
func (r *run) defineCalls(m *module) {
	defer r.enter(m)()
	for _, b := range m.blocks {
		if b.shape != moduleShape || m.sites[b.label] != nil {
			continue
		}
		content, rest, problems := b.syntax.PartialContent(moduleShape.schema())
		r.reportHCL(problems)
		site := &callSite{header: b.header, keyed: content.Attributes["count"] != nil || content.Attributes["for_each"] != nil}
		put(&m.sites, b.label, site)
		site.arguments, problems = rest.JustAttributes()
		r.reportHCL(problems)
		// A missing source is reported when the block is read.
		if source := content.Attributes["source"]; source != nil && r.readSource(m, b, source, &site.source) {
			site.definition = r.definitionOf(m, b.label, site, source.Expr.Range())
		}
		if site.definition != nil {
			m.height = max(m.height, site.definition.height+1)
			r.checkArguments(b, site)
		}
	}
}

// definitionOf returns nil after reporting an error.
func (r *run) definitionOf(caller *module, label string, site *callSite, at hcl.Range) *definition {
	key, ok := r.locateModule(caller, site.source, at)
	if !ok {
		return nil
	}
	for m := caller; m != nil; m = m.parent {
		if m.dir == key.dir && (!m.isRoot() || r.source.Project == r.source.Root) {
			r.errorf(at, "A module calls itself", "This is the folder of %s, so the calls would never end.", cmp.Or(m.path.String(), "the configuration"))
			return nil
		}
	}
	d, known := r.definitions[key]
	if depth := len(caller.path.Modules) + 1; depth > maxModuleDepth || d != nil && depth+d.height > maxModuleDepth {
		r.errorf(at, "Modules are nested too deep", "They may be %d deep. Call this one from further out.", maxModuleDepth)
		return nil
	}
	if known {
		return d
	}
	put(&r.definitions, key, nil)
	files, ok := r.filesOfModule(key, at)
	m := caller.child(site, model.Segment{Name: label})
	if m.definition = (&definition{dir: key.dir, repository: key.repository}); !ok || !r.define(m, files) {
		return nil
	}
	r.defineCalls(m)
	r.definitions[key] = m.definition
	return m.definition
}

func (r *run) filesOfModule(key definitionKey, at hcl.Range) ([]string, bool) {
	files, err := filesIn(key.dir)
	name := key.dir
	if key.repository != nil {
		name = key.repository.fileName(key.dir)
	}
	switch {
	case err != nil:
		r.errorf(at, "Cannot read the module", "%s: %v.", name, hostpath.Cause(err))
		return nil, false
	case len(files) == 0:
		r.errorf(at, "The module is empty", "There is no sbx.hcl, *.sbx.hcl or *.sbx.json in %s.", name)
		return nil, false
	}
	if key.repository != nil {
		if i := slices.IndexFunc(files, func(file string) bool { return !leadsInto(key.repository.dir, file) }); i >= 0 {
			r.errorf(at, "The module has a link that leaves its repository", "%s is one.", key.repository.fileName(files[i]))
			return nil, false
		}
		return files, true
	}
	r.moduleFiles = append(r.moduleFiles, files...)
	if r.inputs.CheckTrust != nil {
		err = r.inputs.CheckTrust(files)
	}
	for _, d := range diag.From(err) {
		r.report(at, d)
	}
	return files, err == nil
}

// checkArguments compares the names in a module block with the module's variables.
func (r *run) checkArguments(b *block, site *callSite) {
	variables := site.definition.labels[kindVariable]
	explained := map[string]bool{}
	for name, a := range site.arguments {
		if slices.Contains(variables, name) {
			continue
		}
		b.doc.reveal(a.NameRange)
		explained[diag.Nearest(name, variables)] = true
		r.errorf(a.NameRange, fmt.Sprintf("Unknown variable %q", name), "Module %q has no variable of that name.%s", b.label,
			cmp.Or(argumentHints[name], diag.DidYouMean(name, variables)))
	}
	for _, v := range site.definition.blocks {
		if v.shape != variableShape || site.arguments[v.label] != nil || explained[v.label] {
			continue
		}
		if content, _, _ := v.syntax.PartialContent(variableShape.schema()); content.Attributes["default"] == nil { // its problems are reported when it is read
			r.errorf(b.header, fmt.Sprintf("No value for variable %q", v.label), "Add %s = … to this block. It is declared at %s.", v.label, position(v.header))
		}
	}
}

var argumentHints = map[string]string{
	"version":   " To choose a version, end a git source in ?ref=TAG.",
	"providers": " A module's sandboxes choose the caller's backends by name.",
}

// fileName is how diagnostics name a file of the root.
func (c *Config) fileName(path string) string {
	if name, inside := hostpath.Within(c.source.Root, path); inside {
		return name
	}
	return path
}
