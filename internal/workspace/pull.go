package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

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

// PlanPull writes nothing. Until the plan is closed, other pulls into the same
// folder wait.
func (w *Work) PlanPull(ctx context.Context) (_ *Pull, err error) {
	p := &Pull{work: w, root: w.versions.host, removes: map[string]fs.FileInfo{}}
	if p.root == nil {
		return nil, fmt.Errorf("its source folder %s cannot be opened on this machine; `sbx diff` prints the changes as a patch", w.versions.Source)
	}
	var changes []Change
	var contents []*entry
	isExcluded := w.versions.offLimits()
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

// offLimits returns a test of whether a pull must leave an entry's path alone.
func (c Copy) offLimits() func(*entry) bool {
	fold := func(text string) string { return text }
	if runtime.GOOS == "darwin" {
		fold = strings.ToLower // as its file systems do
	}
	excluded := Excludes([]string{fold(strings.Join(c.Exclude, "\n"))})
	skipped := func(at string) bool {
		return slices.ContainsFunc(c.Skip, func(skip string) bool { return fold(skip) == at })
	}
	return func(e *entry) bool { return e != nil && (excluded(fold(e.path)) || atOrBelow(fold(e.path), skipped)) }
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
