package machine

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// save archives the machine's own folders, files, links and hard links.
func save(memory bool) (*os.File, error) {
	fd, err := unix.MemfdCreate("image", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	image := os.NewFile(uintptr(fd), "image")
	archive := tar.NewWriter(image)
	firstNames := map[[2]uint64]string{} // by device and inode
	roots, leftOut := []string{"/"}, slices.Concat(hostPaths, inMemory, []string{"/dev", "/proc"})
	if memory {
		roots = append(roots, inMemory...)
	}
	for _, root := range roots {
		err = errors.Join(err, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil || path == root:
				return err
			case !slices.Contains(leftOut, path):
				return saveEntry(archive, path, firstNames)
			case entry.IsDir():
				return fs.SkipDir
			default:
				return nil
			}
		}))
	}
	return image, errors.Join(err, archive.Close())
}

func saveEntry(archive *tar.Writer, path string, firstNames map[[2]uint64]string) error {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return err
	}
	link, _ := os.Readlink(path) // empty unless it is a link
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name, header.Format = path, tar.FormatPAX
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode().IsRegular() && stat.Nlink > 1 {
		if id := [2]uint64{stat.Dev, stat.Ino}; firstNames[id] == "" {
			firstNames[id] = path
		} else {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, firstNames[id], 0
		}
	}
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(archive, file)
	return err
}

// restore runs after the host's files are out of reach, so it can trust any name.
func restore(image io.Reader) error {
	archive := tar.NewReader(image)
	var folders []*tar.Header
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := restoreEntry(header, archive); err != nil {
			return err
		}
		if header.Typeflag == tar.TypeDir {
			folders = append(folders, header)
		}
	}
	for _, folder := range folders { // filling them has changed their times
		if err := os.Chtimes(folder.Name, folder.ModTime, folder.ModTime); err != nil {
			return err
		}
	}
	return nil
}

func restoreEntry(header *tar.Header, content io.Reader) error {
	path := header.Name
	var err error
	switch header.Typeflag {
	case tar.TypeSymlink:
		return errors.Join(os.RemoveAll(path), os.Symlink(header.Linkname, path), os.Lchown(path, header.Uid, header.Gid))
	case tar.TypeLink:
		return errors.Join(os.RemoveAll(path), os.Link(header.Linkname, path))
	case tar.TypeDir:
		err = os.MkdirAll(path, 0o755)
	default:
		var file *os.File
		if file, err = os.Create(path); err == nil {
			_, err = io.Copy(file, content)
			err = errors.Join(err, file.Close())
		}
	}
	return errors.Join(err, os.Chown(path, header.Uid, header.Gid),
		os.Chmod(path, header.FileInfo().Mode()), os.Chtimes(path, header.ModTime, header.ModTime))
}
