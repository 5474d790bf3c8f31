package changes

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// receipt lists, by path, what pulls have applied on the host but state has not
// recorded yet. It is kept in the sandbox's baseline, and is removed with it.
type receipt map[string]pulledFile

// pulledFile has three versions of one path, with nil for no file.
type pulledFile struct {
	Held    *workspace.Entry // what state says of the path
	Sandbox *workspace.Entry // what was pulled
	Host    *workspace.Entry // what that left on the host
}

func receiptOf(b workspace.Baseline) string { return filepath.Join(b.Dir, "pulled") }

func readReceipt(b workspace.Baseline) receipt {
	r := receipt{}
	if b.Dir == "" || load(receiptOf(b), &r) != nil {
		return receipt{} // without one, a pull merges as usual
	}
	return r
}

func (r receipt) write(b workspace.Baseline) error {
	switch {
	case b.Dir == "":
		return nil
	case len(r) == 0:
		return discard(receiptOf(b))
	}
	if err := store(receiptOf(b), r); !hostpath.IsMissing(err) {
		return err
	}
	return nil // the sandbox is gone
}

// unrecorded drops what a later pull or sync has made obsolete.
func (r receipt) unrecorded(held workspace.Manifest) receipt {
	maps.DeleteFunc(r, func(at string, a pulledFile) bool {
		then, now := a.Held, unlessFolder(held.Find(at))
		return !alike(then, now) || now != nil && now.ModTime != then.ModTime
	})
	return r
}

func (r receipt) without(pulled []Pulled) receipt {
	for _, c := range pulled {
		delete(r, c.Path())
		delete(r, c.OldPath())
	}
	return r
}

// receiptFor is the receipt for an action, once it is done.
func (p *Pull) receiptFor(a action) receipt {
	held := func(at string) *workspace.Entry { return unlessFolder(p.work.contents.Held.Find(at)) }
	arrived := pulledFile{Held: held(a.Path()), Sandbox: a.after}
	if arrived.Host = arrived.Sandbox; a.write != nil {
		arrived.Host = &a.write.Entry
	}
	r := receipt{a.Path(): arrived}
	if old := a.OldPath(); old != "" {
		r[old] = pulledFile{Held: held(old)}
	}
	return r
}

// decideWithReceipt is decide, but skips what an unrecorded pull has already applied.
func (p *Pull) decideWithReceipt(ctx context.Context, c Change) ([]action, error) {
	whole, err := p.decide(ctx, c)
	paths := slices.DeleteFunc([]string{c.OldPath(), c.Path()}, func(at string) bool { return at == "" })
	arrived, untouched := false, true
	for _, at := range paths {
		if a, found := p.receipt[at]; found && err == nil {
			var there hostFile
			there, err = p.inspect(ctx, at)
			arrived, untouched = true, untouched && sameContent(there.entry, a.Host)
		}
	}
	// An edit since may have reverted the change, as an editor does that
	// saves an older buffer. Then the whole change is applied again, if it merges.
	if err != nil || !arrived || !untouched && whole.conflict == nil {
		return []action{whole}, err
	}
	var actions []action
	for _, at := range paths {
		rest := Change{before: unlessFolder(p.work.contents.Held.Find(at))}
		if a, found := p.receipt[at]; found {
			rest.before = a.Sandbox
		}
		if at == c.Path() {
			rest.after = c.after
		}
		if !alike(rest.before, rest.after) {
			a, err := p.decide(ctx, rest)
			if err != nil {
				return nil, err
			}
			actions = append(actions, a)
		}
	}
	return actions, nil
}
