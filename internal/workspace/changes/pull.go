package changes

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Pull is a plan for bringing a sandbox's work to the source folder.
type Pull struct {
	Pulled    []Pulled
	Conflicts []Conflict // with any, it cannot be applied
	Excluded  []string   // changed, but not to be written
	Notes     []string   // for the user: what was done about interrupted pulls

	hostFolder
	work    *Work
	unlock  func()
	receipt receipt
	applied bool

	actions []action
	removes map[string]fs.FileInfo // of the actions
	writes  []*write               // likewise
}

// Pulled is a change, and its outcome on the host.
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

// Conflict is a change that cannot be applied on the host.
type Conflict struct{ Path, Reason string }

// action is what applying one change does on the host.
type action struct {
	Change
	outcome  Outcome
	conflict *Conflict
	remove   hostFile // as it was when the plan was made; zero for none
	write    *write
}

// write is a file or link to put on the host.
type write struct {
	workspace.Entry
	replaces hostFile // zero if the path is free
	exact    bool     // the mode is a host file's, so the umask does not apply
}

// PlanPull first does what [RecoverFolder] does, and otherwise writes nothing.
// Until the plan is closed, other pulls into the same folder wait.
func (w *Work) PlanPull(ctx context.Context) (_ *Pull, err error) {
	p := &Pull{work: w, hostFolder: hostFolder{w.contents.host}, removes: map[string]fs.FileInfo{}}
	if p.root == nil {
		return nil, fmt.Errorf("its source folder %s cannot be opened on this machine; `sbx diff` prints the changes as a patch", w.contents.Source)
	}
	var changes []Change
	var contents []*workspace.Entry
	isExcluded := w.contents.excluder()
	for _, c := range w.Changes {
		if isExcluded(c.before) || isExcluded(c.after) {
			p.Excluded = append(p.Excluded, c.Path())
		} else {
			changes, contents = append(changes, c), append(contents, c.after)
		}
	}
	if err := w.contents.fetchAll(ctx, contents); err != nil {
		return nil, err
	}
	around, err := recoverAround(ctx, p.root.Name(), w.contents.Journals)
	if err == nil {
		p.Notes, p.unlock, err = p.lockAndRecover(ctx, w.contents.Journals)
	}
	if err != nil {
		return nil, err
	}
	p.Notes = append(around, p.Notes...)
	p.receipt = readReceipt(w.contents.Baseline).unrecorded(w.contents.Held)
	for _, c := range changes {
		if err := p.plan(ctx, c); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", c.Path(), err), p.Close())
		}
	}
	for _, write := range p.writes {
		if write.replaces.entry != nil {
			continue // it takes that one's room
		}
		if err := p.checkRoom(write.Path); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	slices.SortStableFunc(p.Conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
	return p, nil
}

// Close releases the lock. After Apply, call it once [Pull.Held] is recorded: it
// removes the receipt, which until then tells the next pull what this one applied.
func (p *Pull) Close() error {
	defer p.unlock()
	if !p.applied {
		return nil
	}
	return p.receipt.without(p.Pulled).write(p.work.contents.Baseline)
}

// KeepReceipt makes Close keep the receipt, for when recording has failed.
func (p *Pull) KeepReceipt() { p.applied = false }

// excluder returns a test of whether a pull must leave an entry's path alone.
func (c Copy) excluder() func(*workspace.Entry) bool {
	fold := func(text string) string { return text }
	if runtime.GOOS == "darwin" {
		fold = strings.ToLower // as its file systems do
	}
	excluded := gitignore.Excludes([]string{fold(strings.Join(c.Exclude, "\n"))})
	skipped := func(at string) bool {
		return stageName.MatchString(path.Base(at)) || slices.ContainsFunc(c.Skip, func(skip string) bool { return fold(skip) == at })
	}
	return func(e *workspace.Entry) bool {
		return e != nil && (excluded(fold(e.Path)) || workspace.AtOrBelow(fold(e.Path), skipped))
	}
}

func (p *Pull) conflict(at, reason string) { p.Conflicts = append(p.Conflicts, Conflict{at, reason}) }

// plan adds the actions for one change.
func (p *Pull) plan(ctx context.Context, c Change) error {
	actions, err := p.decideWithReceipt(ctx, c)
	if err != nil {
		return err
	}
	outcome := Present
	for _, a := range actions {
		if a.conflict != nil {
			p.Conflicts = append(p.Conflicts, *a.conflict)
			return nil
		}
		if outcome != Merged && a.outcome != Present {
			outcome = a.outcome
		}
		if a.remove.entry != nil {
			p.removes[a.remove.entry.Path] = a.remove.info
		}
		if a.write != nil {
			p.writes = append(p.writes, a.write)
		}
		p.actions = append(p.actions, a)
	}
	p.Pulled = append(p.Pulled, Pulled{c, outcome})
	return nil
}

func (p *Pull) decide(ctx context.Context, c Change) (action, error) {
	a := action{Change: c, outcome: Applied}
	there, err := p.inspect(ctx, c.Path())
	if err != nil {
		return a, err
	}
	base, ours := c.before, there
	if c.Type() == Renamed {
		if ours, err = p.inspect(ctx, c.before.Path); err != nil {
			return a, err
		}
		switch {
		case ours.entry == nil && there.entry == nil:
			base = nil
		case ours.entry == nil:
			ours = there // the host has renamed it too
		default:
			a.remove = ours
			if there.entry != nil && os.SameFile(there.info, ours.info) {
				there = hostFile{} // the file system treats both names as one
			}
		}
	}
	want, reason, err := p.combine(ctx, base, ours.entry, c.after)
	switch {
	case err != nil:
		return a, err
	case reason != "":
		a.conflict = &Conflict{cmp.Or(ours.entry, c.before, c.after).Path, reason}
		return a, nil
	case there.entry != nil && there.entry != ours.entry && !alike(there.entry, want):
		a.conflict = &Conflict{c.Path(), createdTwice}
		return a, nil
	}
	if !alike(want, c.after) {
		a.outcome = Merged
	}
	switch {
	case alike(there.entry, want):
		if ours.entry == nil || ours.entry == there.entry {
			a.outcome = Present
		}
	case want == nil:
		a.remove = there
	default:
		a.write = &write{Entry: *want, exact: workspace.IsFile(ours.entry) && workspace.IsFile(want)}
		if a.write.Path = c.Path(); there.entry != nil {
			a.write.replaces = there
		}
	}
	return a, nil
}

const createdTwice = "the host has a different file there"

// combine returns what the host should have, or else the reason for a conflict.
func (p *Pull) combine(ctx context.Context, base, ours, theirs *workspace.Entry) (want *workspace.Entry, conflict string, err error) {
	switch {
	case sameContent(ours, theirs), sameContent(base, ours):
		want = theirs
	case sameContent(base, theirs) && workspace.IsFile(ours):
		want = ours
		if _, err := p.work.contents.findLocal(ctx, ours); err != nil { // it may be about to move
			return nil, "", err
		}
	case base == nil:
		return nil, createdTwice, nil
	case ours == nil:
		return nil, "the sandbox changed it, and the host deleted it", nil
	case theirs == nil:
		return nil, "the sandbox deleted it, and the host changed it", nil
	case !workspace.IsFile(base) || !workspace.IsFile(ours) || !workspace.IsFile(theirs):
		return nil, "both changed it, and a link cannot be merged", nil
	default:
		if want, conflict, err = p.merge(ctx, base, ours, theirs); want == nil {
			return nil, conflict, err
		}
	}
	if !workspace.IsFile(want) || !workspace.IsFile(ours) {
		return want, "", nil
	}
	// The host's permissions stay, unless the sandbox changed whether it is executable.
	result := *want
	if result.Mode = ours.Mode; gitMode(base) != gitMode(theirs) && gitMode(ours) != gitMode(theirs) {
		if result.Mode &^= 0o111; gitMode(theirs) == patch.Executable {
			result.Mode |= 0o100 | ours.Mode&0o044>>2
		}
	}
	return &result, "", nil
}

func (p *Pull) merge(ctx context.Context, base, ours, theirs *workspace.Entry) (merged *workspace.Entry, conflict string, err error) {
	v := p.work.contents
	if found, err := v.findLocal(ctx, base); !found || err != nil {
		return nil, "both changed it, and its old content is not kept on this machine", err
	}
	var texts [3]string
	for i, e := range []*workspace.Entry{base, ours, theirs} {
		var isText bool
		if texts[i], isText, err = v.text(ctx, e); !isText {
			return nil, "both changed it, and it is binary or too large to merge", err
		}
	}
	text, ok := patch.Merge(texts[0], texts[1], texts[2])
	if !ok {
		return nil, "both changed the same lines", nil
	}
	merged = &workspace.Entry{Kind: workspace.KindFile, Size: int64(len(text)), Digest: sha256.Sum256([]byte(text))}
	return merged, "", os.WriteFile(v.file(merged.Digest), []byte(text), 0o600)
}
