package changes

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/atomicfile"
	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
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
	Skip    []string // paths that are left out, such as caches
	Managed []string // paths that the configuration supplies
}

// Limits on the memory that a sandbox can make sbx use.
const (
	maxEntries = 1_000_000
	maxPath    = 4096
	maxRules   = 1 << 20 // bytes, of all its .gitignore files together
)

// scanner describes a sandbox's workspace as a manifest. For a path that it
// skips or cannot read, it repeats the known entry, so nothing seems deleted.
type scanner struct {
	Copy
	known workspace.Manifest

	only     map[string]bool // if set, the paths to scan, ignored or not
	subtrees map[string]bool // those of them whose contents are scanned too

	// creating says that the sandbox is being created, so no destroy is removing its baseline.
	creating bool

	// fresh says that nothing has run since the files were sent, so they need no hashing.
	fresh bool

	// polling treats a file with the same size and time as unchanged, if it has no digest.
	polling bool

	// bestEffort continues without the host's ignore rules if those cannot be read.
	bestEffort bool

	rulesRead int
	found     []workspace.Entry
	skipped   map[string]bool
	unread    []string // the files and folders that it could not read

	prefix       string   // as in Work
	repositories []string // the folders that have a .git folder
}

func (c Copy) newScanner() *scanner { return &scanner{Copy: c, known: c.Held} }

// scannerFor scans only these paths, whether or not they are ignored.
func (c Copy) scannerFor(paths []string) *scanner {
	s := &scanner{Copy: c, known: c.Held, only: make(map[string]bool, len(paths))}
	for _, at := range paths {
		s.only[at] = true
		for parent := range workspace.Parents(at) {
			s.only[parent] = true
		}
	}
	return s
}

// covers reports whether a path is among those to scan.
func (s *scanner) covers(at string) bool {
	return s.only == nil || s.only[at] || workspace.AtOrBelow(at, func(at string) bool { return s.subtrees[at] })
}

// folder is a folder that is yet to be listed.
type folder struct {
	gitignore.Filter
	path    string
	ignored bool // it is entered only for files that are known, tracked or included
}

func (s *scanner) scan(ctx context.Context) (workspace.Manifest, error) {
	top, err := s.top(ctx)
	if err != nil && s.bestEffort {
		top.Filter, err = gitignore.New(ctx, "", s.Exclude, s.Include)
	}
	if err != nil {
		return workspace.Manifest{}, err
	}
	s.skipped, s.prefix = map[string]bool{}, top.Prefix()
	for level := []folder{top}; len(level) > 0; {
		if level, err = s.list(ctx, level); err != nil {
			return workspace.Manifest{}, err
		}
	}
	if err := s.digest(ctx); err != nil {
		return workspace.Manifest{}, err
	}
	entries := slices.DeleteFunc(s.found, func(e workspace.Entry) bool { return s.skipped[e.Path] })
	for _, e := range s.known.Entries {
		if workspace.AtOrBelow(e.Path, func(at string) bool { return s.skipped[at] }) {
			entries = append(entries, e)
		}
	}
	slices.Sort(s.unread)
	return workspace.NewManifest(entries), nil
}

func (c Copy) top(ctx context.Context) (top folder, err error) {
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

func (s *scanner) cannotRead(at string) {
	s.skipped[at], s.unread = true, append(s.unread, at)
}

// list scans one level of the tree, and returns the next.
func (s *scanner) list(ctx context.Context, level []folder) (next []folder, err error) {
	var req sdk.SurveyRequest
	for _, in := range level {
		req.Folders = append(req.Folders, in.path)
	}
	survey, err := workspace.Survey(ctx, s.Runtime, req)
	if err != nil {
		return nil, err
	}
	for _, in := range level {
		children, listed := survey.Folders[in.path]
		if listed {
			if in.Filter, err = s.rulesOf(ctx, in, children); isUnreadable(err) {
				listed = false
			} else if err != nil {
				return nil, err
			}
		}
		switch {
		case !listed && in.path == ".":
			return nil, sdk.Errorf(sdk.CodeDenied, "its workspace, or the .gitignore there, cannot be read")
		case !listed && in.Optional() && s.only == nil && s.known.Find(in.path) == nil:
			continue
		case !listed:
			s.cannotRead(in.path)
			continue
		}
		seen := make(map[string]bool, len(children))
		for _, child := range children {
			name := child.Name
			if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || seen[name] {
				return nil, sdk.Errorf(sdk.CodeInternal, "the sandbox gave an invalid listing, with a file named %q", name)
			}
			seen[name] = true
			if inner, enter := s.visit(in, child); enter {
				next = append(next, inner)
			}
		}
		if len(s.found) > maxEntries {
			return nil, sdk.Errorf(sdk.CodeInvalid, "its workspace has over %d files; name the largest folders in a .gitignore there", maxEntries)
		}
	}
	return next, nil
}

func (s *scanner) visit(in folder, child sdk.FileInfo) (inner folder, enter bool) {
	at, isFolder := path.Join(in.path, child.Name), child.Mode.IsDir()
	verdict := in.Match(child.Name, isFolder)
	inner = folder{path: at, Filter: in.Below(child.Name, verdict)}
	old := s.known.Find(at)
	if child.Name == hostgit.Dir && isFolder && !in.ignored {
		s.repositories = append(s.repositories, in.path)
	}
	if hostgit.IsDirName(child.Name) || slices.Contains(s.Skip, at) || !s.covers(at) {
		s.skipped[at] = true
		return inner, false
	}
	inner.ignored = s.only == nil && !verdict.Wanted
	e := workspace.Entry{Path: at, Mode: child.Mode.Perm(), ModTime: child.ModTime.UnixNano()}
	switch {
	case inner.ignored && !verdict.Searched && old == nil && s.Held.Find(at) == nil:
	case len(at) > maxPath || len(child.LinkTarget) > maxPath:
		s.cannotRead(at)
	case isFolder:
		e.Kind = workspace.KindFolder
	case child.Mode.Type() == fs.ModeSymlink:
		e.Kind, e.Mode, e.Target = workspace.KindLink, 0, child.LinkTarget
	case child.Mode.IsRegular():
		e.Kind, e.Size, e.ChangeTime = workspace.KindFile, child.Size, int64(child.Stamp)
	}
	if e.Kind != 0 {
		s.found = append(s.found, e)
	}
	return inner, e.Kind == workspace.KindFolder
}

func (s *scanner) rulesOf(ctx context.Context, in folder, children []sdk.FileInfo) (f gitignore.Filter, err error) {
	if f = in.Filter; s.only != nil {
		return f, nil
	}
	if s.Source != "" && s.Held.Find(in.path) != nil {
		if nested, err := f.InFolder(ctx, filepath.Join(s.Source, in.path)); err == nil {
			f = nested
		} else if !s.bestEffort {
			return f, err
		}
	}
	if !f.NeedsRules() || !slices.ContainsFunc(children, func(child sdk.FileInfo) bool { return child.Name == gitignore.FileName && child.Mode.IsRegular() }) {
		return f, nil
	}
	var text strings.Builder
	at := path.Join(in.path, gitignore.FileName)
	limited := &bounded.Writer{To: &text, Left: int64(maxRules - s.rulesRead)}
	err = s.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: at, To: limited})
	if limited.Left < 0 {
		return f, fmt.Errorf("with %s, its .gitignore files exceed %d KiB; shorten them", at, maxRules>>10)
	}
	s.rulesRead += text.Len()
	return f.WithIgnoreText(text.String()), err
}

