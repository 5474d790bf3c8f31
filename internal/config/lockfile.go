package config

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginsource"
)

// LockFile is the name of the file, in a project's folder, that pins its modules and plugins.
const LockFile = "sbx.lock.hcl"

// Obeyed reports whether sbx acts on a file of this name without being told to.
func Obeyed(name string) bool { return Discoverable(name) || name == LockFile }

// LockPath is where the lock file is, if there is one.
func (s Source) LockPath() string { return filepath.Join(s.Root, LockFile) }

// SharesLock reports whether the folder has HCL or JSON configuration besides these files
// and the variable files, which -f could choose and which would use the same lock file.
func (s Source) SharesLock(varFiles []string) bool {
	entries, err := os.ReadDir(s.Root)
	return err != nil || slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		path := filepath.Join(s.Root, entry.Name())
		return (looksMisnamed(entry) || Discoverable(entry.Name())) && !slices.Contains(s.Files, path) &&
			!slices.ContainsFunc(varFiles, func(file string) bool { return hostpath.RealDir(file) == path })
	})
}

// ReadLock reads a project's lock file. With none, nothing is pinned. Errors are a [diag.List].
func ReadLock(source Source) (model.Lock, error) {
	if source.Root == "" || hostpath.NothingAt(source.LockPath()) {
		return model.Lock{}, nil
	}
	r := lockReader{run: &run{Config: newConfig(source, Inputs{})}}
	if doc, body := r.parseFile(source.LockPath(), configurationFile); body != nil {
		doc.reveal(hcl.Range{End: hcl.Pos{Byte: len(doc.src)}})
		r.read(body)
	}
	problems := r.diagnostics()
	if !problems.HasErrors() {
		return r.lock, nil
	}
	problems[0].Detail = strings.TrimSpace(problems[0].Detail + " You can restore " + LockFile + " from version control, or remove it and run `sbx lock` to pin everything anew.")
	return model.Lock{}, diag.List{problems[0]}
}

type lockReader struct {
	*run
	lock model.Lock
}

func (r *lockReader) read(body hcl.Body) {
	content, problems := body.Content(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{
		{Type: "module", LabelNames: []string{"url"}}, {Type: "plugin", LabelNames: []string{"name"}},
	}})
	r.reportHCL(problems)
	for _, b := range content.Blocks {
		switch {
		case r.failures > 0:
			return
		case b.Type == "module":
			r.module(b)
		default:
			r.plugin(b)
		}
	}
}

func (r *lockReader) module(b *hcl.Block) {
	content, problems := b.Body.Content(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "ref"}, {Name: "commit", Required: true}}})
	r.reportHCL(problems)
	m := model.LockedModule{URL: b.Labels[0], Ref: r.text(content.Attributes["ref"]), Commit: r.text(content.Attributes["commit"])}
	switch {
	case r.failures > 0:
	case !regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`).MatchString(m.Commit):
		r.errorf(content.Attributes["commit"].Expr.Range(), "Invalid lock file", "A commit needs its full name.")
	case r.lock.Commit(m.URL, m.Ref) != "":
		r.errorf(b.DefRange, "Invalid lock file", "It pins this module twice.")
	}
	r.lock.Modules = append(r.lock.Modules, m)
}

func (r *lockReader) plugin(b *hcl.Block) {
	content, problems := b.Body.Content(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{
		{Name: "source", Required: true}, {Name: "version", Required: true}, {Name: "digests", Required: true},
	}})
	if r.reportHCL(problems); problems.HasErrors() {
		return
	}
	release := model.Release{Plugin: b.Labels[0], Source: r.text(content.Attributes["source"]), Version: r.text(content.Attributes["version"]), Digests: map[string]string{}}
	pairs, problems := hcl.ExprMap(content.Attributes["digests"].Expr)
	r.reportHCL(problems)
	for _, pair := range pairs {
		platform := hcl.ExprAsKeyword(pair.Key)
		if key, ok := pair.Key.(*hclsyntax.ObjectConsKeyExpr); ok && platform == "" {
			platform, _ = plainString(key.Wrapped)
		}
		release.Digests[platform], _ = plainString(pair.Value) // Check refuses an empty one
	}
	switch err := pluginsource.Check(release); {
	case r.failures > 0:
	case err != nil:
		r.errorf(b.DefRange, "Invalid lock file", "%s", diag.Sentence(err.Error()))
	case !r.lock.Release(release.Plugin, release.Source).IsZero():
		r.errorf(b.DefRange, "Invalid lock file", "It pins this plugin twice.")
	}
	r.lock.Plugins = append(r.lock.Plugins, release)
}

func (r *lockReader) text(a *hcl.Attribute) string {
	if a == nil {
		return ""
	}
	text, ok := plainString(a.Expr)
	if !ok {
		r.errorf(a.Expr.Range(), "Invalid lock file", "%s takes a plain string.", a.Name)
	}
	return text
}

// plainString reads a string that is written out, and computes nothing.
func plainString(e hcl.Expression) (string, bool) {
	if _, native := e.(hclsyntax.Expression); native {
		template, ok := e.(*hclsyntax.TemplateExpr)
		if !ok || slices.ContainsFunc(template.Parts, func(part hclsyntax.Expression) bool {
			_, literal := part.(*hclsyntax.LiteralValueExpr)
			return !literal
		}) {
			return "", false
		}
	}
	value, problems := e.Value(nil)
	if problems.HasErrors() || value.Type() != cty.String || value.IsNull() {
		return "", false
	}
	return value.AsString(), true
}

// FormatLock returns the text of a lock file, which does not depend on the order of the entries.
func FormatLock(lock model.Lock) []byte {
	file := hclwrite.NewEmptyFile()
	add := func(kind, label string) *hclwrite.Body {
		file.Body().AppendNewline()
		return file.Body().AppendNewBlock(kind, []string{label}).Body()
	}
	for _, m := range slices.SortedFunc(slices.Values(lock.Modules), func(a, b model.LockedModule) int {
		return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Ref, b.Ref))
	}) {
		body := add("module", m.URL)
		if m.Ref != "" {
			body.SetAttributeValue("ref", cty.StringVal(m.Ref))
		}
		body.SetAttributeValue("commit", cty.StringVal(m.Commit))
	}
	for _, release := range slices.SortedFunc(slices.Values(lock.Plugins), func(a, b model.Release) int {
		return cmp.Or(cmp.Compare(a.Plugin, b.Plugin), cmp.Compare(a.Source, b.Source))
	}) {
		body, digests := add("plugin", release.Plugin), map[string]cty.Value{}
		for platform, digest := range release.Digests {
			digests[platform] = cty.StringVal(digest)
		}
		body.SetAttributeValue("source", cty.StringVal(release.Source))
		body.SetAttributeValue("version", cty.StringVal(release.Version))
		body.SetAttributeValue("digests", cty.ObjectVal(digests))
	}
	return append([]byte("# Written by `sbx lock` and `sbx plugin install`. Keep it in version control.\n"), hclwrite.Format(file.Bytes())...)
}
