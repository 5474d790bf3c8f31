package guest

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
)

// following selects which links in a path are followed.
type following int

const (
	followAll     following = iota
	followParents           // follow all but the last element
	followNone              // a link among the parents is errLinkedParent
)

const maxLinks = 40

var (
	errLinkedParent  = errors.New("a link is among its parents")
	errOnlyWorkspace = sdk.Errorf(sdk.CodeDenied, "only this sandbox's workspace can still be read; use a path relative to it")
	errEscapes       = sdk.Errorf(sdk.CodeDenied, "the path leaves the workspace; use an absolute path to reach the rest of the sandbox")
)

// resolve returns an absolute path with no link in it; its last elements need not exist.
// It reads links itself, because the kernel would follow those in /proc to files that
// only the guest has open.
func (s *server) resolve(name string, follow following) (string, error) {
	relative := !filepath.IsAbs(name)
	w := walker{at: "/"}
	if relative {
		w.at = s.workspace
	} else if s.insideOnly {
		return "", errOnlyWorkspace
	}
	elements := splitPath(name)
	for i, element := range elements {
		isLast := i == len(elements)-1
		err := w.step(element, follow == followAll || !isLast)
		switch {
		case follow == followNone && w.links > 0:
			return "", errLinkedParent
		case relative && !contains(s.workspace, w.at):
			return "", errEscapes
		case err != nil:
			return "", err
		}
	}
	return w.at, nil
}

type walker struct {
	at    string
	links int
}

func (w *walker) step(element string, follow bool) error {
	parent := w.at
	w.at = filepath.Join(parent, element)
	if !follow {
		return nil
	}
	switch info, err := os.Lstat(w.at); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil || info.Mode().Type() != fs.ModeSymlink:
		return err
	}
	if w.links++; w.links > maxLinks {
		return syscall.ELOOP
	}
	target, err := os.Readlink(w.at)
	if err != nil {
		return err
	}
	if w.at = parent; filepath.IsAbs(target) {
		w.at = "/"
	}
	for _, element := range splitPath(target) {
		if err := w.step(element, true); err != nil {
			return err
		}
	}
	return nil
}

func splitPath(path string) []string {
	var elements []string
	for element := range strings.SplitSeq(path, "/") {
		if element != "" && element != "." {
			elements = append(elements, element)
		}
	}
	return elements
}

// contains reports whether path is dir or lies in it. Both are clean.
func contains(dir, path string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir+"/")
}

// place is a resolved path. It is accessed through an os.Root, so a link that is swapped
// in meanwhile cannot lead outside.
type place struct {
	root *os.Root
	name string // within root
	path string // absolute
}

// open returns the place of a resolved path. Outside the workspace its root is
// the highest folder that can be opened, which under Landlock is not "/".
func (s *server) open(path string) (place, error) {
	base := "/"
	if contains(s.workspace, path) {
		base = s.workspace
	}
	for {
		name := strings.TrimPrefix(strings.TrimPrefix(path, base), "/")
		root, err := os.OpenRoot(base)
		if name == "" || !errors.Is(err, fs.ErrPermission) {
			return place{root: root, name: cmp.Or(name, "."), path: path}, err
		}
		next, _, _ := strings.Cut(name, "/")
		base = filepath.Join(base, next)
		if info, statErr := os.Lstat(base); statErr != nil || !info.IsDir() {
			return place{}, err
		}
	}
}

// shortcut opens a deep workspace path that has no link in it. resolve is quadratic in
// the depth, which would make reading a deep tree cubic.
func (s *server) shortcut(name string) (place, bool) {
	const deep = 16
	if strings.Count(name, "/") < deep || !filepath.IsLocal(name) || filepath.Clean(name) != name {
		return place{}, false
	}
	path := filepath.Join(s.workspace, name)
	parent, err := openWithoutLinks(filepath.Dir(path))
	if err != nil {
		return place{}, false
	}
	defer parent.Close()
	// A Root cannot be made of a descriptor.
	root, err := os.OpenRoot(filepath.Dir(path) + "/")
	if err != nil {
		return place{}, false
	}
	want, _ := parent.Stat() // os.SameFile is false for nil
	got, _ := root.Stat(".")
	if last, err := root.Lstat(filepath.Base(path)); err != nil || last.Mode().Type() == fs.ModeSymlink || !os.SameFile(got, want) {
		_ = root.Close()
		return place{}, false
	}
	return place{root: root, name: filepath.Base(path), path: path}, true
}

// at runs work on one path, with the permissions of the sandbox's user.
func (s *server) at(name string, follow following, work func(place) error) error {
	return s.user.Do(func() error {
		if p, ok := s.shortcut(name); ok {
			defer p.root.Close()
			return work(p)
		}
		path, err := s.resolve(name, follow)
		if err != nil {
			return err
		}
		p, err := s.open(path)
		if err != nil {
			return err
		}
		defer p.root.Close()
		return work(p)
	})
}

// fileError gives a failure its code, and names the path as the caller did.
func fileError(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	code := sdk.CodeOf(err)
	var errno syscall.Errno
	if code == sdk.CodeInternal && errors.As(err, &errno) {
		switch errno {
		case syscall.ENOENT:
			code = sdk.CodeNotFound
		case syscall.EACCES, syscall.EPERM, syscall.EROFS:
			code = sdk.CodeDenied
		case syscall.EISDIR, syscall.ENOTDIR, syscall.ENOTEMPTY, syscall.EEXIST,
			syscall.EINVAL, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EBUSY, syscall.ETXTBSY:
			code = sdk.CodeInvalid
		default:
		}
		// A bare system error would name the path again, with the system call.
		if errors.Unwrap(err) == error(errno) { //nolint:errorlint // only a direct wrapper adds nothing
			err = errno
		}
	}
	return sdk.Errorf(code, "%s %q: %w", doing, cmp.Or(name, "."), err)
}