var errChanging = errors.New("it changed while being read")

// isUnreadable reports whether an error concerns one file, and not the whole sandbox.
func isUnreadable(err error) bool {
	code := sdk.CodeOf(err)
	return errors.Is(err, errChanging) || code == sdk.CodeNotFound || code == sdk.CodeInvalid || code == sdk.CodeDenied
}

// read copies a file of the sandbox, and makes e describe what was read.
func (c Copy) read(ctx context.Context, e *workspace.Entry, to io.Writer) error {
	const growth = 16 << 20 // how much a file, such as a log, may have grown since it was listed
	hash, limit := sha256.New(), min(max(e.Size, 0), 1<<62)+growth
	limited := &bounded.Writer{To: io.MultiWriter(to, hash), Left: limit}
	err := c.Runtime.ReadFile(ctx, sdk.ReadRequest{Path: e.Path, To: limited})
	if limited.Left < 0 {
		err = errChanging
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", e.Path, err)
	}
	e.Digest, e.Size = workspace.Digest(hash.Sum(nil)), limit-limited.Left
	return nil
}

// saveStamps ignores errors, since without stamps files are only hashed again.
func (s *scanner) saveStamps() {
	if s.Baseline.Dir == "" || s.creating && os.MkdirAll(s.Baseline.Dir, 0o700) != nil {
		return
	}
	stamped := slices.DeleteFunc(slices.Clone(s.found), func(e workspace.Entry) bool { return e.ChangeTime == 0 })
	_ = atomicfile.WriteCache(filepath.Join(s.Baseline.Dir, workspace.StampsFile), workspace.NewManifest(stamped).Encode())
}

// digest fills in the digests of the files that were found, and hashes only those
// whose stamps have changed.
func (s *scanner) digest(ctx context.Context) error {
	stamped := s.Baseline.Stamps()
	var unknown []*workspace.Entry
	newStamps := false
	for i := range s.found {
		e := &s.found[i]
		if e.Kind != workspace.KindFile {
			continue
		}
		if seen := stamped.Find(e.Path); seen != nil && seen.ChangeTime == e.ChangeTime {
			e.Digest = seen.Digest
			continue
		}
		newStamps = newStamps || e.ChangeTime != 0
		if old := s.Held.Find(e.Path); s.fresh && workspace.IsFile(old) && old.Size == e.Size {
			e.Digest = old.Digest
		} else {
			unknown = append(unknown, e)
		}
	}
	err := s.hash(ctx, unknown)
	if err == nil && newStamps && s.only == nil {
		s.saveStamps()
	}
	return err
}

func (s *scanner) hash(ctx context.Context, files []*workspace.Entry) error {
	if len(files) == 0 {
		return nil
	}
	var req sdk.SurveyRequest
	for _, e := range files {
		req.Files = append(req.Files, e.Path)
	}
	survey, err := workspace.Survey(ctx, s.Runtime, req)
	if err != nil {
		return err
	}
	for _, e := range files {
		sum, given := survey.Digests[e.Path]
		switch old := s.known.Find(e.Path); {
		case given:
			e.Digest = sum
		case s.polling && workspace.IsFile(old) && !old.Unsure && old.Size == e.Size && old.ModTime == e.ModTime:
			e.Digest, e.ChangeTime = old.Digest, 0
		default:
			if err := s.read(ctx, e, io.Discard); isUnreadable(err) {
				s.cannotRead(e.Path)
				e.ChangeTime = 0
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
