package workspace

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// Survey is what needs protecting in a folder that is shared, not copied. Its
// paths are relative, with slashes.
type Survey struct {
	Excluded []string // what exclude matches, and the folders to skip
	Git      []string // repositories' own folders, and their hooks, which need not exist
	Named    []string // files with a name that was asked for
}

// SurveyFolder looks through dir, which has no links in it, and follows none.
// It leaves out excluded links: what they lead to is judged by its own name.
func SurveyFolder(ctx context.Context, dir string, exclude, skip []string, named func(name string) bool) (Survey, error) {
	var survey Survey
	if top, names := repositoryOf(dir); len(names) > 0 {
		survey.Git = hooksIn(dir, top)
	}
	excluded := excludeRules(exclude, 0)
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case isMissing(err) && path != dir:
			return nil
		case err != nil:
			return fmt.Errorf("%w; make it readable or exclude it", err)
		case path == dir:
			return nil
		}
		relative, _ := Within(dir, path)
		switch isLink := entry.Type() == fs.ModeSymlink; {
		case !isLink && (slices.Contains(skip, path) || excluded.ignores(strings.Split(relative, "/"), entry.IsDir())):
			survey.Excluded = append(survey.Excluded, relative)
		case entry.Name() == gitFolder:
			survey.Git = append(append(survey.Git, relative), hooksIn(dir, filepath.Dir(path))...)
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

// Within returns path relative to dir, and whether it is below dir at all.
func Within(dir, path string) (string, bool) {
	relative, err := filepath.Rel(dir, path)
	return filepath.ToSlash(relative), err == nil && relative != "." && filepath.IsLocal(relative)
}

// FindNamed lists the files below dir whose names are asked for, and reports
// whether it could look everywhere. A folder that is gone has none.
func FindNamed(ctx context.Context, dir string, named func(name string) bool) (found []string, complete bool) {
	complete = true
	stopped := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			complete = complete && isMissing(err)
		case !entry.IsDir() && named(entry.Name()):
			relative, _ := Within(dir, path)
			found = append(found, relative)
		}
		return ctx.Err()
	})
	return found, complete && stopped == nil
}
