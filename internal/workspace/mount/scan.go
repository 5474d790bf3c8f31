// Package mount finds the paths that need protecting in a workspace that is
// mounted rather than copied, and turns them into guards for a backend.
package mount

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/gitignore"
	"github.com/sbx-provisioner/sbx/internal/hostgit"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// Protected is what needs protecting in a folder that is shared, not copied. Its
// paths are relative, with slashes.
type Protected struct {
	Excluded []string // what exclude matches, and the folders to skip
	Git      []string // repositories' own folders, and their hooks, which need not exist
	Named    []string // files with a name that was asked for
}

// Scan walks dir, which must be a real path, and follows no link.
// It leaves out excluded links: their targets are matched by their own names.
func Scan(ctx context.Context, dir string, exclude, skip []string, named func(name string) bool) (Protected, error) {
	var survey Protected
	if top, names := hostgit.FindTop(dir); len(names) > 0 {
		survey.Git = hostgit.HookPaths(dir, top)
	}
	excluded := gitignore.Compile(exclude)
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case hostpath.IsMissing(err) && path != dir:
			return nil
		case err != nil:
			return fmt.Errorf("%w; make it readable or exclude it", err)
		case path == dir:
			return nil
		}
		relative, _ := hostpath.Within(dir, path)
		switch isLink := entry.Type() == fs.ModeSymlink; {
		case !isLink && (slices.Contains(skip, path) || excluded.Ignores(strings.Split(relative, "/"), entry.IsDir())):
			survey.Excluded = append(survey.Excluded, relative)
		case entry.Name() == hostgit.Dir:
			survey.Git = append(append(survey.Git, relative), hostgit.HookPaths(dir, filepath.Dir(path))...)
		case !entry.IsDir() && named(entry.Name()):
			survey.Named = append(survey.Named, relative)
			return nil
		default:
			return ctx.Err()
		}
		if entry.IsDir() {
			return filepath.SkipDir
		}
		return nil
	})
	return survey, err
}

// FindNamed lists the files below dir whose names are asked for, and reports
// whether it could read every folder. A folder that is gone has none.
func FindNamed(ctx context.Context, dir string, named func(name string) bool) (found []string, complete bool) {
	complete = true
	stopped := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			complete = complete && hostpath.IsMissing(err)
		case !entry.IsDir() && named(entry.Name()):
			relative, _ := hostpath.Within(dir, path)
			found = append(found, relative)
		}
		return ctx.Err()
	})
	return found, complete && stopped == nil
}
