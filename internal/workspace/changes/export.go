package changes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/workspace"
	"github.com/sbx-provisioner/sbx/sdk/sparse"
)

// Track adds the current versions of these paths, and of those that were pulled,
// even if they are unchanged. Committing the uncommitted files needs them.
func (w *Work) Track(ctx context.Context, paths []string) error {
	paths = slices.Concat(paths, w.copy.Notes.pulled.Paths())
	isExcluded := w.copy.excluder()
	paths = slices.DeleteFunc(paths, func(at string) bool {
		return !workspace.IsEntryPath(at) || isExcluded(&workspace.Entry{Path: at}) || slices.Contains(w.copy.Managed, at) || inGit(at)
	})
	if len(paths) == 0 {
		return nil
	}
	s := w.copy.scannerFor(paths)
	found, err := s.scan(ctx)
	if err != nil {
		return err
	}
	var tracked []workspace.Entry
	for _, at := range paths {
		// A folder may be a submodule, which must not count as a deleted file.
		if e := found.Find(at); (e == nil || e.Kind != workspace.KindFolder) && !workspace.AtOrBelow(at, func(at string) bool { return s.skipped[at] }) {
			tracked = append(tracked, versionAt(at, e))
		}
	}
	w.tracked = workspace.NewManifest(tracked)
	return nil
}

// Export writes the sandbox's version of each changed or tracked file into an empty
// folder, and returns their paths, those of deleted files included.
func (w *Work) Export(ctx context.Context, dir string) ([]string, error) {
	if err := w.open(ctx); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var entries []workspace.Entry
	for _, c := range w.Changes {
		if entries = append(entries, versionAt(c.Path(), c.after)); c.Type() == Renamed {
			entries = append(entries, versionAt(c.OldPath(), nil))
		}
	}
	all := w.tracked.Merged(workspace.NewManifest(entries))
	// Links come last, so that no file is written through one.
	for _, kind := range []workspace.Kind{workspace.KindFile, workspace.KindLink} {
		for _, e := range all.Entries {
			if e.Kind != kind {
				continue
			}
			if err := w.contents.export(ctx, root, &e); err != nil {
				return nil, fmt.Errorf("writing %s: %w", e.Path, err)
			}
		}
	}
	return all.Paths(), nil
}

func (v *contentStore) export(ctx context.Context, root *os.Root, e *workspace.Entry) error {
	if err := root.MkdirAll(path.Dir(e.Path), 0o777); err != nil {
		return err
	}
	if e.Kind == workspace.KindLink {
		return root.Symlink(e.Target, e.Path)
	}
	if err := v.fetch(ctx, e); err != nil {
		return err
	}
	content, err := os.Open(v.file(e.Digest))
	if err != nil {
		return err
	}
	defer content.Close()
	return createFile(ctx, root, e.Path, content, e.Mode, false)
}

// createFile writes a new file. With exact, the umask does not apply to its mode.
func createFile(ctx context.Context, root *os.Root, name string, content io.Reader, mode fs.FileMode, exact bool) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode|0o600)
	if err != nil {
		return err
	}
	err = sparse.Fill(file, func(w io.Writer) error {
		_, err := workspace.Copy(ctx, w, content)
		return err
	})
	if err == nil && exact {
		err = file.Chmod(mode)
	}
	return errors.Join(err, file.Close())
}
