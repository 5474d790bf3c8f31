package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Copy is a sandbox's workspace, with what is known of where it came from.
type Copy struct {
	Runtime  sdk.Runtime // also an [sdk.Surveyor]
	Held     Manifest    // what sbx copied in
	Notes    Notes
	Baseline Baseline
	Journals string // a folder that no sandbox can write, which a pull needs

	Source  string // the host's folder, if there is one
	Exclude []string
	Include []string
	Skip    []string // paths that are no part of it, such as caches
	Managed []string // paths that the configuration supplies
}

// Bounds on what a sandbox can make sbx hold.
const (
	mostEntries = 1_000_000
	longestPath = 4096
	mostRules   = 1 << 20 // bytes, of all its .gitignore files together
)

// looker describes a sandbox's workspace as a manifest. Wherever it does not
// look or cannot, it repeats what was known, so nothing seems deleted there.
type looker struct {
	Copy
	known Manifest

	only  map[string]bool // if set, the paths to look at, ignored or not
	whole map[string]bool // those of them whose contents count too

	// creating says that the sandbox is being created, so no destroy is removing its baseline.
	creating bool

	// fresh says that nothing has run since the files were sent, so they need no hashing.
	fresh bool

	// polling lets size and time stand for a file's content, where there is no digest.
	polling bool

	// rescuing goes on without the host's ignore rules if those cannot be read.
	rescuing bool

	rulesRead int
	found     []entry
	passed    map[string]bool
	unread    []string // the files and folders that it could not read

	prefix       string   // as in Work
	repositories []string // the folders that have a .git folder
}

// lookAt looks only at these paths, whether or not they are ignored.
func (c Copy) lookAt(paths []string) *looker {
	l := &looker{Copy: c, known: c.Held, only: make(map[string]bool, len(paths))}
	for _, at := range paths {
		l.only[at] = true
		for parent := range parents(at) {
			l.only[parent] = true
		}
	}
	return l
}

// covers reports whether a path is among those to look at.
func (l *looker) covers(at string) bool {
	return l.only == nil || l.only[at] || atOrBelow(at, func(at string) bool { return l.whole[at] })
}

// place is a folder that is yet to be listed.
type place struct {
	filter
	path    string
	ignored bool // it is entered only for files that are known, tracked or included
}

func (l *looker) look(ctx context.Context) (Manifest, error) {
	top, err := l.top(ctx)
	if err != nil && l.rescuing {
		top.filter, err = newFilter(ctx, "", l.Exclude, l.Include)
	}
	if err != nil {
		return Manifest{}, err
	}
	l.passed, l.prefix = map[string]bool{}, top.prefix()
	for level := []place{top}; len(level) > 0; {
		if level, err = l.list(ctx, level); err != nil {
			return Manifest{}, err
		}
	}
	if err := l.digest(ctx); err != nil {
		return Manifest{}, err
	}
	entries := slices.DeleteFunc(l.found, func(e entry) bool { return l.passed[e.path] })
	for _, e := range l.known.entries {
		if atOrBelow(e.path, func(at string) bool { return l.passed[at] }) {
			entries = append(entries, e)
		}
	}
	sortEntries(entries)
	slices.Sort(l.unread)
	return Manifest{entries: entries}, nil
}

func (c Copy) top(ctx context.Context) (top place, err error) {
	top.path = "."
	var dir string
	if c.Source != "" {
		// With shared state, it may be on another machine.
		if dir, err = filepath.EvalSymlinks(c.Source); err != nil && !isMissing(err) {
			return top, err
		}
	}
	top.filter, err = newFilter(ctx, dir, c.Exclude, c.Include)
	return top, err
}

func (p place) prefix() string {
	if len(p.names) == 0 {
		return ""
	}
	return strings.Join(p.names, "/") + "/"
}

func (l *looker) survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	return l.Runtime.(sdk.Surveyor).Survey(ctx, req)
}

func (l *looker) cannotRead(at string) {
	l.passed[at], l.unread = true, append(l.unread, at)
}

