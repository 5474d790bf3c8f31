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
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// Inputs are the host's files that a setup step depends on.
type Inputs struct {
	// Digest identifies their paths, their content, and whether they are
	// executable. It is empty for no globs.
	Digest string

	named []input // what the globs matched, without the contents of folders
}

type input struct {
	Entry         // its path is as the glob matched it
	inside string // its path in the source, after links; "." for the source itself, empty if elsewhere
}

// InputsOptions say how inputs relate to a workspace.
type InputsOptions struct {
	Source string // its folder, if it has one

	// Included is its scan, if that may have files that git ignores.
	Included Manifest
}

// ReadInputs finds what globs match from dir. A matched folder stands for what
// [Scan] finds in it, so the caches that git ignores there change nothing. A
// glob that matches nothing is an error.
func ReadInputs(ctx context.Context, dir string, globs []string, options InputsOptions) (Inputs, error) {
	r := inputReader{InputsOptions: options, found: map[string]Entry{}}
	if r.Source != "" {
		r.Source, _ = hostpath.Destination(r.Source)
	}
	for _, glob := range globs {
		if err := r.addMatches(ctx, dir, glob); err != nil {
			return Inputs{}, fmt.Errorf("input %q: %w", glob, err)
		}
	}
	entries := make([]Entry, 0, len(r.found))
	for name, e := range r.found {
		e.Path, e.Mode = name, e.Mode&0o100 // the rest depends on a checkout's umask
		entries = append(entries, e)
	}
	return Inputs{Digest: NewManifest(entries).Digest(), named: r.named}, nil
}

// Covers reports whether a path of the source is among the inputs.
func (in Inputs) Covers(at string) bool {
	return slices.ContainsFunc(in.named, func(i input) bool {
		return i.inside == "." || AtOrBelow(at, func(at string) bool { return at == i.inside })
	})
}

// NotIn lists the inputs that a workspace does not get: not at their own path,
// nor by way of a file block or a clone, which have the same content.
func (in Inputs) NotIn(m Manifest) (names []string) {
	for _, i := range in.named {
		if i.inside == "." || m.Find(i.inside) != nil {
			continue
		}
		if i.Kind != KindFile || !slices.ContainsFunc(m.Entries, func(e Entry) bool {
			return e.Digest == i.Digest && (e.overlay != nil || i.inside == "" && path.Base(e.Path) == path.Base(i.Path))
		}) {
			names = append(names, i.Path)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

type inputReader struct {
	InputsOptions
	found map[string]Entry
	named []input
}

func (r *inputReader) addMatches(ctx context.Context, dir, glob string) error {
	if glob == "" || !doublestar.ValidatePattern(glob) {
		return errors.New("it is not a valid glob")
	}
	base, rest := doublestar.SplitPattern(path.Clean(glob))
	onHost := hostpath.Join(dir, base)
	matches, err := doublestar.Glob(os.DirFS(onHost), rest, doublestar.WithNoFollow(), doublestar.WithFailOnIOErrors())
	if err != nil && !hostpath.IsMissing(err) {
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
		if AtOrBelow(match, func(at string) bool {
			_, matched := slices.BinarySearch(matches, at)
			return matched && at != match
		}) {
			continue
		}
		if err := r.addMatch(ctx, path.Join(base, match), filepath.Join(onHost, match)); err != nil {
			return err
		}
	}
	return nil
}

func (r *inputReader) addMatch(ctx context.Context, name, onHost string) error {
	var i input
	if target, ok := hostpath.Destination(onHost); ok && target == r.Source {
		i.inside = "."
	} else if inside, within := hostpath.Within(r.Source, target); ok && within {
		i.inside = inside
	}
	info, err := os.Stat(onHost)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		target, err := os.Readlink(onHost) // a link to nothing
		r.found[name] = Entry{Kind: KindLink, Target: target}
		return err
	case err != nil:
		return err
	case info.IsDir():
		i.Kind, err = KindFolder, r.addContents(ctx, name, onHost, i.inside)
	default:
		i.Entry, err = DescribeFile(ctx, os.OpenFile, onHost)
	}
	i.Path = name
	r.found[name], r.named = i.Entry, append(r.named, i)
	return err
}

func (r *inputReader) addContents(ctx context.Context, name, onHost, inside string) error {
	add := func(at string, e Entry) {
		// A link that a glob names stands for its target, whatever the order of the globs.
		if inner := path.Join(name, at); r.found[inner].Kind == 0 {
			r.found[inner] = e
		}
	}
	contents, err := Scan(ctx, onHost, ScanOptions{})
	for _, e := range contents.Entries {
		add(e.Path, e)
	}
	for _, e := range r.Included.Entries {
		if at, below := strings.CutPrefix(e.Path, inside+"/"); e.overlay == nil && (below || inside == ".") {
			add(at, e)
		}
	}
	return err
}
