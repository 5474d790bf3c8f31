package localproc

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const (
	// exportsDir cannot be a cache's key. It is among the caches so that it is hidden with them.
	exportsDir = "_setups"

	// exportFormat is a tar archive of a sandbox's folders, each named by its number.
	exportFormat = 1
)

// exports is zero unless the user has chosen the folder, and the system names its release.
func (c cacheStore) exports() sdk.Exports {
	if os.Getenv(cacheDirVariable) == "" {
		return sdk.Exports{}
	}
	for _, name := range []string{"/etc/os-release", "/usr/lib/os-release"} {
		if release, err := os.ReadFile(name); err == nil {
			platform := fmt.Sprintf("%d %s/%s %.8x", exportFormat, runtime.GOOS, runtime.GOARCH, sha256.Sum256(release))
			return sdk.Exports{Dir: c.path(exportsDir), Platform: platform}
		}
	}
	return sdk.Exports{}
}

// export writes a complete snapshot to the request's file, if it names one.
func (s snapshot) export(ctx context.Context, req sdk.SnapshotRequest) error {
	if req.ExportFile == "" {
		return nil
	}
	folderLock, err := s.records().LockShared(ctx, req.Ref.Owner)
	if err != nil {
		return err
	}
	defer folderLock.Release()
	spec, specErr := s.readSpec()
	contents, err := s.contents()
	if err := cmp.Or(specErr, err); err != nil {
		return err
	}
	if len(spec.WritePaths) > 0 {
		return sdk.Errorf(sdk.CodeUnsupported, "another machine would lack what it wrote to write_paths")
	}
	file, err := os.OpenFile(req.ExportFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	e := exporter{out: tar.NewWriter(buffered), modes: contents.Modes, linked: map[uint64]string{}}
	for i, dir := range s.folders() {
		if err == nil {
			err = e.addTree(ctx, dir, strconv.Itoa(i))
		}
	}
	return cmp.Or(err, e.out.Close(), buffered.Flush(), file.Close())
}

// exporter reads a snapshot, which nothing changes. Unlike [archive.Pack] it keeps hard links.
type exporter struct {
	out    *tar.Writer
	modes  map[string]uint32 // of what the snapshot has made readable
	linked map[uint64]string // the first name of each inode that has several
	size   int64
}

func (e *exporter) addTree(ctx context.Context, dir, as string) error {
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return e.add(name, path.Join(as, name[len(dir):]), info)
	})
}

func (e *exporter) add(name, as string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: as, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if mode, differs := e.modes[as]; differs {
		header.Mode = int64(mode)
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode().Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(name); err != nil {
			return err
		}
	case e.linked[stat.Ino] != "":
		header.Typeflag, header.Linkname = tar.TypeLink, e.linked[stat.Ino]
	default:
		if header.Typeflag, header.Size = tar.TypeReg, info.Size(); stat.Nlink > 1 {
			e.linked[stat.Ino] = as
		}
	}
	const headerSize = 2 << 10 // with its times and padding
	if e.size += headerSize + header.Size; e.size > sdk.MaxExportSize {
		return sdk.Errorf(sdk.CodeUnsupported, "it is larger than %d GiB", sdk.MaxExportSize>>30)
	}
	if err := e.out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(e.out, file)
	return err
}

// importFrom makes a sandbox's folders from an exported snapshot. The caller has the sandbox's lock.
func (x box) importFrom(ctx context.Context, name string, spec boxSpec) error {
	if !spec.namespaced() || spec.Mount != nil {
		return sdk.Errorf(sdk.CodeInvalid, "only a sandbox with user namespaces and a workspace of its own can start from %s", name)
	}
	scratch := x.path(scratchDir)
	err := x.clear()
	if err == nil {
		err = unpackFile(ctx, name, scratch)
	}
	for i, dir := range x.folders() {
		if err == nil {
			err = adoptFolder(filepath.Join(scratch, strconv.Itoa(i)), dir)
		}
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", name, err)
	}
	return hostfs.RemoveTree(scratch)
}

func unpackFile(ctx context.Context, name, dir string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return archive.Unpack(file, root)
}

// adoptFolder moves an unpacked folder into place, and gives it to the sandbox's user.
func adoptFolder(from, to string) error {
	if !isFolder(from) { // a link would be mounted as what it leads to
		return sdk.Errorf(sdk.CodeInvalid, "it lacks one of a sandbox's folders")
	}
	if err := cmp.Or(os.Chmod(from, 0o700), os.Rename(from, to)); err != nil {
		return err
	}
	return chownCache(to)
}
