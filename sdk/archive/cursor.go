package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

type attributes struct {
	mode    uint32
	modTime time.Time
}

// cursor holds open the folders from the root down to the one being filled, so
// that neighbouring entries cost no path lookups. A folder that the archive
// declares is writable while open, and gets its mode and time when it is left.
type cursor struct {
	root     *os.Root
	open     []openFolder
	declared map[string]attributes
}

type openFolder struct {
	path string
	file *os.File
}

func newCursor(root *os.Root) (*cursor, error) {
	top, err := root.Open(".")
	if err != nil {
		return nil, err
	}
	return &cursor{root: root, open: []openFolder{{".", top}}, declared: map[string]attributes{}}, nil
}

func (c *cursor) current() openFolder { return c.open[len(c.open)-1] }

// declare makes name a folder, replacing any file or link.
func (c *cursor) declare(name string, attrs attributes) error {
	if name == "." {
		return nil
	}
	parent, err := c.moveTo(path.Dir(name))
	if err != nil {
		return err
	}
	if stat, err := statAt(parent, path.Base(name)); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if err := unix.Unlinkat(fdOf(parent), path.Base(name), 0); err != nil {
			return err
		}
	}
	c.declared[name] = attrs
	return c.enter(path.Base(name))
}

// moveTo opens a folder, making it and its parents if need be. The file is
// valid until the cursor next moves.
func (c *cursor) moveTo(name string) (*os.File, error) {
	for name != c.current().path {
		rest, below := name, true
		if len(c.open) > 1 {
			rest, below = strings.CutPrefix(name, c.current().path+"/")
		}
		var err error
		if below {
			next, _, _ := strings.Cut(rest, "/")
			err = c.enter(next)
		} else {
			err = c.leave()
		}
		if err != nil {
			return nil, err
		}
	}
	return c.current().file, nil
}

func (c *cursor) enter(base string) error {
	parent, name := c.current().file, path.Join(c.current().path, base)
	_, declared := c.declared[name]

	stat, err := statAt(parent, base)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		mode := uint32(0o755)
		if declared {
			mode = 0o700
		}
		if err = unix.Mkdirat(fdOf(parent), base, mode); errors.Is(err, unix.EEXIST) {
			err = nil
		}
	case err != nil:
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
		return sdk.Errorf(sdk.CodeDenied, "%q is a link, and nothing is written through links", name)
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return sdk.Errorf(sdk.CodeInvalid, "%q is not a folder", name)
	case declared && stat.Mode&0o700 != 0o700:
		err = c.root.Chmod(name, fs.FileMode(stat.Mode&0o777|0o700))
	}
	if err != nil {
		return err
	}
	file, err := openAt(parent, base, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	c.open = append(c.open, openFolder{name, file})
	return nil
}

func (c *cursor) leave() error {
	left := c.current()
	c.open = c.open[:len(c.open)-1]
	defer left.file.Close()

	attrs, declared := c.declared[left.path]
	if !declared {
		return nil
	}
	err := unix.Fchmod(fdOf(left.file), attrs.mode)
	if err == nil {
		err = setModTime(c.current().file, path.Base(left.path), attrs.modTime)
	}
	// Entries may merge into another user's folder, whose attributes stay.
	if err != nil && !errors.Is(err, unix.EPERM) {
		return failure("setting the mode and time of", left.path, err)
	}
	return nil
}

func (c *cursor) close() (err error) {
	for len(c.open) > 1 {
		err = errors.Join(err, c.leave())
	}
	return errors.Join(err, c.current().file.Close())
}
