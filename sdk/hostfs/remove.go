package hostfs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// RemoveTree is [os.RemoveAll] for a tree that a sandbox wrote: it may have any depth,
// and folders that their owner may not read or write.
func RemoveTree(path string) error {
	if err := os.Remove(path); path == "" || err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	parent, name := filepath.Split(filepath.Clean(path))
	dir, err := os.OpenFile(cmp.Or(parent, "."), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return (&remover{dir: dir, top: parent, force: true}).remove(name)
}

// RemoveIn is [os.Root.RemoveAll] for a tree of any depth. It changes no permissions.
func RemoveIn(root *os.Root, name string) error {
	parent, base := filepath.Split(filepath.Clean(name))
	dir, err := root.OpenFile(cmp.Or(parent, "."), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return (&remover{dir: dir, top: parent}).remove(base)
}

// remover keeps only one folder open, and climbs back through "..", so neither the
// limit on open files nor that on a path's length bounds the depth.
type remover struct {
	dir   *os.File
	top   string // for errors
	force bool
	trail []level // ends with dir
	first error
}

type level struct {
	name     string
	identity fs.FileInfo
	left     []string
}

var errMoved = errors.New("a folder was moved while it was being removed")

// remove goes on after a failure, and returns the first. It closes dir.
func (r *remover) remove(name string) error {
	defer func() { _ = r.dir.Close() }()
	if name == "" || name == "." || name == ".." {
		return &fs.PathError{Op: "remove", Path: r.top + name, Err: unix.EINVAL}
	}
	identity, err := r.dir.Stat()
	if err != nil {
		return err
	}
	r.trail = []level{{identity: identity, left: []string{name}}}
	for {
		switch at := &r.trail[len(r.trail)-1]; {
		case len(at.left) > 0:
			name, at.left = at.left[0], at.left[1:]
			r.note(name, r.unlinkOrEnter(name))
		case len(r.trail) == 1:
			return r.first
		default:
			if err := r.climb(); err != nil {
				return cmp.Or(r.first, r.failure(at.name, err))
			}
			r.note(at.name, r.unlink(at.name, unix.AT_REMOVEDIR))
		}
	}
}

func (r *remover) unlink(name string, flags int) error {
	for {
		if err := unix.Unlinkat(int(r.dir.Fd()), name, flags); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (r *remover) open(name string) (*os.File, fs.FileInfo, error) {
	fd, err := unix.Openat(int(r.dir.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EINTR) {
		return r.open(name)
	} else if err != nil {
		return nil, nil, err
	}
	dir := os.NewFile(uintptr(fd), name)
	identity, err := dir.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	return dir, identity, nil
}

func (r *remover) unlinkOrEnter(name string) error {
	unlinkErr := r.unlink(name, 0)
	if unlinkErr == nil || r.unlink(name, unix.AT_REMOVEDIR) == nil {
		return nil
	}
	dir, identity, err := r.open(name)
	if r.force && errors.Is(err, fs.ErrPermission) && grantOwner(r.dir, name) == nil {
		dir, identity, err = r.open(name)
	}
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return unlinkErr
	} else if err != nil {
		return err
	}
	if r.force && identity.Mode()&0o700 != 0o700 {
		_ = dir.Chmod(0o700) // the removal reports what stays
	}
	names, err := dir.Readdirnames(0)
	if err == nil {
		// ".." cannot be opened from a folder that may be listed but not searched.
		err = unix.Fstatat(int(dir.Fd()), ".", &unix.Stat_t{}, 0)
	}
	if err != nil {
		_ = dir.Close()
		return err
	}
	_ = r.dir.Close()
	r.dir, r.trail = dir, append(r.trail, level{name, identity, names})
	return nil
}

// climb refuses any parent but the one that it came from, which could be outside the tree.
func (r *remover) climb() error {
	r.trail = r.trail[:len(r.trail)-1]
	parent, identity, err := r.open("..")
	if err != nil {
		return err
	}
	_ = r.dir.Close()
	if r.dir = parent; !os.SameFile(identity, r.trail[len(r.trail)-1].identity) {
		return errMoved
	}
	return nil
}

func (r *remover) note(name string, err error) {
	if r.first == nil && err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.first = r.failure(name, err)
	}
}

func (r *remover) failure(name string, err error) error {
	const mostShown = 32
	path := r.top
	for _, above := range r.trail[:min(len(r.trail), mostShown)] {
		path = filepath.Join(path, above.name)
	}
	if len(r.trail) > mostShown {
		path = filepath.Join(path, "…")
	}
	return &fs.PathError{Op: "remove", Path: filepath.Join(path, name), Err: err}
}
