package changes

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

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

// A scan has several surveys under way, so that the sandbox, the plugin and sbx all work at once.
const (
	surveysAtOnce = 3
	surveyPaths   = 256 // the most in one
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
	if s.only == nil {
		s.found = make([]workspace.Entry, 0, len(s.known.Entries)*17/16) // with room for new files
	}
	if err := s.walk(ctx, top); err != nil {
		return workspace.Manifest{}, err
	}
	found := workspace.NewManifest(s.found)
	if err := s.digest(ctx, found); err != nil {
		return workspace.Manifest{}, err
	}
	slices.Sort(s.unread)
	if len(s.unread) > 0 {
		found.Entries = slices.DeleteFunc(found.Entries, func(e workspace.Entry) bool { return s.skipped[e.Path] })
	}
	return s.withSkipped(found), nil
}

// withSkipped adds what is known of the paths that were skipped.
func (s *scanner) withSkipped(found workspace.Manifest) workspace.Manifest {
	var parts [][]workspace.Entry
	for _, at := range slices.Sorted(maps.Keys(s.skipped)) {
		if i, known := s.known.Index(at); known {
			parts = append(parts, s.known.Entries[i:i+1])
		}
		if below := s.known.Below(at); !below.Empty() {
			parts = append(parts, below.Entries)
		}
	}
	if len(parts) == 0 {
		return found
	}
	return workspace.NewManifest(slices.Concat(append(parts, found.Entries)...))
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

// listing is a survey of some folders, which may still be under way.
type listing struct {
	folders []folder
	survey  sdk.Survey
	rules   fileReader // for their .gitignore files
	err     chan error
}

// walk lists the tree, breadth first.
func (s *scanner) walk(ctx context.Context, top folder) error {
	ctx, cancel := context.WithCancel(ctx)
	var surveys sync.WaitGroup
	defer surveys.Wait()
	defer cancel()
	var started []*listing
	for waiting := []folder{top}; len(waiting)+len(started) > 0; started[0], started = nil, started[1:] {
		for len(waiting) > 0 && len(started) < surveysAtOnce {
			const few = 32 // not worth a call each
			share := min(max(len(waiting)/(surveysAtOnce-len(started)), few), surveyPaths, len(waiting))
			l := &listing{folders: waiting[:share], err: make(chan error, 1)}
			waiting, started = waiting[share:], append(started, l)
			surveys.Go(func() { l.err <- l.fill(ctx, s.Runtime, s.only == nil) })
		}
		if err := <-started[0].err; err != nil {
			return err
		}
		next, err := s.list(ctx, started[0])
		if err != nil {
			return err
		}
		waiting = append(waiting, next...)
	}
	return nil
}

func (l *listing) fill(ctx context.Context, rt sdk.Runtime, withRules bool) (err error) {
	req := sdk.SurveyRequest{Folders: make([]string, len(l.folders))}
	for i := range l.folders {
		req.Folders[i] = l.folders[i].path
	}
	if l.survey, err = workspace.Survey(ctx, rt, req); err != nil {
		return err
	}
	var rules []*workspace.Entry
	for _, in := range l.folders {
		if i := slices.IndexFunc(l.survey.Folders[in.path], isIgnoreFile); i >= 0 && withRules && in.NeedsRules() {
			rules = append(rules, &workspace.Entry{Path: path.Join(in.path, gitignore.FileName), Size: l.survey.Folders[in.path][i].Size})
		}
	}
	l.rules = preload(ctx, rt, rules)
	return nil
}

func isIgnoreFile(child sdk.FileInfo) bool {
	return child.Name == gitignore.FileName && child.Mode.IsRegular()
}

// list scans some folders, and returns those in them.
func (s *scanner) list(ctx context.Context, l *listing) (next []folder, err error) {
	for _, in := range l.folders {
		children, listed := l.survey.Folders[in.path]
		if listed {
			if in.Filter, err = s.rulesOf(ctx, l.rules, in, children); isUnreadable(err) {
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
		slices.SortFunc(children, func(a, b sdk.FileInfo) int { return strings.Compare(a.Name, b.Name) })
		for i, child := range children {
			name := child.Name
			if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") || i > 0 && name == children[i-1].Name {
				return nil, sdk.Errorf(sdk.CodeInternal, "the sandbox gave an invalid listing, with a file named %q", name)
			}
			if inner, enter := s.visit(&in, child); enter {
				next = append(next, inner)
			}
		}
		if len(s.found) > maxEntries {
			return nil, sdk.Errorf(sdk.CodeInvalid, "its workspace has over %d files; name the largest folders in a .gitignore there", maxEntries)
		}
	}
	return next, nil
}

func (s *scanner) visit(in *folder, child sdk.FileInfo) (inner folder, enter bool) {
	at, isFolder := child.Name, child.Mode.IsDir()
	if in.path != "." {
		at = in.path + "/" + at
	}
	old := s.known.Find(at)
	if old != nil {
		at = old.Path // the two manifests share it
	}
	verdict := in.Match(child.Name, isFolder)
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
		e.Kind, inner.path, inner.Filter = workspace.KindFolder, at, in.Below(child.Name, verdict)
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

func (s *scanner) rulesOf(ctx context.Context, from fileReader, in folder, children []sdk.FileInfo) (f gitignore.Filter, err error) {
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
	if !f.NeedsRules() || !slices.ContainsFunc(children, isIgnoreFile) {
		return f, nil
	}
	var text strings.Builder
	at := path.Join(in.path, gitignore.FileName)
	limited := &bounded.Writer{To: &text, Left: int64(maxRules - s.rulesRead)}
	err = from.ReadFile(ctx, sdk.ReadRequest{Path: at, To: limited})
	if limited.Left < 0 {
		return f, fmt.Errorf("with %s, its .gitignore files exceed %d KiB; shorten them", at, maxRules>>10)
	}
	s.rulesRead += text.Len()
	return f.WithIgnoreText(text.String()), err
}

// saveStamps ignores errors, since without stamps files are only hashed again.
func (s *scanner) saveStamps(found workspace.Manifest) {
	if s.Baseline.Dir != "" && (!s.creating || os.MkdirAll(s.Baseline.Dir, 0o700) == nil) {
		_ = s.Baseline.SaveStamps(found)
	}
}

// digest fills in the digests of the files that were found, and hashes only those
// whose stamps have changed.
func (s *scanner) digest(ctx context.Context, found workspace.Manifest) error {
	s.Baseline.RecallDigests(found)
	var unknown []*workspace.Entry
	newStamps := false
	for old, e := range workspace.Pairs(s.Held, found) {
		if !workspace.IsFile(e) || e.Digest != (workspace.Digest{}) {
			continue
		}
		newStamps = newStamps || e.ChangeTime != 0
		if s.fresh && workspace.IsFile(old) && old.Size == e.Size {
			e.Digest = old.Digest
		} else {
			unknown = append(unknown, e)
		}
	}
	err := s.hash(ctx, unknown)
	if err == nil && newStamps && s.only == nil {
		s.saveStamps(found)
	}
	return err
}

func (s *scanner) hash(ctx context.Context, files []*workspace.Entry) error {
	if err := s.askDigests(ctx, files); err != nil {
		return err
	}
	for _, e := range files {
		switch old := s.known.Find(e.Path); {
		case e.Digest != workspace.Digest{}:
		case s.polling && workspace.IsFile(old) && !old.Unsure && old.Size == e.Size && old.ModTime == e.ModTime:
			e.Digest, e.ChangeTime = old.Digest, 0
		default:
			if err := readEntry(ctx, s.Runtime, e, io.Discard); isUnreadable(err) {
				s.cannotRead(e.Path)
				e.ChangeTime = 0
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// askDigests fills in those digests that the sandbox gives.
func (s *scanner) askDigests(ctx context.Context, files []*workspace.Entry) error {
	surveys, ctx := errgroup.WithContext(ctx)
	surveys.SetLimit(surveysAtOnce)
	for batch := range slices.Chunk(files, surveyPaths) {
		surveys.Go(func() error {
			req := sdk.SurveyRequest{Files: make([]string, len(batch))}
			for i, e := range batch {
				req.Files[i] = e.Path
			}
			survey, err := workspace.Survey(ctx, s.Runtime, req)
			for _, e := range batch {
				e.Digest = survey.Digests[e.Path]
			}
			return err
		})
	}
	return surveys.Wait()
}
