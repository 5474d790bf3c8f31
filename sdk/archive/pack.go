package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Pack writes a tar archive of the file, link or folder called name, whose
// top-level entry is called as. It keeps permission bits, links and
// modification times, follows no link from name down, and records no owners.
// Sockets, devices, FIFOs and files that vanish meanwhile are left out.
//
// A file that grows is truncated to the size it had when opened. A large file that
// shrinks gets a second, correct entry, which overrides the first.
func Pack(w io.Writer, root *os.Root, name, as string) error {
	name, err := LocalName(name)
	if err != nil {
		return err
	}
	if as, err = LocalName(as); err != nil {
		return err
	}
	parent, err := root.OpenFile(path.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		if _, fromKernel := errors.AsType[unix.Errno](err); !fromKernel {
			err = sdk.Errorf(sdk.CodeDenied, "%w", err) // os.Root refused a link that leads out
		}
		return failure("packing", name, err)
	}
	defer parent.Close()

	stat, err := statAt(parent, path.Base(name))
	if err != nil {
		return failure("packing", name, err)
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK {
		return sdk.Errorf(sdk.CodeInvalid, "%q is not a file, a link or a folder", name)
	}

	out := bufio.NewWriterSize(w, bufferSize)
	p := packer{out: tar.NewWriter(out), buffer: make([]byte, bufferSize)}
	if err := p.add(parent, path.Base(name), as); err != nil {
		return err
	}
	if err = p.out.Close(); err == nil {
		err = out.Flush()
	}
	if err != nil {
		return failure("packing", name, err)
	}
	return nil
}

type packer struct {
	out    *tar.Writer
	buffer []byte
}

func (p *packer) add(parent *os.File, name, as string) error {
	stat, err := statAt(parent, name)
	if err == nil {
		header := &tar.Header{
			Name:    as,
			Mode:    int64(stat.Mode & 0o777),
			ModTime: time.Unix(stat.Mtim.Unix()),
			Format:  tar.FormatPAX, // the only one with fractions of a second
		}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			return p.addFolder(parent, name, header)
		case unix.S_IFREG:
			err = p.addFile(parent, name, header)
		case unix.S_IFLNK:
			err = p.addLink(parent, name, header)
		}
	}
	return unlessVanished(as, err)
}

func unlessVanished(name string, err error) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return failure("packing", name, err)
}

func (p *packer) addFolder(parent *os.File, name string, header *tar.Header) error {
	as := header.Name
	folder, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return unlessVanished(as, err)
	}
	defer folder.Close()
	children, err := folder.Readdirnames(-1)
	if err != nil {
		return unlessVanished(as, err)
	}
	header.Typeflag, header.Name = tar.TypeDir, as+"/"
	if err := p.out.WriteHeader(header); err != nil {
		return failure("packing", as, err)
	}
	slices.Sort(children)
	for _, child := range children {
		if err := p.add(folder, child, path.Join(as, child)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addLink(parent *os.File, name string, header *tar.Header) error {
	n, err := unix.Readlinkat(fdOf(parent), name, p.buffer)
	if err != nil {
		return err
	}
	header.Typeflag, header.Linkname = tar.TypeSymlink, string(p.buffer[:n])
	return p.out.WriteHeader(header)
}

func (p *packer) addFile(parent *os.File, name string, header *tar.Header) error {
	// It may have become a FIFO since, so opening it must not block.
	file, err := openAt(parent, name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer file.Close()

	const attempts = 3
	for range attempts {
		info, err := file.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		header.Typeflag, header.Size, header.ModTime = tar.TypeReg, info.Size(), info.ModTime()
		if shrank, err := p.copyFile(file, header); err != nil || !shrank {
			return err
		}
	}
	return errors.New("it keeps shrinking while being read; try again when nothing writes to it")
}

// copyFile writes one entry. If the file is shorter than the header says, it pads the
// entry with zeros and reports that.
func (p *packer) copyFile(file *os.File, header *tar.Header) (shrank bool, err error) {
	n, err := file.ReadAt(p.buffer, 0)
	switch {
	case errors.Is(err, io.EOF):
		header.Size = int64(n)
	case err != nil:
		return false, err
	default:
		header.Size = max(header.Size, int64(n))
	}
	if err := p.out.WriteHeader(header); err != nil {
		return false, err
	}
	if _, err := p.out.Write(p.buffer[:n]); err != nil {
		return false, err
	}
	rest := header.Size - int64(n)
	copied, err := io.CopyBuffer(p.out, io.NewSectionReader(file, int64(n), rest), p.buffer)
	if err != nil || copied == rest {
		return false, err
	}
	clear(p.buffer)
	for rest -= copied; rest > 0 && err == nil; rest -= int64(n) {
		n, err = p.out.Write(p.buffer[:min(rest, bufferSize)])
	}
	return true, err
}
