package changes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// transaction is a pull that is under way, or one that was interrupted.
type transaction struct {
	hostFolder
	journal
	journals string

	dirty  map[string]bool // the files and folders that are not on disk yet
	beside []string        // set-aside files that could not go back to their paths
}

func (t *transaction) save() error { return store(filepath.Join(t.journals, t.Stage), t.journal) }

// recover undoes the pull unless it is final, and cleans up. It decides from
// what is in the stage, so it can itself be interrupted and run again.
func (t *transaction) recover(ctx context.Context) error {
	if len(t.Moves) > 0 {
		if err := t.undo(ctx); err != nil {
			return err
		}
	}
	return t.finish()
}

func (t *transaction) undo(ctx context.Context) error {
	arrived, stays := receipt{}, map[int]bool{}
	for i, m := range slices.Backward(t.Moves) {
		var err error
		if stays[i], err = t.undoWrite(ctx, i, m); err != nil {
			return err
		}
		if stays[i] {
			maps.Copy(arrived, m.Brings)
		}
	}
	t.prune(slices.Backward(t.Made))
	for i, m := range t.Moves {
		if empty, _ := t.becomesEmpty(t.staged(emptyFolders, i), nil); empty && m.Writes != nil && t.isFree(m.Writes.Path) {
			if err := errors.Join(t.makeParents(m.Writes.Path), t.rename(t.staged(emptyFolders, i), m.Writes.Path)); err != nil {
				return err
			}
		}
	}
	for i, m := range t.Moves {
		// A deleted file had no edits of the host's, so a new file at its path wins.
		if stays[i] || m.Writes == nil && !t.isFree(m.Removes.Path) {
			continue
		}
		err := errors.Join(t.restore(ctx, t.staged(removed, i), m.Removes), t.restore(ctx, t.staged(displaced, i), m.Replaces))
		// A file that was only linked has not left its path.
		if err == nil && m.Replaces != nil && !t.has(t.staged(incoming, i)) {
			err = t.restore(ctx, t.staged(linked, i), m.Replaces)
		}
		if err != nil {
			return err
		}
	}
	if err := t.flush(); err != nil {
		return err
	}
	return t.markFinal(arrived, nil)
}

// undoWrite removes what a move has put in place. If that was edited since, the
// whole move stays: what it set aside is merged into the edited file.
func (t *transaction) undoWrite(ctx context.Context, i int, m move) (stays bool, err error) {
	if m.Writes == nil || t.has(t.staged(incoming, i)) {
		return false, nil
	}
	old := t.staged(linked, i)
	if !t.has(old) {
		old = t.staged(displaced, i)
	}
	if m.Replaces != nil && !t.has(old) {
		return false, nil // an earlier recovery has put it back
	}
	there, err := t.inspect(ctx, m.Writes.Path)
	switch {
	case err != nil || there.entry == nil:
		return false, err
	case !alike(there.entry, m.Writes):
		return true, nil
	case m.Replaces == nil:
		return false, t.rename(m.Writes.Path, t.staged(incoming, i))
	}
	if kept, err := t.inspect(ctx, old); err != nil || !sameContent(kept.entry, m.Replaces) {
		return true, errors.Join(err, t.restoreBeside(old, m.Replaces.Path))
	}
	return false, t.rename(old, m.Writes.Path)
}

// restore returns a file that was set aside, if it was, and overwrites nothing.
// One that changed in the stage, which a mount shows to a sandbox, does not
// get its name back.
func (t *transaction) restore(ctx context.Context, staged string, was *workspace.Entry) error {
	if was == nil {
		return nil
	}
	kept, err := t.inspect(ctx, staged)
	if err != nil || kept.info == nil {
		return err
	}
	there, err := t.inspect(ctx, was.Path)
	switch {
	case err != nil:
		return err
	case there.entry != nil && sameContent(there.entry, kept.entry):
		return nil
	case there != hostFile{} || !sameContent(kept.entry, was):
		return t.restoreBeside(staged, was.Path)
	}
	if err := t.makeParents(was.Path); err != nil {
		return err
	}
	return t.rename(staged, was.Path)
}

func (t *transaction) restoreBeside(staged, at string) error {
	suffix := ".before-pull-" + strings.TrimPrefix(t.Stage, stagePrefix)
	for _, name := range []string{at + suffix, path.Base(staged) + suffix} {
		if t.isFree(name) {
			t.beside = append(t.beside, name)
			return errors.Join(t.makeParents(name), t.rename(staged, name))
		}
	}
	return fmt.Errorf("there is no free name for the host's earlier %s", at)
}

// describeUndo tells the user what an undo did.
func (t *transaction) describeUndo() string {
	text := "it was undone"
	if len(t.Arrived) > 0 {
		text += ", except for the files that were edited since"
	}
	if len(t.beside) > 0 {
		text += ", and what could not go back to its path is in " + strings.Join(t.beside, ", ")
	}
	return text
}

// markFinal records the point after which nothing is undone.
func (t *transaction) markFinal(arrived receipt, prune []string) error {
	t.Moves, t.Made, t.Arrived, t.Prune = nil, nil, arrived, prune
	return t.save()
}

// finish removes the stage and the journal of a final pull, and leaves its receipt.
func (t *transaction) finish() error {
	if len(t.Arrived) > 0 {
		all := readReceipt(t.Baseline)
		maps.Copy(all, t.Arrived)
		if err := all.write(t.Baseline); err != nil {
			return err
		}
	}
	t.prune(slices.All(t.Prune))
	checkpoint("clear", t.Stage)
	t.touch(".")
	if err := errors.Join(t.root.RemoveAll(t.Stage), t.flush()); err != nil {
		return err
	}
	return discard(filepath.Join(t.journals, t.Stage))
}

func (t *transaction) has(staged string) bool {
	_, err := t.root.Lstat(staged)
	return !hostpath.IsMissing(err)
}

// prune removes those of the folders that are empty.
func (t *transaction) prune(folders iter.Seq2[int, string]) {
	for _, folder := range folders {
		if t.isFolder(folder) {
			checkpoint("prune", folder)
			t.touch(path.Dir(folder))
			_ = t.root.Remove(folder)
		}
	}
}

func (t *transaction) makeParents(at string) error {
	for _, parent := range slices.Backward(slices.Collect(workspace.Parents(at))) {
		if err := t.mkdir(parent, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (t *transaction) mkdir(name string, mode fs.FileMode) error {
	checkpoint("mkdir", name)
	t.touch(path.Dir(name))
	return t.root.Mkdir(name, mode)
}

func (t *transaction) rename(from, to string) error {
	checkpoint("rename", to)
	t.touch(path.Dir(from))
	t.touch(path.Dir(to))
	return t.root.Rename(from, to)
}

func (t *transaction) link(from, to string) error {
	checkpoint("link", to)
	t.touch(path.Dir(to))
	return t.root.Link(from, to)
}

func (t *transaction) touch(name string) {
	if t.dirty == nil {
		t.dirty = map[string]bool{}
	}
	t.dirty[name] = true
}

// flush returns once all that was done so far would survive a power cut.
func (t *transaction) flush() error {
	const atOnce = 32 // a file system commits them together
	var flushes errgroup.Group
	flushes.SetLimit(atOnce)
	for _, name := range slices.Sorted(maps.Keys(t.dirty)) {
		// A folder may have been removed since, or replaced by a file or link.
		if path.Dir(name) == t.Stage && t.has(name) || t.isFolder(name) {
			checkpoint("flush", name)
			flushes.Go(func() error { return flush(t.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)) })
		}
	}
	clear(t.dirty)
	return flushes.Wait()
}
