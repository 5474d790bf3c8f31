package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
)

// Apply changes the source folder, entirely or not at all. It prepares every
// file in a folder of its own there, and then only renames.
func (p *Pull) Apply(ctx context.Context) error {
	if len(p.Conflicts) > 0 {
		return errors.New("there are conflicts")
	}
	if len(p.writes)+len(p.removes) == 0 {
		return nil
	}
	t := &transaction{Pull: p, stage: ".sbx-pull-" + rand.Text()[:8]}
	if err := p.root.Mkdir(t.stage, 0o700); err != nil {
		return err
	}
	err := t.prepare(ctx)
	if err == nil {
		err = t.commit()
	}
	if err != nil {
		if undoErr := t.rollBack(); undoErr != nil {
			return fmt.Errorf("%w, and undoing the pull failed too: %w; the files that it replaced are in %s", err, undoErr, path.Join(p.root.Name(), t.stage))
		}
		err = fmt.Errorf("%w; nothing was changed", err)
	}
	if removeErr := p.root.RemoveAll(t.stage); err == nil {
		err = removeErr
	}
	return err
}

type transaction struct {
	*Pull
	stage string
	undo  []func() error
}

func (t *transaction) staged(i int) string { return t.stage + "/new-" + strconv.Itoa(i) }

func (t *transaction) prepare(ctx context.Context) error {
	// If sbx is killed, neither git nor a sync takes up what is left.
	if err := t.root.WriteFile(path.Join(t.stage, ignoreFile), []byte("*\n"), 0o600); err != nil {
		return err
	}
	for i, w := range t.writes {
		if err := t.prepareOne(ctx, t.staged(i), w); err != nil {
			return fmt.Errorf("preparing %s: %w", w.path, err)
		}
	}
	return ctx.Err()
}

func (t *transaction) prepareOne(ctx context.Context, name string, w write) error {
	if w.kind == kindLink {
		return t.root.Symlink(w.target, name)
	}
	content, done, err := t.work.versions.open(ctx, &w.entry)
	defer done()
	if content == nil {
		return errors.Join(errChanging, err)
	}
	file, err := t.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, w.mode|0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, cancellable{ctx, content}); err == nil && w.exact {
		err = file.Chmod(w.mode)
	}
	return errors.Join(err, file.Close())
}

func (t *transaction) commit() error {
	removed := slices.Sorted(maps.Keys(t.removes))
	for _, at := range removed {
		if err := t.setAside(at, t.removes[at], t.root.Rename); err != nil {
			return onHost("removing", at, err)
		}
	}
	for i, w := range t.writes {
		if err := t.put(t.staged(i), w); err != nil {
			return onHost("writing", w.path, err)
		}
	}
	for _, at := range removed {
		for parent := range parents(at) {
			if there, _ := t.lstat(parent); t.work.found.find(parent) == nil && there.info != nil && there.info.IsDir() {
				_ = t.root.Remove(parent) // one that has other files stays
			}
		}
	}
	return nil
}

// onHost words a failed rename by the user's file, and not by the staged one.
func onHost(doing, at string, err error) error {
	if rename, ok := errors.AsType[*os.LinkError](err); ok {
		return fmt.Errorf("%s the host's %s: %w", doing, at, rename.Err)
	}
	return err
}

func changedMeanwhile(at string) error { return fmt.Errorf("the host changed %s during the pull", at) }

// setAside keeps a file for a rollback, if it is still as it was.
func (t *transaction) setAside(at string, was fs.FileInfo, keep func(from, to string) error) error {
	now, err := t.lstat(at)
	if err != nil {
		return err
	}
	if now.info == nil || !os.SameFile(now.info, was) || now.info.Size() != was.Size() || !now.info.ModTime().Equal(was.ModTime()) {
		return changedMeanwhile(at)
	}
	return t.stash(at, keep)
}

// stash has keep put what is at a path into the stage, from where a rollback takes it.
func (t *transaction) stash(at string, keep func(from, to string) error) error {
	kept := fmt.Sprintf("%s/old-%d", t.stage, len(t.undo))
	if err := keep(at, kept); err != nil {
		return err
	}
	t.undo = append(t.undo, func() error { return t.root.Rename(kept, at) })
	return nil
}

func (t *transaction) put(staged string, w write) error {
	if w.replaces != nil {
		// With a second link to the old file, the path is never empty.
		err := t.setAside(w.path, w.replaces, func(from, to string) error {
			if w.replaces.Mode().IsRegular() && t.root.Link(from, to) == nil {
				return nil
			}
			return t.root.Rename(from, to)
		})
		if err != nil {
			return err
		}
		return t.root.Rename(staged, w.path)
	}
	if err := t.makeRoom(w.path); err != nil {
		return err
	}
	if err := t.root.Rename(staged, w.path); err != nil {
		return err
	}
	t.undo = append(t.undo, func() error { return t.root.Remove(w.path) })
	return nil
}

// makeRoom looks again, since on a file system that folds names, a link that
// this very pull made may be in the way.
func (t *transaction) makeRoom(at string) error {
	there, err := t.lstat(at)
	switch {
	case err != nil:
		return err
	case there.blocker != "":
		return changedMeanwhile(there.blocker)
	case there.info != nil:
		if empties, err := t.empties(at); !empties || !there.info.IsDir() {
			return errors.Join(changedMeanwhile(at), err)
		}
		if err := t.stash(at, t.root.Rename); err != nil {
			return err
		}
	}
	for _, parent := range slices.Backward(slices.Collect(parents(at))) {
		switch err := t.root.Mkdir(parent, 0o777); {
		case err == nil:
			t.undo = append(t.undo, func() error { return t.root.Remove(parent) })
		case !errors.Is(err, fs.ErrExist):
			return err
		}
	}
	return nil
}

func (t *transaction) rollBack() error {
	var errs []error
	for _, undo := range slices.Backward(t.undo) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}
