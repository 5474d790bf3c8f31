package archive

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// localName cleans a name that is relative and has no "..".
func localName(name string) (string, error) {
	const longest = 4096 // also bounds the folders that are open at once
	switch {
	case name == "":
		return "", sdk.Errorf(sdk.CodeInvalid, "a file's name is empty")
	case len(name) > longest:
		return "", sdk.Errorf(sdk.CodeInvalid, "the name %.60q… is longer than %d bytes", name, longest)
	case path.IsAbs(name) || strings.Contains(name, "..") && slices.Contains(strings.Split(name, "/"), ".."):
		return "", sdk.Errorf(sdk.CodeDenied, "%q may lead outside the folder: names must be relative, without \"..\"", name)
	}
	return path.Clean(name), nil
}

// uncut makes the stream's end an error. A whole archive ends with a marker,
// at which reading stops, but package tar also accepts one without it.
type uncut struct{ io.Reader }

func (u uncut) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = sdk.Errorf(sdk.CodeInvalid, "the archive is cut short: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}

type unpacker struct {
	in      *tar.Reader
	at      *cursor
	buffer  []byte
	scratch string // the name under which a replacement is prepared
}

// Unpack writes a tar archive's entries into root, keeping permission bits,
// links and modification times. Entries replace files, links and empty
// folders, and merge into folders. An entry for root itself is ignored.
//
// An entry that is a device, leads out of root or has a link among its parents
// is [sdk.CodeDenied]. A damaged or cut archive is [sdk.CodeInvalid], as is a
// file in the place of a folder that has contents. After an error the earlier
// entries stay, and no file is left half written.
func Unpack(r io.Reader, root *os.Root) (err error) {
	at, err := newCursor(root)
	if err != nil {
		return failure("opening", root.Name(), err)
	}
	defer func() { err = errors.Join(err, at.close()) }()

	u := unpacker{
		in:      tar.NewReader(bufio.NewReaderSize(uncut{r}, bufferSize)),
		at:      at,
		buffer:  make([]byte, bufferSize),
		scratch: ".sbx-" + rand.Text(),
	}
	for {
		header, err := u.in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			code := sdk.CodeOf(err)
			if code == sdk.CodeInternal {
				code = sdk.CodeInvalid
			}
			return sdk.Errorf(code, "reading the archive: %w", err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		name, err := localName(header.Name)
		if err != nil {
			return err
		}
		if err := u.write(name, header); err != nil {
			return failure("unpacking", name, err)
		}
	}
}

func (u *unpacker) write(name string, header *tar.Header) error {
	attrs := attributes{mode: uint32(header.Mode & 0o777), modTime: header.ModTime}
	switch {
	case header.Typeflag == tar.TypeDir:
		return u.at.declare(name, attrs)
	case name == ".":
		return sdk.Errorf(sdk.CodeInvalid, "only a folder can take the place of the destination")
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.put(name, func(folder *os.File, base string) error {
			return u.writeFile(folder, base, attrs)
		})
	case tar.TypeSymlink:
		if header.Linkname == "" {
			return sdk.Errorf(sdk.CodeInvalid, "the link has no target")
		}
		return u.put(name, func(folder *os.File, base string) error {
			if err := unix.Symlinkat(header.Linkname, fdOf(folder), base); err != nil {
				return err
			}
			return setModTime(folder, base, attrs.modTime)
		})
	case tar.TypeLink:
		return u.writeHardLink(name, header.Linkname)
	default:
		return sdk.Errorf(sdk.CodeDenied, "only files, links and folders can be unpacked")
	}
}

// put has create make an entry, which must fail if the name is taken. The old
// entry then stays until the new one is whole, and is never written through.
func (u *unpacker) put(name string, create func(folder *os.File, base string) error) error {
	folder, err := u.at.moveTo(path.Dir(name))
	if err != nil {
		return err
	}
	fd, base := fdOf(folder), path.Base(name)
	if err := create(folder, base); !errors.Is(err, unix.EEXIST) {
		return err
	}

	// Renaming leaves the scratch name if both are links to the same file.
	defer func() { _ = unix.Unlinkat(fd, u.scratch, 0) }()
	if err := create(folder, u.scratch); err != nil {
		return err
	}
	if err := unix.Renameat(fd, u.scratch, fd, base); !errors.Is(err, unix.EISDIR) {
		return err
	}
	switch err := unix.Unlinkat(fd, base, unix.AT_REMOVEDIR); {
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return sdk.Errorf(sdk.CodeInvalid, "a folder with contents is in the way; remove it first")
	case err != nil:
		return err
	}
	return unix.Renameat(fd, u.scratch, fd, base)
}

func (u *unpacker) writeFile(folder *os.File, base string, attrs attributes) error {
	file, err := openBare(folder, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, attrs.mode)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(file, u.in, u.buffer)
	if err == nil {
		err = file.setMode(attrs.mode)
	}
	if err = errors.Join(err, unix.Close(int(file))); err != nil {
		_ = unix.Unlinkat(fdOf(folder), base, 0)
		return err
	}
	return setModTime(folder, base, attrs.modTime)
}

func (u *unpacker) writeHardLink(name, target string) error {
	target, err := localName(target)
	if err != nil {
		return err
	}
	visited, err := u.at.moveTo(path.Dir(target))
	if err != nil {
		return err
	}
	source, err := openAt(visited, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer source.Close()
	if stat, err := statAt(source, path.Base(target)); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return sdk.Errorf(sdk.CodeDenied, "it is a hard link to %q, which is not a file in the folder", target)
	}
	return u.put(name, func(folder *os.File, base string) error {
		return unix.Linkat(fdOf(source), path.Base(target), fdOf(folder), base, 0)
	})
}

func setModTime(folder *os.File, name string, modTime time.Time) error {
	when, err := unix.TimeToTimespec(modTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(fdOf(folder), name, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW)
}
