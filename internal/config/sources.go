package config

import (
	"errors"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

const gitPrefix = "git::"

// moduleSource is a folder: of the host, or else inside a repository.
type moduleSource struct {
	git *GitSource
	dir string
}

// repository is a checkout of a module's source.
type repository struct {
	GitSource
	dir string // with its links resolved
}

// fileName is how diagnostics name one of its files: as a source would.
func (r *repository) fileName(file string) string {
	name := gitPrefix + r.URL
	if inside, ok := hostpath.Within(r.dir, file); ok {
		name += "//" + inside
	}
	if r.Ref != "" {
		name += "?ref=" + r.Ref
	}
	return name
}

// isLocalRepository tells a folder from an address as git does: by a colon before any slash.
func isLocalRepository(address string) bool {
	before, _, found := strings.Cut(address, ":")
	return !found || strings.Contains(before, "/") || strings.EqualFold(before, "file")
}

func (r *run) readSource(caller *module, b *block, syntax *hcl.Attribute, source *moduleSource) bool {
	at := syntax.Expr.Range()
	b.doc.reveal(syntax.NameRange)
	value, problems := new(budget.Budget).Evaluate(syntax.Expr, &hcl.EvalContext{})
	text, ok := ctyval.Text(value)
	if problems.HasErrors() || !ok || strings.TrimSpace(text) == "" || strings.Contains(text, "\x00") {
		r.errorf(at, "Invalid source", `Write a folder or "git::URL//DIR?ref=REF" in plain text. It cannot be computed, since modules are found before anything is evaluated.`)
		return false
	}
	address, fromGit := strings.CutPrefix(text, gitPrefix)
	if login := loginOf(address); strings.Contains(login, ":") {
		r.secrets.add(login)
		r.errorf(at, "Password in a git URL", "The URL would be stored. Leave the password out: git gets it from your credential helper or ssh agent.")
		return false
	}
	b.doc.reveal(at)
	var err error
	switch {
	case fromGit:
		if *source, err = parseGitSource(address); err == nil && caller.repository != nil && isLocalRepository(source.git.URL) && !isLocalRepository(caller.repository.URL) {
			err = errors.New("a module from another machine cannot name a repository of this one")
		}
	case strings.Contains(text, "://") || strings.HasPrefix(text, "git@"):
		err = errors.New("a repository is written git::URL//DIR?ref=REF, and there are no other kinds of address")
	case caller.repository != nil:
		source.dir = filepath.Clean(hostpath.Join(b.doc.dir, text))
	default:
		source.dir, err = funcs.Host{Dir: b.doc.dir, Environ: r.environ}.Abs(text)
	}
	if err != nil {
		r.errorf(at, "Invalid source", "%s", diag.Sentence(err.Error()))
	}
	return err == nil
}

// parseGitSource reads URL//DIR?ref=REF.
func parseGitSource(text string) (moduleSource, error) {
	address, query, _ := strings.Cut(text, "?")
	// A plus in a tag, as in v1.0+build, is not a space.
	options, err := url.ParseQuery(strings.ReplaceAll(query, "+", "%2B"))
	if err != nil || query != "" && (len(options) != 1 || len(options["ref"]) != 1) {
		return moduleSource{}, errors.New("all that can follow the ? is one ref=REF, after any //DIR")
	}
	source := moduleSource{git: &GitSource{URL: address, Ref: options.Get("ref")}, dir: "."}
	start := 0
	if scheme := strings.Index(address, "://"); scheme >= 0 {
		start = scheme + len("://")
	}
	if before, dir, found := strings.Cut(address[start:], "//"); found {
		source.git.URL, source.dir = address[:start]+before, path.Clean("./"+dir)
	}
	switch address, ref := source.git.URL, source.git.Ref; {
	case !regexp.MustCompile(`^(/|(https?|ssh|git|file)://[^-\s]|(\w[\w.-]*@)?\w[\w.-]*:([^:/\s]|/[^/]))[^\x00-\x1f]*$`).MatchString(address):
		return source, errors.New("the repository must be an https, http, ssh, git or file URL, USER@HOST:PATH, or an absolute path")
	case query != "" && (ref == "" || !validGitRef(ref)) || strings.Contains(ref, "//"):
		return source, errors.New("the ref must be a branch, a tag or a commit's full name, and comes after any //DIR")
	case !filepath.IsLocal(source.dir):
		return source, errors.New("the folder after // must be inside the repository")
	}
	return source, nil
}

// locateModule finds the real folder of a source.
func (r *run) locateModule(caller *module, source moduleSource, at hcl.Range) (key definitionKey, ok bool) {
	key = definitionKey{source.dir, caller.repository}
	if source.git != nil {
		if key.repository = r.checkOut(*source.git, at); key.repository == nil {
			return key, false
		}
		key.dir = filepath.Join(key.repository.dir, source.dir)
	}
	name, advice := key.dir, " A relative path starts at the file that holds it."
	if key.repository != nil {
		if name, advice = key.repository.fileName(key.dir), ""; !leadsInto(key.repository.dir, key.dir) {
			r.errorf(at, "Invalid source", "It leads out of the repository. A module from git can call the folders of its own repository, and other repositories.")
			return key, false
		}
	}
	var err error
	if key.dir, err = hostpath.Resolve(key.dir); err != nil {
		r.errorf(at, "Cannot read the module", "%s: %v.%s", name, hostpath.Cause(err), advice)
	}
	return key, err == nil
}

// checkOut asks for each source once. It returns nil after an error has been reported.
func (r *run) checkOut(source GitSource, at hcl.Range) *repository {
	if known, asked := r.repositories[source]; asked {
		return known
	}
	put(&r.repositories, source, nil)
	if r.inputs.Repositories == nil {
		r.errorf(at, "Cannot fetch the module", "Modules from git are not available here.")
		return nil
	}
	dir, err := r.inputs.Repositories.Checkout(r.ctx, source)
	for _, d := range diag.From(err) {
		r.report(at, d)
	}
	if err == nil {
		r.repositories[source] = &repository{source, hostpath.Real(dir)}
	}
	return r.repositories[source]
}
