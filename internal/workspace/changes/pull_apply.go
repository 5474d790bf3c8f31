package changes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Apply changes the source folder, entirely or not at all. It prepares every
// file in a stage, writes a journal, and then only renames. If it is interrupted,
// [RecoverFolder] or the next plan undoes or finishes it.
func (p *Pull) Apply(ctx context.Context) error {
	if len(p.Conflicts) > 0 {
		return errors.New("there are conflicts")
	}
	_ = p.keepContents() // a later diff or merge reports any that it misses
	p.actions = slices.DeleteFunc(p.actions, func(a action) bool { return a.write == nil && a.remove.entry == nil })
	if len(p.actions) == 0 {
		p.applied = true
		return nil
	}
	t, err := p.begin()
	if err != nil {
		return err
	}
	if err = p.prepare(ctx, t); err == nil {
		err = p.commit(t)
	}
	if err != nil {
		if undoErr := t.recover(context.WithoutCancel(ctx)); undoErr != nil {
			return fmt.Errorf("%w, and undoing the pull failed too: %w; the next pull tries again, with the files in %s", err, undoErr, filepath.Join(t.Source, t.Stage))
		}
		if len(t.Arrived)+len(t.beside) > 0 {
			return fmt.Errorf("%w; %s", err, t.describeUndo())
		}
		return fmt.Errorf("%w; nothing was changed", err)
	}
	arrived := receipt{}
	for _, m := range t.Moves {
		maps.Copy(arrived, m.Brings)
	}
	if err = t.markFinal(arrived, p.emptied()); err == nil {
		err = t.finish()
	}
	if err != nil {
		return fmt.Errorf("finishing the pull: %w; pull again", err)
	}
	maps.Copy(p.receipt, arrived)
	p.applied = true
	return nil
}

func (p *Pull) begin() (*transaction, error) {
	v := p.work.contents
	if v.Journals == "" {
		return nil, errors.New("there is no folder for the pull's journal")
	}
	source, err := hostpath.Resolve(p.root.Name())
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{v.Journals, v.Baseline.Dir} {
		if _, err := os.Stat(dir); dir != "" && hostpath.IsMissing(err) {
			if err := errors.Join(os.MkdirAll(dir, 0o700), flush(os.Open(filepath.Dir(dir)))); err != nil {
				return nil, err
			}
		}
	}
	t := &transaction{hostFolder: p.hostFolder, journals: v.Journals}
	t.journal = journal{Source: source, Stage: stagePrefix + rand.Text()[:8], Baseline: v.Baseline}
	if err := t.mkdir(t.Stage, 0o700); err != nil {
		return nil, err
	}
	t.Identity = hostpath.Identity(filepath.Join(source, t.Stage))
	return t, nil
}

// prepare fills the stage, and then writes the journal.
func (p *Pull) prepare(ctx context.Context, t *transaction) error {
	// Git and syncs must ignore the stage.
	if err := p.root.WriteFile(t.Stage+"/"+gitignore.FileName, []byte("*\n"), 0o600); err != nil {
		return err
	}
	var moves []move
	made := map[string]bool{}
	for i, a := range p.actions {
		m := move{Removes: a.remove.entry, Brings: p.receiptFor(a)}
		if w := a.write; w != nil {
			if err := p.stage(ctx, t, t.staged(incoming, i), w); err != nil {
				return fmt.Errorf("preparing %s: %w", w.Path, err)
			}
			m.Writes, m.Replaces = &w.Entry, w.replaces.entry
			for parent := range workspace.Parents(w.Path) {
				if _, seen := made[parent]; !seen {
					made[parent] = m.Replaces == nil && !p.isFolder(parent)
				}
			}
		}
		moves = append(moves, m)
	}
	if err := errors.Join(ctx.Err(), t.flush()); err != nil {
		return err
	}
	maps.DeleteFunc(made, func(_ string, missing bool) bool { return !missing })
	t.Moves, t.Made = moves, slices.Sorted(maps.Keys(made))
	err := t.save()
	if err != nil {
		t.Moves = nil // nothing has moved, and an undo would have to write too
	}
	return err
}

