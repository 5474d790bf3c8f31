package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
)

// Overlay is a file that the configuration puts into the workspace.
type Overlay struct {
	Path    string // relative to the workspace
	Content string
	Source  string      // a host file to read instead of Content
	Mode    fs.FileMode // zero is the source's permissions, or else 0644
}

// With returns the manifest with files added, or replacing files and
// links of the same path. Only that value, and no stored copy of it, knows
// where their content comes from.
func (m Manifest) With(files []Overlay) (Manifest, error) {
	added := map[string]Entry{}
	for _, file := range files {
		if err := m.addOverlay(added, file); err != nil {
			return Manifest{}, fmt.Errorf("file %q: %w", file.Path, err)
		}
	}
	return m.Merged(NewManifest(slices.Collect(maps.Values(added)))), nil
}

func (m Manifest) addOverlay(added map[string]Entry, file Overlay) error {
	find := func(name string) *Entry {
		if e, ok := added[name]; ok {
			return &e
		}
		return m.Find(name)
	}
	name := path.Clean(file.Path)
	switch old := find(name); {
	case !IsEntryPath(name):
		return errors.New("the path must name a file inside the workspace, relative to it")
	case old != nil && old.Kind == KindFolder:
		return errors.New("the workspace has a folder at that path; choose another, or exclude the folder")
	case old != nil && old.overlay != nil:
		return errors.New("another file has the same path; remove one")
	}
	for parent := range Parents(name) {
		switch old := find(parent); {
		case old == nil:
			added[parent] = Entry{Path: parent, Kind: KindFolder, Mode: 0o755}
		case old.Kind != KindFolder:
			return fmt.Errorf("%q is a file or link in the workspace, not a folder; choose another path", parent)
		}
	}
	e, err := file.describe()
	e.Path, e.overlay = name, &file
	added[name] = e
	return err
}

func (o Overlay) describe() (e Entry, err error) {
	switch {
	case o.Source == "":
		e = Entry{Kind: KindFile, Mode: 0o644, Size: int64(len(o.Content)), Digest: sha256.Sum256([]byte(o.Content))}
	case o.Content != "":
		err = errors.New("it has both content and a source; remove one")
	default:
		e, err = DescribeFile(context.Background(), os.OpenFile, o.Source)
	}
	if o.Mode != 0 {
		e.Mode = o.Mode.Perm()
	}
	return e, err
}