// list takes in one level of the tree, and returns the next.
func (l *looker) list(ctx context.Context, level []place) (next []place, err error) {
	var req sdk.SurveyRequest
	for _, in := range level {
		req.Folders = append(req.Folders, in.path)
	}
	survey, err := l.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	for _, in := range level {
		children, listed := survey.Folders[in.path]
		if listed {
			if in.filter, err = l.rulesOf(ctx, in, children); isUnreadable(err) {
				listed = false
			} else if err != nil {
				return nil, err
			}
		}
		switch {
		case !listed && in.path == ".":
			return nil, sdk.Errorf(sdk.CodeDenied, "its workspace, or the .gitignore there, cannot be read")
		case !listed && in.optional() && l.only == nil && l.known.find(in.path) == nil:
			continue
		case !listed:
			l.cannotRead(in.path)
			continue
		}
		seen := make(map[string]bool, len(children))
		for _, child := range children {
			name := child.Name
			if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || seen[name] {
				return nil, sdk.Errorf(sdk.CodeInternal, "the sandbox gave a false listing, with a file named %q", name)
			}
			seen[name] = true
			if inner, enter := l.visit(in, child); enter {
				next = append(next, inner)
			}
		}
		if len(l.found) > mostEntries {
			return nil, sdk.Errorf(sdk.CodeInvalid, "its workspace has over %d files; name the largest folders in a .gitignore there", mostEntries)
		}
	}
	return next, nil
}

func (l *looker) visit(in place, child sdk.FileInfo) (inner place, enter bool) {
	at, isFolder := path.Join(in.path, child.Name), child.Mode.IsDir()
	verdict := in.judge(child.Name, isFolder)
	inner = place{path: at, filter: in.below(child.Name, verdict)}
	old := l.known.find(at)
	if child.Name == gitFolder && isFolder && !in.ignored {
		l.repositories = append(l.repositories, in.path)
	}
	if isGit(child.Name) || slices.Contains(l.Skip, at) || !l.covers(at) {
		l.passed[at] = true
		return inner, false
	}
	inner.ignored = l.only == nil && !verdict.wanted
	e := entry{path: at, mode: child.Mode.Perm(), mtime: child.ModTime.UnixNano()}
	switch {
	case inner.ignored && !verdict.searched && old == nil && l.Held.find(at) == nil:
	case len(at) > longestPath || len(child.LinkTarget) > longestPath:
		l.cannotRead(at)
	case isFolder:
		e.kind = kindFolder
	case child.Mode.Type() == fs.ModeSymlink:
		e.kind, e.mode, e.target = kindLink, 0, child.LinkTarget
	case child.Mode.IsRegular():
		e.kind, e.size, e.ctime = kindFile, child.Size, int64(child.Stamp)
	}
	if e.kind != 0 {
		l.found = append(l.found, e)
	}
	return inner, e.kind == kindFolder
}

func (l *looker) rulesOf(ctx context.Context, in place, children []sdk.FileInfo) (f filter, err error) {
	if f = in.filter; l.only != nil {
		return f, nil
	}
	if l.Source != "" && l.Held.find(in.path) != nil {
		if nested, err := f.inFolder(ctx, filepath.Join(l.Source, in.path)); err == nil {
			f = nested
		} else if !l.rescuing {
			return f, err
		}
	}
	if !f.needsRules() || !slices.ContainsFunc(children, func(child sdk.FileInfo) bool { return child.Name == ignoreFile && child.Mode.IsRegular() }) {
		return f, nil
	}
	var text strings.Builder
	at := path.Join(in.path, ignoreFile)
	limited := &limitedWriter{to: &text, left: int64(mostRules - l.rulesRead)}
	err = l.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: at, To: limited})
	if limited.left < 0 {
		return f, fmt.Errorf("with %s, its .gitignore files come to over %d KiB; shorten them", at, mostRules>>10)
	}
	l.rulesRead += text.Len()
	return f.withIgnoreText(text.String()), err
}

var errChanging = errors.New("it changed while being read")

// isUnreadable tells a fault of one file from a fault of the sandbox.
func isUnreadable(err error) bool {
	code := sdk.CodeOf(err)
	return errors.Is(err, errChanging) || code == sdk.CodeNotFound || code == sdk.CodeInvalid || code == sdk.CodeDenied
}

// read copies a file of the sandbox, and makes e describe what was read.
func (c Copy) read(ctx context.Context, e *entry, to io.Writer) error {
	const growth = 16 << 20 // as of a log, since it was listed
	hash, most := sha256.New(), min(max(e.size, 0), 1<<62)+growth
	limited := &limitedWriter{to: io.MultiWriter(to, hash), left: most}
	err := c.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: e.path, To: limited})
	if limited.left < 0 {
		err = errChanging
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.path, err)
	}
	e.digest, e.size = digest(hash.Sum(nil)), most-limited.left
	return nil
}

// limitedWriter fails once left is negative.
type limitedWriter struct {
	to   io.Writer
	left int64
}

func (w *limitedWriter) Write(data []byte) (int, error) {
	if w.left -= int64(len(data)); w.left < 0 {
		return 0, io.ErrShortWrite
	}
	return w.to.Write(data)
}
