package funcs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// Links can lead to one folder by endless routes, so what is behind one is charged for.
const (
	linkedFolderSteps = 200
	linkedEntrySteps  = 5
)

// fileset lists the regular files that match, through links too.
func (h Host) fileset(args []cty.Value) (cty.Value, error) {
	dir, err := h.Abs(args[0].AsString())
	if err != nil {
		return cty.NilVal, function.NewArgError(0, err)
	}
	// An fs.FS has no "..", so the search starts where those lead.
	start, pattern := dir, path.Clean("./"+args[1].AsString())
	for pattern == ".." || strings.HasPrefix(pattern, "../") {
		start, pattern = filepath.Dir(start), path.Clean("."+pattern[len(".."):])
	}
	if start, err = h.Abs(start); err != nil {
		return cty.NilVal, function.NewArgError(1, err)
	}
	folder := &linkedFS{FS: os.DirFS(start), meter: h.Meter, recursive: strings.Contains(pattern, "**"), linked: map[string]bool{}}
	folder.hides = func(name string) bool { return h.hides(filepath.Join(start, name)) }
	matches, err := doublestar.Glob(folder, pattern)
	if err != nil {
		return cty.NilVal, function.NewArgError(1, err)
	}
	var names []string
	for _, match := range matches {
		if match = filepath.Join(start, match); h.hides(match) {
			continue
		}
		info, err := os.Stat(match)
		if err != nil {
			return cty.NilVal, fmt.Errorf("cannot read %s: %w", match, hostpath.Cause(err))
		}
		if name, err := filepath.Rel(dir, match); err == nil && info.Mode().IsRegular() {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return cty.SetValEmpty(cty.String), nil
	}
	return cty.SetVal(stringValues(names)), nil
}

// linkedFS is a folder whose links can be followed to an end.
type linkedFS struct {
	fs.FS
	meter     Meter
	hides     func(name string) bool
	recursive bool
	linked    map[string]bool // the links seen, and the folders below them
}

func (l *linkedFS) Stat(name string) (fs.FileInfo, error) { return fs.Stat(l.FS, name) }

func (l *linkedFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if l.hides(name) {
		return nil, nil
	}
	entries, err := fs.ReadDir(l.FS, name)
	if l.linked[name] || l.linked[path.Dir(name)] {
		l.linked[name] = true
		l.meter.Spend(linkedFolderSteps + int64(len(entries))*linkedEntrySteps)
	}
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		if entry.Type() != fs.ModeSymlink {
			return false
		}
		link := path.Join(name, entry.Name())
		l.linked[link] = true
		return l.recursive && l.leadsBack(link)
	}), err
}

// leadsBack reports whether a link's target is a folder on the way to the link.
func (l *linkedFS) leadsBack(link string) bool {
	target, err := l.Stat(link)
	if err != nil || !target.IsDir() {
		return false
	}
	for link != "." {
		link = path.Dir(link)
		l.meter.Spend(linkedEntrySteps)
		if above, err := l.Stat(link); err == nil && os.SameFile(above, target) {
			return true
		}
	}
	return false
}
