package config

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) decodeWorkspace(b *block) (w model.Workspace) {
	if b == nil {
		return w
	}
	const summary = "Invalid workspace block"
	source, git, history := b.attributes["source"], b.child("git"), b.attributes["history"]
	failures := s.failures
	var hasSource, hasHistory bool
	w.Source, hasSource = decode(s, source, existing("a folder", fs.FileMode.IsDir))
	w.Path, _ = decode(s, b.attributes["path"], field.workspacePath)
	w.Exclude, _ = decode(s, b.attributes["exclude"], field.words)
	w.Include, _ = decode(s, b.attributes["include"], field.includes)
	w.Mount, _ = decode(s, b.attributes["mount"], field.boolean)
	if w.Mount {
		f := field{scope: s, expr: b.attributes["mount"], failed: new(bool)}
		if f.requirePassed("mount", cty.True); hasSource {
			f.requirePassedPath(w.Source)
		}
	}
	w.History, hasHistory = decode(s, history, field.boolean)
	if git != nil {
		w.Git.URL, _ = decode(s, git.attributes["url"], field.gitURL)
		w.Git.Ref, _ = decode(s, git.attributes["ref"], field.gitRef)
		w.Git.Depth, _ = decode(s, git.attributes["depth"], positive(field.integer))
	}
	switch explained := b.hasUnexpected || s.failures > failures || s.isUnresolved(source); {
	case !hasSource && git == nil && (w.Path != "" || s.isUnresolved(b.attributes["path"])):
		if !explained && (w.Mount || w.History || len(w.Include) > 0) {
			s.errorf(b.header, summary, "mount, history and include need a source. With only a path, the workspace is what the image has there.")
		}
	case hasSource == (git != nil) && !explained:
		s.errorf(b.header, summary, "Give exactly one of source, which is a folder, and a git block.")
	case w.Mount && git != nil:
		s.errorf(b.attributes["mount"].Range(), summary, "Only a folder can be mounted. Clone the repository yourself, and give that as source.")
	case w.Mount && w.History:
		s.errorf(history.Range(), summary, "A mounted folder shows its own .git, read-only. Leave history out, or copy the workspace.")
	case len(w.Include) > 0 && w.Mount:
		s.errorf(b.attributes["include"].Range(), summary, "A mounted folder shows its ignored files already. Leave include out, or copy the workspace.")
	case len(w.Include) > 0 && git != nil:
		s.errorf(b.attributes["include"].Range(), summary, "A git workspace has every file of its commit, and there are no others. Leave include out; a file block adds a file of the host.")
	case git != nil && hasHistory && !w.History:
		s.errorf(history.Range(), summary, "A git workspace always has its history. For only the last commit, set depth = 1 in the git block.")
	}
	w.History = w.History || git != nil
	return w
}

func (f field) workspacePath(value cty.Value) string {
	at := path.Clean(f.word(value))
	if !path.IsAbs(at) || at == "/" {
		f.failf("Give the absolute path of a folder in the sandbox, such as /app. A folder of this machine goes in source.")
	}
	return at
}

func (f field) workdir(value cty.Value) string {
	dir := path.Clean(f.word(value))
	if first, _, _ := strings.Cut(dir, "/"); first == ".." || first == "~" {
		f.failf("Give a folder of the workspace, or an absolute path in the sandbox.")
	}
	if dir == "." {
		return ""
	}
	return dir
}

// includes refuses the paths that look as if they could add a file from elsewhere.
func (f field) includes(value cty.Value) []string {
	patterns := f.words(value)
	for _, pattern := range patterns {
		if names := strings.Split(strings.TrimPrefix(pattern, "!"), "/"); slices.Contains(names, "..") || names[0] == "~" && len(names) > 1 {
			f.failf("%q is outside the source. A file block adds a file from elsewhere.", pattern)
		} else if slices.Contains(names, ".") {
			f.failf("%q matches nothing in gitignore's syntax, where a leading / stands for the source.", pattern)
		} else if slices.Contains(names, ".git") {
			f.failf("%q matches nothing, since .git is never copied. For a repository, set history = true.", pattern)
		}
	}
	return patterns
}

// gitURL tells a folder from an address as git does: by a colon before any slash.
func (f field) gitURL(value cty.Value) string {
	address := f.word(value)
	if before, _, found := strings.Cut(address, ":"); !found || strings.Contains(before, "/") {
		path := f.hostPath(value)
		f.requirePassedPath(path)
		return path
	}
	f.requirePassedURL(address)
	if login := loginOf(address); strings.Contains(login, ":") {
		// The line itself is not shown, but in JSON it may be the header's.
		f.secrets.add(login)
		*f.failed = true
		f.errorf(f.node.block.header, "Password in a git URL", "The URL would be stored. Leave the password out: git gets it from your credential helper or ssh agent.")
	}
	if strings.HasPrefix(address, "-") {
		f.failf("A URL cannot start with a hyphen.")
	}
	return address
}

// loginOf returns what is before a URL's host. net/url would refuse the
// unescaped passwords that git takes.
func loginOf(address string) string {
	_, rest, _ := strings.Cut(address, "://")
	authority, _, _ := strings.Cut(rest, "/")
	return authority[:max(strings.LastIndexByte(authority, '@'), 0)]
}

func validGitRef(ref string) bool {
	return !strings.ContainsAny(ref, " \t\n~^:?*[\\") && !strings.HasPrefix(ref, "-")
}

func (f field) gitRef(value cty.Value) string {
	ref := f.word(value)
	if !validGitRef(ref) {
		f.failf("Give a branch, a tag or a commit's full name.")
	}
	return ref
}