func (p *Pull) stage(ctx context.Context, t *transaction, name string, w *write) error {
	checkpoint("stage", name)
	t.touch(t.Stage)
	if w.Kind == workspace.KindLink {
		return p.root.Symlink(w.Target, name)
	}
	content, done, err := p.work.contents.open(ctx, &w.Entry)
	defer done()
	if content == nil {
		return errors.Join(errChanging, err)
	}
	t.touch(name)
	return createFile(ctx, p.root, name, content, w.Mode, w.exact)
}

// commit backs up the host's files in the stage, and then moves the new ones into place.
func (p *Pull) commit(t *transaction) error {
	stillThere := map[int]bool{}
	for i, a := range p.actions {
		if old := a.remove.entry; old != nil {
			if err := p.unchanged(a.remove); err != nil {
				return err
			}
			if err := t.rename(old.Path, t.staged(removed, i)); err != nil {
				return hostError("removing", old.Path, err)
			}
		}
		if a.write == nil || a.write.replaces.entry == nil {
			continue
		}
		at := a.write.Path
		if err := p.unchanged(a.write.replaces); err != nil {
			return err
		}
		if stillThere[i] = workspace.IsFile(a.write.replaces.entry) && t.link(at, t.staged(linked, i)) == nil; !stillThere[i] {
			if err := t.rename(at, t.staged(displaced, i)); err != nil {
				return hostError("writing", at, err)
			}
		}
	}
	if err := t.flush(); err != nil {
		return err
	}
	for i, a := range p.actions {
		if a.write == nil {
			continue
		}
		var err error
		if stillThere[i] {
			err = p.unchanged(a.write.replaces)
		} else {
			err = p.makeRoom(t, a.write.Path, t.staged(emptyFolders, i))
		}
		if err == nil {
			err = t.rename(t.staged(incoming, i), a.write.Path)
		}
		if err != nil {
			return hostError("writing", a.write.Path, err)
		}
	}
	return t.flush()
}

// emptied lists the folders of removed files that the sandbox no longer has.
func (p *Pull) emptied() []string {
	folders := map[string]bool{}
	for at := range p.removes {
		for parent := range workspace.Parents(at) {
			if p.work.found.Find(parent) == nil {
				folders[parent] = true
			}
		}
	}
	innermostFirst := slices.Sorted(maps.Keys(folders))
	slices.Reverse(innermostFirst)
	return innermostFirst
}

// hostError names the user's file in a failed rename, and not the staged one.
func hostError(doing, at string, err error) error {
	if rename, ok := errors.AsType[*os.LinkError](err); ok {
		return fmt.Errorf("%s the host's %s: %w", doing, at, rename.Err)
	}
	return err
}

func changedMeanwhile(at string) error { return fmt.Errorf("the host changed %s during the pull", at) }

func (p *Pull) unchanged(was hostFile) error {
	now, err := p.lstat(was.entry.Path)
	if err != nil {
		return err
	}
	if now.info == nil || !os.SameFile(now.info, was.info) || now.info.Size() != was.info.Size() || !now.info.ModTime().Equal(was.info.ModTime()) {
		return changedMeanwhile(was.entry.Path)
	}
	return nil
}

// makeRoom checks the path again, since on a file system that folds names, a link that
// this pull made may be in the way.
func (p *Pull) makeRoom(t *transaction, at, aside string) error {
	there, err := p.lstat(at)
	switch {
	case err != nil:
		return err
	case there.blocker != "":
		return changedMeanwhile(there.blocker)
	case there.info != nil:
		if empties, err := p.becomesEmpty(at, nil); !empties {
			return errors.Join(changedMeanwhile(at), err)
		}
		return t.rename(at, aside)
	default:
		return t.makeParents(at)
	}
}
