package changes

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

	"github.com/sbx-provisioner/sbx/internal/bounded"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Copy is a sandbox's workspace, with what is known of where it came from.
type Copy struct {
	Runtime  sdk.Runtime        // also an [sdk.Surveyor]
	Held     workspace.Manifest // what sbx copied in
	Notes    Notes
	Baseline workspace.Baseline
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

// scanner describes a sandbox's workspace as a manifest. Wherever it does not
// look or cannot, it repeats what was known, so nothing seems deleted there.
type scanner struct {
	Copy
	known workspace.Manifest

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
	found     []workspace.Entry
	passed    map[string]bool
	unread    []string // the files and folders that it could not read

	prefix       string   // as in Work
	repositories []string // the folders that have a .git folder
}

// scannerFor looks only at these paths, whether or not they are ignored.
func (c Copy) scannerFor(paths []string) *scanner {
	l := &scanner{Copy: c, known: c.Held, only: make(map[string]bool, len(paths))}
	for _, at := range paths {
		l.only[at] = true
		for parent := range workspace.Parents(at) {
			l.only[parent] = true
		}
	}
	return l
}

// covers reports whether a path is among those to look at.
func (l *scanner) covers(at string) bool {
	return l.only == nil || l.only[at] || workspace.AtOrBelow(at, func(at string) bool { return l.whole[at] })
}

// place is a folder that is yet to be listed.
type place struct {
	gitignore.Filter
	path    string
	ignored bool // it is entered only for files that are known, tracked or included
}

func (l *scanner) scan(ctx context.Context) (workspace.Manifest, error) {
	top, err := l.top(ctx)
	if err != nil && l.rescuing {
		top.Filter, err = gitignore.New(ctx, "", l.Exclude, l.Include)
	}
	if err != nil {
		return workspace.Manifest{}, err
	}
	l.passed, l.prefix = map[string]bool{}, top.Prefix()
	for level := []place{top}; len(level) > 0; {
		if level, err = l.list(ctx, level); err != nil {
			return workspace.Manifest{}, err
		}
	}
	if err := l.digest(ctx); err != nil {
		return workspace.Manifest{}, err
	}
	entries := slices.DeleteFunc(l.found, func(e workspace.Entry) bool { return l.passed[e.Path] })
	for _, e := range l.known.Entries {
		if workspace.AtOrBelow(e.Path, func(at string) bool { return l.passed[at] }) {
			entries = append(entries, e)
		}
	}
	workspace.SortEntries(entries)
	slices.Sort(l.unread)
	return workspace.Manifest{Entries: entries}, nil
}

func (c Copy) top(ctx context.Context) (top place, err error) {
	top.path = "."
	var dir string
	if c.Source != "" {
		// With shared state, it may be on another machine.
		if dir, err = filepath.EvalSymlinks(c.Source); err != nil && !hostpath.IsMissing(err) {
			return top, err
		}
	}
	top.Filter, err = gitignore.New(ctx, dir, c.Exclude, c.Include)
	return top, err
}

func (l *scanner) survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	return l.Runtime.(sdk.Surveyor).Survey(ctx, req)
}

func (l *scanner) cannotRead(at string) {
	l.passed[at], l.unread = true, append(l.unread, at)
}

// list takes in one level of the tree, and returns the next.
func (l *scanner) list(ctx context.Context, level []place) (next []place, err error) {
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
			if in.Filter, err = l.rulesOf(ctx, in, children); isUnreadable(err) {
				listed = false
			} else if err != nil {
				return nil, err
			}
		}
		switch {
		case !listed && in.path == ".":
			return nil, sdk.Errorf(sdk.CodeDenied, "its workspace, or the .gitignore there, cannot be read")
		case !listed && in.Optional() && l.only == nil && l.known.Find(in.path) == nil:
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

func (l *scanner) visit(in place, child sdk.FileInfo) (inner place, enter bool) {
	at, isFolder := path.Join(in.path, child.Name), child.Mode.IsDir()
	verdict := in.Match(child.Name, isFolder)
	inner = place{path: at, Filter: in.Below(child.Name, verdict)}
	old := l.known.Find(at)
	if child.Name == hostgit.Dir && isFolder && !in.ignored {
		l.repositories = append(l.repositories, in.path)
	}
	if hostgit.IsDirName(child.Name) || slices.Contains(l.Skip, at) || !l.covers(at) {
		l.passed[at] = true
		return inner, false
	}
	inner.ignored = l.only == nil && !verdict.Wanted
	e := workspace.Entry{Path: at, Mode: child.Mode.Perm(), ModTime: child.ModTime.UnixNano()}
	switch {
	case inner.ignored && !verdict.Searched && old == nil && l.Held.Find(at) == nil:
	case len(at) > longestPath || len(child.LinkTarget) > longestPath:
		l.cannotRead(at)
	case isFolder:
		e.Kind = workspace.KindFolder
	case child.Mode.Type() == fs.ModeSymlink:
		e.Kind, e.Mode, e.Target = workspace.KindLink, 0, child.LinkTarget
	case child.Mode.IsRegular():
		e.Kind, e.Size, e.ChangeTime = workspace.KindFile, child.Size, int64(child.Stamp)
	}
	if e.Kind != 0 {
		l.found = append(l.found, e)
	}
	return inner, e.Kind == workspace.KindFolder
}

func (l *scanner) rulesOf(ctx context.Context, in place, children []sdk.FileInfo) (f gitignore.Filter, err error) {
	if f = in.Filter; l.only != nil {
		return f, nil
	}
	if l.Source != "" && l.Held.Find(in.path) != nil {
		if nested, err := f.InFolder(ctx, filepath.Join(l.Source, in.path)); err == nil {
			f = nested
		} else if !l.rescuing {
			return f, err
		}
	}
	if !f.NeedsRules() || !slices.ContainsFunc(children, func(child sdk.FileInfo) bool { return child.Name == gitignore.FileName && child.Mode.IsRegular() }) {
		return f, nil
	}
	var text strings.Builder
	at := path.Join(in.path, gitignore.FileName)
	limited := &bounded.Writer{To: &text, Left: int64(mostRules - l.rulesRead)}
	err = l.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: at, To: limited})
	if limited.Left < 0 {
		return f, fmt.Errorf("with %s, its .gitignore files come to over %d KiB; shorten them", at, mostRules>>10)
	}
	l.rulesRead += text.Len()
	return f.WithIgnoreText(text.String()), err
}

var errChanging = errors.New("it changed while being read")

// isUnreadable tells a fault of one file from a fault of the sandbox.
func isUnreadable(err error) bool {
	code := sdk.CodeOf(err)
	return errors.Is(err, errChanging) || code == sdk.CodeNotFound || code == sdk.CodeInvalid || code == sdk.CodeDenied
}

// read copies a file of the sandbox, and makes e describe what was read.
func (c Copy) read(ctx context.Context, e *workspace.Entry, to io.Writer) error {
	const growth = 16 << 20 // as of a log, since it was listed
	hash, most := sha256.New(), min(max(e.Size, 0), 1<<62)+growth
	limited := &bounded.Writer{To: io.MultiWriter(to, hash), Left: most}
	err := c.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: e.Path, To: limited})
	if limited.Left < 0 {
		err = errChanging
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.Path, err)
	}
	e.Digest, e.Size = workspace.Digest(hash.Sum(nil)), most-limited.Left
	return nil
}
