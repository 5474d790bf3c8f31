package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Pull is a plan for bringing a sandbox's work to the source folder.
type Pull struct {
	Pulled    []Pulled
	Conflicts []Conflict // with any, it cannot be applied
	Excluded  []string   // changed, but not to be written

	work    *Work
	root    *os.Root
	unlock  func()
	removes map[string]fs.FileInfo // as each was when the plan was made
	writes  []write
}

// Pulled is a change, and what it takes on the host.
type Pulled struct {
	Change
	Outcome Outcome
}

// Outcome is how a change reaches the host.
type Outcome string

// The outcomes.
const (
	Applied Outcome = "applied"
	Merged  Outcome = "merged"  // with the host's own edits
	Present Outcome = "present" // the host has it already
)

// Conflict is a change that the host cannot take.
type Conflict struct{ Path, Reason string }

// write is a file or link to put on the host.
type write struct {
	entry
	replaces fs.FileInfo // nil if the path is free
	exact    bool        // the mode is a host file's, and not for the umask to narrow
}

// hostFile is what the host has at a path.
type hostFile struct {
	entry   *entry      // nil unless it is a file or link
	info    fs.FileInfo // nil if there is nothing
	blocker string      // a parent that is not a folder
}

// PlanPull writes nothing. Until the plan is closed, other pulls into the same
// folder wait.
func (w *Work) PlanPull(ctx context.Context) (_ *Pull, err error) {
	p := &Pull{work: w, root: w.versions.host, removes: map[string]fs.FileInfo{}}
	if p.root == nil {
		return nil, fmt.Errorf("its source folder %s cannot be opened on this machine; `sbx diff` prints the changes as a patch", w.versions.Source)
	}
	var changes []Change
	var contents []*entry
	isExcluded := w.versions.excluded()
	for _, c := range w.Changes {
		if isExcluded(c.before) || isExcluded(c.after) {
			p.Excluded = append(p.Excluded, c.Path())
		} else {
			changes, contents = append(changes, c), append(contents, c.after)
		}
	}
	if err := w.versions.fetchAll(ctx, contents); err != nil {
		return nil, err
	}
	switch held, err := hostfs.HoldFolder(ctx, p.root.Name()+"/."); {
	case err == nil:
		p.unlock = held.Release
	case ctx.Err() != nil:
		return nil, err
	default:
		p.unlock = func() {} // where there are no locks, Apply still checks each file
	}
	for _, c := range changes {
		if err := p.plan(ctx, c); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", c.Path(), err), p.Close())
		}
	}
	for _, write := range p.writes {
		if err := p.checkRoom(write.path); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	slices.SortStableFunc(p.Conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
	return p, nil
}

// Close lets other pulls go on.
func (p *Pull) Close() error {
	p.unlock()
	return nil
}

func (c Copy) excluded() func(*entry) bool {
	fold := func(text string) string { return text }
	if runtime.GOOS == "darwin" {
		fold = strings.ToLower // as its file systems do
	}
	exclude := (*rules)(nil).with(fold(strings.Join(c.Exclude, "\n")), 0)
	return func(e *entry) bool {
		return e != nil && atOrBelow(e.path, func(at string) bool {
			return exclude.ignores(strings.Split(fold(at), "/"), at != e.path) ||
				slices.ContainsFunc(c.Skip, func(skipped string) bool { return fold(skipped) == fold(at) })
		})
	}
}

// lstat follows no link, among the parents either.
func (p *Pull) lstat(at string) (file hostFile, err error) {
	for _, parent := range slices.Backward(slices.Collect(parents(at))) {
		switch info, err := p.root.Lstat(parent); {
		case isMissing(err):
			return file, nil
		case err != nil:
			return file, err
		case !info.IsDir():
			return hostFile{blocker: parent}, nil
		}
	}
	if file.info, err = p.root.Lstat(at); isMissing(err) {
		return hostFile{}, nil
	}
	return file, err
}

func (p *Pull) inspect(ctx context.Context, at string) (hostFile, error) {
	file, err := p.lstat(at)
	switch {
	case err != nil || file.info == nil:
	case file.info.Mode().Type() == fs.ModeSymlink:
		file.entry = &entry{path: at, kind: kindLink}
		file.entry.target, err = p.root.Readlink(at)
	case file.info.Mode().IsRegular():
		content, _, openErr := openRegular(p.root.OpenFile, at)
		if openErr != nil {
			return file, openErr
		}
		defer content.Close()
		file.entry = &entry{path: at, kind: kindFile, mode: file.info.Mode().Perm()}
		file.entry.digest, file.entry.size, err = copyHashed(ctx, io.Discard, content)
	}
	return file, err
}

func (p *Pull) conflict(at, reason string) { p.Conflicts = append(p.Conflicts, Conflict{at, reason}) }

// plan decides what one change takes.
func (p *Pull) plan(ctx context.Context, c Change) error {
	there, err := p.inspect(ctx, c.Path())
	if err != nil {
		return err
	}
	base, ours := c.before, there
	if c.Type() == Renamed {
		if ours, err = p.inspect(ctx, c.before.path); err != nil {
			return err
		}
		switch {
		case ours.entry == nil && there.entry == nil:
			base = nil
		case ours.entry == nil:
			ours = there // the host has renamed it too
		default:
			p.removes[c.before.path] = ours.info
			if there.entry != nil && os.SameFile(there.info, ours.info) {
				there = hostFile{} // the file system takes both names for one
			}
		}
	}
	want, reason, err := p.combine(ctx, base, ours.entry, c.after)
	switch {
	case err != nil:
		return err
	case reason != "":
		p.conflict(cmp.Or(ours.entry, c.before, c.after).path, reason)
		return nil
	case there.entry != nil && there.entry != ours.entry && !alike(there.entry, want):
		p.conflict(c.Path(), createdTwice)
		return nil
	}
	outcome := Applied
	if !alike(want, c.after) {
		outcome = Merged
	}
	switch {
	case alike(there.entry, want):
		if ours.entry == nil || ours.entry == there.entry {
			outcome = Present
		}
	case want == nil:
		p.removes[c.Path()] = there.info
	default:
		w := write{entry: *want, exact: isFile(ours.entry) && isFile(want)}
		if w.path = c.Path(); there.entry != nil {
			w.replaces = there.info
		}
		p.writes = append(p.writes, w)
	}
	p.Pulled = append(p.Pulled, Pulled{c, outcome})
	return nil
}

const createdTwice = "the host has a different file there"

// combine returns what the host should have, or else why there is no such thing.
func (p *Pull) combine(ctx context.Context, base, ours, theirs *entry) (want *entry, conflict string, err error) {
	switch {
	case sameContent(ours, theirs), sameContent(base, ours):
		want = theirs
	case sameContent(base, theirs) && isFile(ours):
		want = ours
		if _, err := p.work.versions.recall(ctx, ours); err != nil { // it may be about to move
			return nil, "", err
		}
	case base == nil:
		return nil, createdTwice, nil
	case ours == nil:
		return nil, "the sandbox changed it, and the host deleted it", nil
	case theirs == nil:
		return nil, "the sandbox deleted it, and the host changed it", nil
	case !isFile(base) || !isFile(ours) || !isFile(theirs):
		return nil, "both changed it, and a link cannot be merged", nil
	default:
		if want, conflict, err = p.merge(ctx, base, ours, theirs); want == nil {
			return nil, conflict, err
		}
	}
	if !isFile(want) || !isFile(ours) {
		return want, "", nil
	}
	// The host's permissions stay, unless the sandbox changed whether it can be run.
	result := *want
	if result.mode = ours.mode; gitMode(base) != gitMode(theirs) && gitMode(ours) != gitMode(theirs) {
		if result.mode &^= 0o111; gitMode(theirs) == patch.Executable {
			result.mode |= 0o100 | ours.mode&0o044>>2
		}
	}
	return &result, "", nil
}

func (p *Pull) merge(ctx context.Context, base, ours, theirs *entry) (merged *entry, conflict string, err error) {
	v := p.work.versions
	if found, err := v.recall(ctx, base); !found || err != nil {
		return nil, "both changed it, and its old content is not kept on this machine", err
	}
	var texts [3]string
	for i, e := range []*entry{base, ours, theirs} {
		var isText bool
		if texts[i], isText, err = v.text(ctx, e); !isText {
			return nil, "both changed it, and it is binary or too large to merge", err
		}
	}
	text, ok := patch.Merge(texts[0], texts[1], texts[2])
	if !ok {
		return nil, "both changed the same lines", nil
	}
	merged = &entry{kind: kindFile, size: int64(len(text)), digest: sha256.Sum256([]byte(text))}
	return merged, "", os.WriteFile(v.file(merged.digest), []byte(text), 0o600)
}

// checkRoom finds what would still be in a file's way after the removals.
func (p *Pull) checkRoom(at string) error {
	there, err := p.lstat(at)
	switch {
	case err != nil:
	case there.blocker != "" && p.removes[there.blocker] == nil:
		p.conflict(at, there.blocker+" is a link or a file on the host, not a folder")
	case there.info == nil || there.info.Mode().IsRegular() || there.info.Mode().Type() == fs.ModeSymlink:
	default:
		var empties bool
		if empties, err = p.empties(at); !empties {
			p.conflict(at, "the host has a folder with other files, or a special file, there")
		}
	}
	return err
}

// empties reports whether the removals leave nothing but folders at a path.
func (p *Pull) empties(at string) (bool, error) {
	if info, err := p.root.Lstat(at); err != nil || !info.IsDir() {
		return p.removes[at] != nil, err
	}
	names, err := p.names(at)
	for _, name := range names {
		if empties, err := p.empties(path.Join(at, name)); !empties {
			return false, err
		}
	}
	return err == nil, err
}

func (p *Pull) names(folder string) ([]string, error) {
	file, err := p.root.Open(folder)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}
