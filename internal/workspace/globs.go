package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"
)

// DigestGlobs identifies the files that globs match from dir: their paths,
// their content, and whether they are executable. A matched folder counts with
// what [Scan] finds in it, so the caches that git ignores there change nothing.
// A glob that matches nothing is an error, and no globs give an empty digest.
func DigestGlobs(ctx context.Context, dir string, globs []string) (string, error) {
	found := map[string]entry{}
	for _, glob := range globs {
		if err := addMatches(ctx, found, dir, glob); err != nil {
			return "", fmt.Errorf("input %q: %w", glob, err)
		}
	}
	entries := make([]entry, 0, len(found))
	for name, e := range found {
		e.path, e.mode = name, e.mode&0o100 // the rest depends on a checkout's umask
		entries = append(entries, e)
	}
	sortEntries(entries)
	return Manifest{entries}.Digest(), nil
}

func addMatches(ctx context.Context, found map[string]entry, dir, glob string) error {
	if glob == "" || !doublestar.ValidatePattern(glob) {
		return errors.New("it is not a valid glob")
	}
	base, rest := doublestar.SplitPattern(path.Clean(glob))
	onHost := base
	if !filepath.IsAbs(base) {
		onHost = filepath.Join(dir, base)
	}
	matches, err := doublestar.Glob(os.DirFS(onHost), rest, doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	if err != nil && !isMissing(err) {
		return err
	}
	if len(matches) == 0 {
		return fmt.Errorf("it matches nothing in %s; correct it or remove it", dir)
	}

	slices.Sort(matches)
	if slices.Contains(matches, ".") {
		matches = []string{"."}
	}
	for _, match := range matches {
		covered := false
		for parent := range parents(match) {
			_, matched := slices.BinarySearch(matches, parent)
			covered = covered || matched
		}
		if covered {
			continue
		}
		if err := addMatch(ctx, found, path.Join(base, match), filepath.Join(onHost, match)); err != nil {
			return err
		}
	}
	return nil
}

func addMatch(ctx context.Context, found map[string]entry, name, onHost string) error {
	info, err := os.Stat(onHost)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		target, err := os.Readlink(onHost) // a link to nothing
		found[name] = entry{kind: kindLink, target: target}
		return err
	case err != nil:
		return err
	case !info.IsDir():
		found[name], err = describeFile(ctx, onHost)
		return err
	}
	contents, err := Scan(ctx, onHost, ScanOptions{})
	found[name] = entry{kind: kindFolder}
	for _, e := range contents.entries {
		// A link that a glob names counts by what it leads to, in any order.
		if inner := path.Join(name, e.path); found[inner].kind == 0 {
			found[inner] = e
		}
	}
	return err
}
