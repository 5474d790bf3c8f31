package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
)

// Overlay is a file that the configuration puts into the workspace.
type Overlay struct {
	Path    string // relative to the workspace
	Content string
	Source  string      // a host file to read instead of Content
	Mode    fs.FileMode // zero is the source's permissions, or else 0644
}

// With returns the manifest with files added, or put in the place of files and
// links of the same path. Only that value, and no stored copy of it, knows
// where their content comes from.
func (m Manifest) With(files []Overlay) (Manifest, error) {
	added := map[string]entry{}
	for _, file := range files {
		if err := m.addOverlay(added, file); err != nil {
			return Manifest{}, fmt.Errorf("file %q: %w", file.Path, err)
		}
	}
	if len(added) == 0 {
		return m, nil
	}
	entries := make([]entry, 0, len(m.entries)+len(added))
	for _, e := range m.entries {
		if _, replaced := added[e.path]; !replaced {
			entries = append(entries, e)
		}
	}
	for _, e := range added {
		entries = append(entries, e)
	}
	sortEntries(entries)
	return Manifest{entries}, nil
}

func (m Manifest) addOverlay(added map[string]entry, file Overlay) error {
	find := func(name string) *entry {
		if e, ok := added[name]; ok {
			return &e
		}
		return m.find(name)
	}
	name := path.Clean(file.Path)
	switch old := find(name); {
	case !isEntryPath(name):
		return errors.New("the path must name a file inside the workspace, relative to it")
	case old != nil && old.kind == kindFolder:
		return errors.New("the workspace has a folder at that path; choose another, or exclude the folder")
	case old != nil && old.overlay != nil:
		return errors.New("another file has the same path; remove one")
	}
	for parent := range parents(name) {
		switch old := find(parent); {
		case old == nil:
			added[parent] = entry{path: parent, kind: kindFolder, mode: 0o755}
		case old.kind != kindFolder:
			return fmt.Errorf("%q is a file or link in the workspace, not a folder; choose another path", parent)
		}
	}
	e, err := file.describe()
	e.path, e.overlay = name, &file
	added[name] = e
	return err
}

func (o Overlay) describe() (e entry, err error) {
	switch {
	case o.Source == "":
		e = entry{kind: kindFile, mode: 0o644, size: int64(len(o.Content)), digest: sha256.Sum256([]byte(o.Content))}
	case o.Content != "":
		err = errors.New("it has both content and a source; remove one")
	default:
		e, err = describeFile(context.Background(), o.Source)
	}
	if o.Mode != 0 {
		e.mode = o.Mode.Perm()
	}
	return e, err
}
