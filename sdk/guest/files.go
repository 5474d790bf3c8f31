package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

var (
	errNotRegular = sdk.Errorf(sdk.CodeInvalid, "it is not a regular file")
	errWorkspace  = sdk.Errorf(sdk.CodeInvalid, "the workspace itself must stay; name what is in it")
)

var _ sdk.UserSwitcher = (*server)(nil)

func (s *server) FilesAs(_ context.Context, user string) (sdk.Files, error) {
	found, err := s.findUser(user)
	if err != nil {
		return nil, err
	}
	return &server{workspace: s.workspace, user: found, children: s.children, writable: s.writable, insideOnly: s.insideOnly}, nil
}

func (s *server) Stat(_ context.Context, req sdk.StatRequest) (info sdk.FileInfo, err error) {
	follow := followParents
	if req.FollowLink {
		follow = followAll
	}
	err = s.at(req.Path, follow, func(p place) (err error) {
		parent, err := p.root.OpenFile(filepath.Dir(p.name), os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer parent.Close()
		info, err = describe(int(parent.Fd()), filepath.Base(p.name), time.Now())
		info.Name = lastElement(req.Path, p)
		return err
	})
	return info, fileError("inspecting", req.Path, err)
}

// lastElement is the name that the caller used, even if that names a link.
func lastElement(requested string, p place) string {
	if elements := splitPath(requested); len(elements) > 0 && elements[len(elements)-1] != ".." {
		return elements[len(elements)-1]
	}
	return filepath.Base(p.path)
}

// describe inspects a name in an open folder. now is a time before the call.
func describe(folder int, name string, now time.Time) (sdk.FileInfo, error) {
	var stat unix.Stat_t
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return sdk.FileInfo{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	info := sdk.FileInfo{Name: name, Mode: fs.FileMode(stat.Mode).Perm(), Size: stat.Size, ModTime: time.Unix(stat.Mtim.Unix())}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Stamp = sdk.FileStatus{Inode: stat.Ino, Size: info.Size, Modified: info.ModTime, Changed: time.Unix(stat.Ctim.Unix())}.Stamp(now)
	case unix.S_IFDIR:
		info.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		info.Mode |= fs.ModeSymlink
		target := make([]byte, unix.PathMax)
		if n, err := unix.Readlinkat(folder, name, target); err == nil { // some in /proc can be listed but not read
			info.LinkTarget = string(target[:n])
		}
	default:
		info.Mode |= fs.ModeIrregular
	}
	return info, nil
}

func (s *server) ReadDir(_ context.Context, req sdk.PathRequest) (entries []sdk.FileInfo, err error) {
	err = s.at(req.Path, followAll, func(p place) error {
		dir, err := p.root.OpenFile(p.name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		entries, err = list(dir)
		return err
	})
	return entries, fileError("listing", req.Path, err)
}

func list(dir *os.File) ([]sdk.FileInfo, error) {
	names, err := dir.Readdirnames(0)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	slices.Sort(names)
	entries, fd, now := make([]sdk.FileInfo, 0, len(names)), int(dir.Fd()), time.Now()
	for _, name := range names {
		switch info, err := describe(fd, name, now); {
		case err == nil:
			entries = append(entries, info)
		case !errors.Is(err, fs.ErrNotExist): // removed since it was listed
			return nil, err
		}
	}
	return entries, nil
}

func (s *server) MakeDir(_ context.Context, req sdk.PathRequest) error {
	defer s.children.gate.enter()()
	err := s.at(req.Path, followAll, func(p place) error { return p.root.MkdirAll(p.name, 0o755) })
	return fileError("making the folder", req.Path, err)
}

func (s *server) Move(_ context.Context, req sdk.MoveRequest) error {
	defer s.children.gate.enter()()
	return s.user.Do(func() error {
		from, err := s.resolve(req.From, followParents)
		if err != nil {
			return fileError("moving", req.From, err)
		}
		to, err := s.resolve(req.To, followParents)
		if err != nil {
			return fileError("moving to", req.To, err)
		}
		return fileError("moving "+req.From+" to", req.To, s.move(from, to))
	})
}

func (s *server) move(fromPath, toPath string) error {
	switch {
	case contains(fromPath, s.workspace) || contains(toPath, s.workspace):
		return errWorkspace
	case fromPath != toPath && contains(fromPath, toPath):
		return sdk.Errorf(sdk.CodeInvalid, "nothing can be moved into itself")
	}
	from, err := s.open(fromPath)
	if err != nil {
		return err
	}
	defer from.root.Close()
	if _, err := from.root.Lstat(from.name); err != nil {
		return err
	}
	to, err := s.open(toPath)
	if err != nil {
		return err
	}
	defer to.root.Close()
	if err := to.root.MkdirAll(filepath.Dir(to.name), 0o755); err != nil {
		return err
	}
	if err := rename(from, to); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	return s.moveAcrossMounts(from, to)
}

func rename(from, to place) error {
	var parents [2]int
	for i, p := range []place{from, to} {
		parent, err := p.root.OpenFile(filepath.Dir(p.name), os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer parent.Close()
		parents[i] = int(parent.Fd())
	}
	// Like os.Rename, it replaces no folder, not even an empty one.
	if info, err := to.root.Lstat(to.name); err == nil && info.IsDir() && from.path != to.path {
		return syscall.EEXIST
	}
	return unix.Renameat(parents[0], filepath.Base(from.name), parents[1], filepath.Base(to.name))
}

// moveAcrossMounts copies, and removes the original once the copy is in place.
func (s *server) moveAcrossMounts(from, to place) error {
	parent, err := to.root.OpenRoot(filepath.Dir(to.name))
	if err != nil {
		return err
	}
	defer parent.Close()
	temporary := temporaryName()
	defer func() { _ = hostfs.RemoveIn(parent, temporary) }()

	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		writer.CloseWithError(s.user.Do(func() error { return archive.Pack(writer, from.root, from.name, temporary) }))
	}()
	if err := archive.Unpack(reader, parent); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, reader); err != nil {
		return err
	}
	if err := parent.Rename(temporary, filepath.Base(to.name)); err != nil {
		return err
	}
	return hostfs.RemoveIn(from.root, from.name)
}

func temporaryName() string { return ".sbx-" + rand.Text() }

func (s *server) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	defer s.children.gate.enter()()
	follow := followParents
	if req.Mode == sdk.RemovePrune {
		follow = followNone
	}
	for _, name := range req.Paths {
		err := s.at(name, follow, func(p place) error {
			if contains(p.path, s.workspace) {
				return errWorkspace
			}
			err := p.root.Remove(p.name)
			if req.Mode == sdk.RemoveTree && errors.Is(err, syscall.ENOTEMPTY) {
				return hostfs.RemoveIn(p.root, p.name)
			}
			return err
		})
		if req.Mode == sdk.RemovePrune && isUnprunable(err) {
			err = nil
		}
		if err != nil {
			return fileError("removing", name, err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func isUnprunable(err error) bool {
	return errors.Is(err, errLinkedParent) || errors.Is(err, fs.ErrNotExist) ||
		errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENOTEMPTY)
}

func (s *server) ReadFile(_ context.Context, req sdk.ReadRequest) error {
	err := s.at(req.Path, followAll, func(p place) error {
		file, err := openRegular(p, os.O_RDONLY)
		if err != nil {
			return err
		}
		defer file.Close()
		return copyFile(req.To, file)
	})
	return fileError("reading", req.Path, err)
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyFile is io.Copy without a new buffer for each file.
func copyFile(to io.Writer, file *os.File) error {
	buffer, _ := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	_, err := io.CopyBuffer(to, struct{ io.Reader }{file}, buffer[:])
	return err
}

func openRegular(p place, access int) (*os.File, error) {
	// Before opening, which affects some devices, and after, in case of a swap.
	if err := requireRegular(p.root.Lstat(p.name)); err != nil {
		return nil, err
	}
	file, err := p.root.OpenFile(p.name, access|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	if err := requireRegular(file.Stat()); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func requireRegular(info fs.FileInfo, err error) error {
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return syscall.EISDIR
	case !info.Mode().IsRegular():
		return errNotRegular
	}
	return nil
}

func (s *server) Download(_ context.Context, req sdk.ReadRequest) error {
	err := s.at(req.Path, followAll, func(p place) error {
		if p.path == "/" {
			return sdk.Errorf(sdk.CodeInvalid, "the root folder has no name to copy it under; name a folder in it")
		}
		if _, err := p.root.Lstat(p.name); err != nil {
			return err
		}
		return archive.Pack(req.To, p.root, p.name, lastElement(req.Path, p))
	})
	return fileError("copying from", req.Path, err)
}

func (s *server) checkWritable(p place) error {
	if s.writable != nil && !slices.ContainsFunc(s.writable, func(dir string) bool { return contains(dir, p.path) }) {
		return sdk.Errorf(sdk.CodeDenied, "the sandbox may not write there")
	}
	return nil
}

func (s *server) Upload(_ context.Context, req sdk.UploadRequest) error {
	defer s.children.gate.enter()()
	err := s.at(req.Dir, followAll, func(p place) error {
		if err := s.checkWritable(p); err != nil {
			return err
		}
		if err := p.root.MkdirAll(p.name, 0o755); err != nil {
			return err
		}
		dir, err := p.root.OpenRoot(p.name)
		if err != nil {
			return err
		}
		defer dir.Close()
		return archive.Unpack(req.Archive, dir)
	})
	return fileError("copying into", req.Dir, err)
}
