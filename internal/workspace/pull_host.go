package workspace

import (
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
)

// hostFile is what the host has at a path.
type hostFile struct {
	entry   *entry      // nil unless it is a file or link
	info    fs.FileInfo // nil if there is nothing
	blocker string      // a parent that is not a folder
}

// lstat follows no link, among the parents either.
func (p *Pull) lstat(at string) (file hostFile, err error) {
	for _, parent := range slices.Backward(slices.Collect(parents(at))) {
		switch info, err := p.root.Lstat(parent); {
		case isMissing(err):
			return file, nil
		case err != nil:
			return file, err
		case !info.IsDir():
			return hostFile{blocker: parent}, nil
		}
	}
	if file.info, err = p.root.Lstat(at); isMissing(err) {
		return hostFile{}, nil
	}
	return file, err
}

func (p *Pull) inspect(ctx context.Context, at string) (hostFile, error) {
	file, err := p.lstat(at)
	switch {
	case err != nil || file.info == nil:
	case file.info.Mode().Type() == fs.ModeSymlink:
		file.entry = &entry{path: at, kind: kindLink}
		file.entry.target, err = p.root.Readlink(at)
	case file.info.Mode().IsRegular():
		content, _, openErr := openRegular(p.root.OpenFile, at)
		if openErr != nil {
			return file, openErr
		}
		defer content.Close()
		file.entry = &entry{path: at, kind: kindFile, mode: file.info.Mode().Perm()}
		file.entry.digest, file.entry.size, err = copyHashed(ctx, io.Discard, content)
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
		if empties, err = p.empties(at); !empties {
			p.conflict(at, "the host has a folder with other files, or a special file, there")
		}
	}
	return err
}

// empties reports whether the removals leave nothing but folders at a path.
func (p *Pull) empties(at string) (bool, error) {
	if info, err := p.root.Lstat(at); err != nil || !info.IsDir() {
		return p.removes[at] != nil, err
	}
	names, err := p.names(at)
	for _, name := range names {
		if empties, err := p.empties(path.Join(at, name)); !empties {
			return false, err
		}
	}
	return err == nil, err
}

func (p *Pull) names(folder string) ([]string, error) {
	file, err := p.root.Open(folder)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}
