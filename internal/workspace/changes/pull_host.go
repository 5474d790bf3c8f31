package changes

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// hostFolder is a source folder. No path can escape from it.
type hostFolder struct{ root *os.Root }

// hostFile is what the host has at a path.
type hostFile struct {
	entry   *workspace.Entry // nil unless it is a file or link
	info    fs.FileInfo      // nil if there is nothing
	blocker string           // a parent that is not a folder
}

// lstat follows no link, among the parents either.
func (h hostFolder) lstat(at string) (hostFile, error) {
	file, err := lstatIn(h.root, at, 0)
	switch {
	case hostpath.IsMissing(err):
		return hostFile{}, nil
	case err != nil:
		return hostFile{}, fmt.Errorf("inspecting the host's %s: %w", at, err)
	}
	return file, nil
}

// lstatIn is lstat from the folder that at[:start] names. It opens each parent once.
func lstatIn(folder *os.Root, at string, start int) (hostFile, error) {
	name, _, isParent := strings.Cut(at[start:], "/")
	info, err := folder.Lstat(name)
	switch {
	case err != nil || !isParent:
		return hostFile{info: info}, err
	case !info.IsDir():
		return hostFile{blocker: at[:start+len(name)]}, nil
	}
	inner, err := folder.OpenRoot(name)
	if err != nil {
		return hostFile{}, err
	}
	defer inner.Close()
	return lstatIn(inner, at, start+len(name)+1)
}

func (h hostFolder) isFolder(at string) bool {
	there, _ := h.lstat(at)
	return there.info != nil && there.info.IsDir()
}

func (h hostFolder) isFree(at string) bool {
	there, err := h.lstat(at)
	return err == nil && there == hostFile{}
}

func (h hostFolder) inspect(ctx context.Context, at string) (hostFile, error) {
	file, err := h.lstat(at)
	switch {
	case err != nil || file.info == nil:
	case file.info.Mode().Type() == fs.ModeSymlink:
		file.entry = &workspace.Entry{Path: at, Kind: workspace.KindLink}
		file.entry.Target, err = h.root.Readlink(at)
	case file.info.Mode().IsRegular():
		var e workspace.Entry
		if e, err = workspace.DescribeFile(ctx, h.root.OpenFile, at); err == nil {
			e.Path, file.entry = at, &e
		}
	}
	return file, err
}

// checkRoom finds what would still be in a file's way after the removals.
func (p *Pull) checkRoom(at string) error {
	there, err := p.lstat(at)
	switch {
	case err != nil:
	case there.blocker != "" && p.removes[there.blocker] == nil:
		p.conflict(at, there.blocker+" is a link or a file on the host, not a folder")
	case there.info == nil || there.info.Mode().IsRegular() || there.info.Mode().Type() == fs.ModeSymlink:
	default:
		var empties bool
		if empties, err = p.becomesEmpty(at, p.removes); !empties {
			p.conflict(at, "the host has a folder with other files, or a special file, there")
		}
	}
	return err
}

// becomesEmpty reports whether the removals leave nothing but folders at a path.
func (h hostFolder) becomesEmpty(at string, removes map[string]fs.FileInfo) (bool, error) {
	if info, err := h.root.Lstat(at); err != nil || !info.IsDir() {
		return removes[at] != nil, err
	}
	names, err := h.names(at)
	for _, name := range names {
		if empties, err := h.becomesEmpty(path.Join(at, name), removes); !empties {
			return false, err
		}
	}
	return err == nil, err
}

func (h hostFolder) names(folder string) ([]string, error) {
	file, err := h.root.Open(folder)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}
