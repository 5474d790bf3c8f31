package archive

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/sparse"
)

type unpacker struct {
	at      *cursor
	buffer  []byte
	scratch string // the name under which a replacement is prepared
}

// Unpack writes a tar archive's entries into root, keeping permission bits,
// links and modification times. Runs of zeros become holes. Entries replace files, links and
// empty folders, and merge into folders. An entry for root itself is ignored.
//
// An entry that is a device, leads out of root or has a link among its parents is
// [sdk.CodeDenied]. A damaged or truncated archive is [sdk.CodeInvalid], as is a file
// that would replace a non-empty folder. After an error the earlier entries stay, and no
// file is left half written.
func Unpack(r io.Reader, root *os.Root) (err error) {
	at, err := newCursor(root)
	if err != nil {
		return failure("opening", root.Name(), err)
	}
	defer func() { err = errors.Join(err, at.close()) }()

	u := unpacker{at: at, buffer: make([]byte, bufferSize), scratch: ".sbx-" + rand.Text()}
	return Walk(r, func(header *tar.Header, content io.Reader) error {
		name, err := LocalName(header.Name)
		if err != nil {
			return err
		}
		if err := u.write(name, header, content); err != nil {
			return failure("unpacking", name, err)
		}
		return nil
	})
}

func (u *unpacker) write(name string, header *tar.Header, content io.Reader) error {
	attrs := attributes{mode: uint32(header.Mode & 0o777), modTime: header.ModTime}
	switch {
	case header.Typeflag == tar.TypeDir:
		return u.at.declare(name, attrs)
	case name == ".":
		return sdk.Errorf(sdk.CodeInvalid, "only a folder can take the place of the destination")
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		return u.putFile(name, attrs, header.Size, content)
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

// putFile never leaves a partial file under its final name while it waits for the
// archive. A small file is read into memory first, which saves a rename.
func (u *unpacker) putFile(name string, attrs attributes, size int64, content io.Reader) error {
	if size > int64(len(u.buffer)) {
		return u.replace(name, func(folder *os.File, base string) error { return u.writeFile(folder, base, attrs, content) })
	}
	whole := u.buffer[:size]
	if _, err := io.ReadFull(content, whole); err != nil {
		return err
	}
	return u.put(name, func(folder *os.File, base string) error {
		return u.writeFile(folder, base, attrs, bytes.NewReader(whole))
	})
}

// put calls create, which must fail if the name exists. In that case the old entry stays
// until the new one is complete, and is never written through.
func (u *unpacker) put(name string, create func(folder *os.File, base string) error) error {
	folder, err := u.at.moveTo(path.Dir(name))
	if err != nil {
		return err
	}
	if err := create(folder, path.Base(name)); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return u.replace(name, create)
}

// replace calls create with a temporary name, and then renames the entry.
func (u *unpacker) replace(name string, create func(folder *os.File, base string) error) error {
	folder, err := u.at.moveTo(path.Dir(name))
	if err != nil {
		return err
	}
	fd, base := fdOf(folder), path.Base(name)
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

func (u *unpacker) writeFile(folder *os.File, base string, attrs attributes, content io.Reader) error {
	file, err := openBare(folder, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, attrs.mode)
	if err != nil {
		return err
	}
	err = sparse.Fill(file, func(w io.Writer) error {
		_, err := io.CopyBuffer(w, content, u.buffer)
		return err
	})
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
	target, err := LocalName(target)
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
