package changes

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// receipt lists, by path, what pulls have brought to the host while state does
// not say so yet. It is kept with the sandbox's baseline, and goes with that.
type receipt map[string]arrival

// arrival has nil for no file.
type arrival struct {
	Held    *version // what state says of the path
	Sandbox *version // what was pulled
	Host    *version // what that left on the host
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

// unrecorded drops what a later pull or sync has overtaken.
func (r receipt) unrecorded(held workspace.Manifest) receipt {
	maps.DeleteFunc(r, func(at string, a arrival) bool {
		then, now := a.Held.entry(), unlessFolder(held.Find(at))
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

// brings is the receipt for an action, once it is done.
func (p *Pull) brings(a action) receipt {
	held := func(at string) *version { return versionOf(unlessFolder(p.work.versions.Held.Find(at))) }
	arrived := arrival{Held: held(a.Path()), Sandbox: versionOf(a.after)}
	if arrived.Host = arrived.Sandbox; a.write != nil {
		arrived.Host = versionOf(&a.write.Entry)
	}
	r := receipt{a.Path(): arrived}
	if old := a.OldPath(); old != "" {
		r[old] = arrival{Held: held(old)}
	}
	return r
}

// decideOnce is decide, but brings nothing that an unrecorded pull has brought.
func (p *Pull) decideOnce(ctx context.Context, c Change) ([]action, error) {
	whole, err := p.decide(ctx, c)
	paths := slices.DeleteFunc([]string{c.OldPath(), c.Path()}, func(at string) bool { return at == "" })
	arrived, untouched := false, true
	for _, at := range paths {
		if a, found := p.receipt[at]; found && err == nil {
			var there hostFile
			there, err = p.inspect(ctx, at)
			arrived, untouched = true, untouched && sameContent(there.entry, a.Host.entry())
		}
	}
	// An edit since may have taken the change out again, as an editor does that
	// saves an older buffer. Then the whole change is right, if it merges.
	if err != nil || !arrived || !untouched && whole.conflict == nil {
		return []action{whole}, err
	}
	var actions []action
	for _, at := range paths {
		rest := Change{before: unlessFolder(p.work.versions.Held.Find(at))}
		if a, found := p.receipt[at]; found {
			rest.before = a.Sandbox.entry()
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
