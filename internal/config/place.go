package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// Place is where a project's configuration is, or once was.
type Place struct {
	Root string

	// Others are the chosen files that discovery in Root would not read. They
	// are absolute, in the order that ID names them.
	Others []string
}

func placeOf(root string, files []string) Place {
	others := slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		return filepath.Dir(file) == root && Discoverable(filepath.Base(file))
	})
	place := Place{Root: root, Others: others}
	slices.SortFunc(others, func(a, b string) int { return strings.Compare(place.relative(a), place.relative(b)) })
	return place
}

func (p Place) relative(file string) string {
	if relative, err := filepath.Rel(p.Root, file); err == nil {
		file = relative
	}
	return filepath.ToSlash(file)
}

// ID is what state knows the project by: ROOT, or ROOT#FILE,FILE.
func (p Place) ID() string {
	if len(p.Others) == 0 {
		return p.Root
	}
	names := make([]string, len(p.Others))
	for i, file := range p.Others {
		names[i] = p.relative(file)
	}
	slices.Sort(names)
	return p.Root + "#" + strings.Join(names, ",")
}

// ParsePlace is the reverse of [Place.ID]. A folder's own name can have a #, so
// what follows one must look like a configuration's files, or be found in the
// root or in near, where the project may have moved to.
func ParsePlace(id, near string) Place {
	isFile := func(dir, name string) bool {
		info, err := os.Stat(filepath.Join(dir, name))
		return err == nil && !info.IsDir()
	}
	at := strings.LastIndexByte(id, '#')
	if at < 0 || strings.HasPrefix(id[at+1:], "/") {
		return Place{Root: id}
	}
	place := Place{Root: id[:at]}
	for name := range strings.SplitSeq(id[at+1:], ",") {
		if ext := filepath.Ext(name); ext != ".hcl" && ext != ".json" && !isFile(place.Root, name) && !isFile(near, name) {
			return Place{Root: id}
		}
		place.Others = append(place.Others, filepath.Join(place.Root, name))
	}
	return place
}

// Vacant reports whether the configuration is known not to be there. A root
// that has become a link counts, since the link's target is a different project.
func (p Place) Vacant() bool {
	if root, err := hostpath.Resolve(p.Root); hostpath.IsMissing(err) || err == nil && root != p.Root {
		return true
	}
	if len(p.Others) == 0 {
		files, err := filesIn(p.Root)
		return len(files) == 0 && (err == nil || hostpath.IsMissing(err))
	}
	return slices.ContainsFunc(p.Others, func(file string) bool {
		_, err := os.Stat(file)
		return hostpath.IsMissing(err)
	})
}

// Places lists the places that these files have in any order, the current one first.
// They differ only if the files are in several folders, since the first is the root.
func (s Source) Places() []Place {
	places := []Place{placeOf(s.Root, s.Files)}
	for _, file := range s.Files {
		if dir := filepath.Dir(file); !slices.ContainsFunc(places, func(p Place) bool { return p.Root == dir }) {
			places = append(places, placeOf(dir, s.Files))
		}
	}
	return places
}
