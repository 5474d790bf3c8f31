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

// transaction is a pull that is under way, or one that was cut off.
type transaction struct {
	hostFolder
	journal
	journals string

	dirty  map[string]bool // the files and folders that are not on disk yet
	beside []string        // set-aside files that could not go back to their paths
}

func (t *transaction) save() error { return store(filepath.Join(t.journals, t.Stage), t.journal) }

// recover undoes the pull unless it is past that, and cleans up. It goes by
// what is in the stage, so it can itself be cut off and run again.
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
		if stays[i], err = t.takeBack(ctx, i, m); err != nil {
			return err
		}
		if stays[i] {
			maps.Copy(arrived, m.Brings)
		}
	}
	t.prune(slices.Backward(t.Made))
	for i, m := range t.Moves {
		if empty, _ := t.empties(t.staged(hollow, i), nil); empty && m.Writes != nil && t.isFree(m.Writes.Path) {
			if err := errors.Join(t.makeParents(m.Writes.Path), t.rename(t.staged(hollow, i), m.Writes.Path)); err != nil {
				return err
			}
		}
	}
	for i, m := range t.Moves {
		// What was only deleted has nothing of the host's own, and gives way.
		if stays[i] || m.Writes == nil && !t.isFree(m.Removes.Path) {
			continue
		}
		err := errors.Join(t.putBack(ctx, t.staged(removed, i), m.Removes), t.putBack(ctx, t.staged(displaced, i), m.Replaces))
		// A file that was only linked has not left its path.
		if err == nil && m.Replaces != nil && !t.has(t.staged(incoming, i)) {
			err = t.putBack(ctx, t.staged(linked, i), m.Replaces)
		}
		if err != nil {
			return err
		}
	}
	if err := t.flush(); err != nil {
		return err
	}
	return t.settle(arrived, nil)
}

// takeBack removes what a move has put in place. If that was edited since, the
// whole move stays: what it set aside is merged into the edited file.
func (t *transaction) takeBack(ctx context.Context, i int, m move) (stays bool, err error) {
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
	case !alike(there.entry, m.Writes.entry()):
		return true, nil
	case m.Replaces == nil:
		return false, t.rename(m.Writes.Path, t.staged(incoming, i))
	}
	if kept, err := t.inspect(ctx, old); err != nil || !sameContent(kept.entry, m.Replaces.entry()) {
		return true, errors.Join(err, t.putBeside(old, m.Replaces.Path))
	}
	return false, t.rename(old, m.Writes.Path)
}

// putBack returns a file that was set aside, if it was, and overwrites nothing.
// One that changed in the stage, which a mount shows to a sandbox, does not
// get its name back.
func (t *transaction) putBack(ctx context.Context, staged string, was *version) error {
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
	case there != hostFile{} || !sameContent(kept.entry, was.entry()):
		return t.putBeside(staged, was.Path)
	}
	if err := t.makeParents(was.Path); err != nil {
		return err
	}
	return t.rename(staged, was.Path)
}

func (t *transaction) putBeside(staged, at string) error {
	suffix := ".before-pull-" + strings.TrimPrefix(t.Stage, stagePrefix)
	for _, name := range []string{at + suffix, path.Base(staged) + suffix} {
		if t.isFree(name) {
			t.beside = append(t.beside, name)
			return errors.Join(t.makeParents(name), t.rename(staged, name))
		}
	}
	return fmt.Errorf("there is no free name for the host's earlier %s", at)
}

// undone tells the user what an undo did.
func (t *transaction) undone() string {
	text := "it was undone"
	if len(t.Arrived) > 0 {
		text += ", but for the files that were edited since"
	}
	if len(t.beside) > 0 {
		text += ", and what could not go back to its path is in " + strings.Join(t.beside, ", ")
	}
	return text
}

// settle is the point after which nothing is undone.
func (t *transaction) settle(arrived receipt, prune []string) error {
	t.Moves, t.Made, t.Arrived, t.Prune = nil, nil, arrived, prune
	return t.save()
}

// finish leaves nothing of a settled pull but its receipt.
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

// flush returns once all that was done so far would outlast a power cut.
func (t *transaction) flush() error {
	const atOnce = 32 // a file system commits them together
	var flushes errgroup.Group
	flushes.SetLimit(atOnce)
	for _, name := range slices.Sorted(maps.Keys(t.dirty)) {
		// A folder may have been removed since, or have given way to a file or link.
		if path.Dir(name) == t.Stage && t.has(name) || t.isFolder(name) {
			checkpoint("flush", name)
			flushes.Go(func() error { return flush(t.root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)) })
		}
	}
	clear(t.dirty)
	return flushes.Wait()
}
