package changes

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// RecoverFolder undoes or finishes the interrupted pulls in a source
// folder, or in one above or below it, and waits for one that is under way. It
// returns what the user should know. A folder that is missing needs nothing.
func RecoverFolder(ctx context.Context, dir, journals string) (notes []string, err error) {
	notes, err = recoverAround(ctx, dir, journals)
	if err != nil {
		return notes, err
	}
	more, err := recoverOne(ctx, dir, journals)
	return append(notes, more...), err
}

func recoverOne(ctx context.Context, dir, journals string) ([]string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, nil // the caller reports that when it uses the folder
	}
	defer root.Close()
	h := hostFolder{root}
	if len(h.stages()) == 0 {
		return nil, nil
	}
	notes, unlock, err := h.lockAndRecover(ctx, journals)
	if err == nil {
		unlock()
	}
	return notes, err
}

// recoverAround recovers the other sources above or below dir, and removes the
// journals whose stages are gone.
func recoverAround(ctx context.Context, dir, journals string) (notes []string, err error) {
	const abandoned = 30 * 24 * time.Hour // until then, its folder may only have moved
	files, err := os.ReadDir(journals)
	if err != nil && !hostpath.IsMissing(err) {
		return nil, err
	}
	dir, _ = hostpath.Resolve(dir)
	for _, file := range files {
		var j journal
		name := filepath.Join(journals, file.Name())
		info, err := file.Info()
		if err != nil {
			continue // its pull has ended
		}
		unreadable := load(name, &j) != nil
		_, below := hostpath.Within(dir, j.Source)
		_, above := hostpath.Within(j.Source, dir)
		switch _, err := os.Lstat(filepath.Join(j.Source, j.Stage)); {
		case unreadable || hostpath.IsMissing(err):
			if time.Since(info.ModTime()) > abandoned || !unreadable && j.Source == dir && len(j.Moves) == 0 {
				_ = discard(name) // the next one tries again
			}
		case dir != "" && j.Source != dir && (below || above):
			more, err := recoverOne(ctx, j.Source, journals)
			if notes = append(notes, more...); err != nil {
				return notes, err
			}
		}
	}
	return notes, nil
}

// lockAndRecover takes the lock of pulls into the folder, and recovers its stages.
func (h hostFolder) lockAndRecover(ctx context.Context, journals string) (notes []string, unlock func(), err error) {
	held, err := hostfs.HoldFolder(ctx, h.root.Name()+"/.")
	if err != nil && ctx.Err() == nil {
		held, err = hostfs.MakeAndHold(ctx, journals) // the source's file system has no locks
	}
	switch {
	case err == nil:
		unlock = held.Release
	case ctx.Err() != nil:
		return nil, nil, err
	default:
		unlock = func() {} // without any lock, each step still checks its file
	}
	for _, stage := range h.stages() {
		note, err := h.recoverStage(ctx, journals, stage)
		if err != nil {
			unlock()
			return nil, nil, fmt.Errorf("recovering from an interrupted pull: %w; the files that it set aside are in %s", err, filepath.Join(h.root.Name(), stage))
		}
		if note != "" {
			notes = append(notes, note)
		}
	}
	return notes, unlock, nil
}

func (h hostFolder) stages() []string {
	names, _ := h.names(".") // the caller reports that when it uses the folder
	return slices.DeleteFunc(names, func(name string) bool { return !stageName.MatchString(name) || !h.isFolder(name) })
}

func (h hostFolder) recoverStage(ctx context.Context, journals, stage string) (note string, err error) {
	source, err := hostpath.Resolve(h.root.Name())
	if err != nil {
		return "", err
	}
	t, name := &transaction{hostFolder: h, journals: journals}, filepath.Join(journals, stage)
	err = load(name, &t.journal)
	if err != nil && !hostpath.IsMissing(err) {
		return "", err
	}
	if err != nil || t.Source != source && (t.Identity == "" || t.Identity != hostpath.Identity(filepath.Join(source, stage))) {
		if !h.holdsOnlyCopies(stage) {
			return fmt.Sprintf("%s looks like an interrupted pull, but sbx has no journal of it, and leaves it alone. "+
				"It may hold files of yours: take what you need, and delete it.", filepath.Join(source, stage)), nil
		}
		checkpoint("clear", stage)
		if err := os.Remove(name + partial); err != nil && !hostpath.IsMissing(err) {
			return "", err
		}
		return "", h.root.RemoveAll(stage)
	}
	t.Source = source
	halfDone := len(t.Moves) > 0
	if err := t.recover(ctx); err != nil || !halfDone {
		return "", err
	}
	return fmt.Sprintf("A pull into %s was interrupted; %s.", source, t.describeUndo()), nil
}

// holdsOnlyCopies reports whether a stage has none of the host's own files.
func (h hostFolder) holdsOnlyCopies(stage string) bool {
	names, err := h.names(stage)
	return err == nil && !slices.ContainsFunc(names, func(name string) bool {
		return name != gitignore.FileName && !strings.HasPrefix(name, string(incoming)) || h.isFolder(stage+"/"+name)
	})
}
