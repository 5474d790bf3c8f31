package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
)

// Track adds to the work how these paths, and those that were pulled, are now, even
// where that is no change. A commit of what is uncommitted needs to know.
func (w *Work) Track(ctx context.Context, paths []string) error {
	paths = slices.Clone(paths)
	for _, e := range w.copy.Notes.pulled.entries {
		paths = append(paths, e.path)
	}
	offLimits := w.copy.offLimits()
	paths = slices.DeleteFunc(paths, func(at string) bool {
		return !isEntryPath(at) || offLimits(&entry{path: at}) || slices.Contains(w.copy.Managed, at) || inGit(at)
	})
	if len(paths) == 0 {
		return nil
	}
	l := w.copy.lookAt(paths)
	found, err := l.look(ctx)
	if err != nil {
		return err
	}
	var tracked []entry
	for _, at := range paths {
		// A folder may be a submodule, which is no deleted file.
		if e := found.find(at); (e == nil || e.kind != kindFolder) && !atOrBelow(at, func(at string) bool { return l.passed[at] }) {
			tracked = append(tracked, versionAt(at, e))
		}
	}
	w.tracked = manifestOf(tracked)
	return nil
}

// Export writes the sandbox's version of each changed or tracked file into an empty
// folder, and returns their paths, those of deleted files included.
func (w *Work) Export(ctx context.Context, dir string) (paths []string, err error) {
	if err := w.open(ctx); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var entries []entry
	for _, c := range w.Changes {
		if entries = append(entries, versionAt(c.Path(), c.after)); c.Type() == Renamed {
			entries = append(entries, versionAt(c.OldPath(), nil))
		}
	}
	changed := manifestOf(entries)
	all := manifestOf(slices.Concat(changed.entries, w.tracked.without(func(at string) bool { return changed.find(at) != nil }).entries))
	// Links come last, so that no file is written through one.
	for _, kind := range []kind{kindFile, kindLink} {
		for _, e := range all.entries {
			if e.kind != kind {
				continue
			}
			if err := w.versions.export(ctx, root, &e); err != nil {
				return nil, fmt.Errorf("writing %s: %w", e.path, err)
			}
		}
	}
	for _, e := range all.entries {
		paths = append(paths, e.path)
	}
	return paths, nil
}

func (v *versions) export(ctx context.Context, root *os.Root, e *entry) error {
	if err := root.MkdirAll(path.Dir(e.path), 0o777); err != nil {
		return err
	}
	if e.kind == kindLink {
		return root.Symlink(e.target, e.path)
	}
	if err := v.fetch(ctx, e); err != nil {
		return err
	}
	content, err := os.Open(v.file(e.digest))
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := root.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, cancellable{ctx, content})
	return errors.Join(err, file.Close())
}
