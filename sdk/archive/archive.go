// Package archive packs and unpacks the tar streams that carry files into and
// out of sandboxes.
//
// Both the archive and the folder may be hostile, and the folder may change meanwhile.
// So every step opens one path element relative to an open folder, and tells the kernel
// not to follow links. [os.Root] alone would follow those that stay inside it.
package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const bufferSize = 128 << 10

// openAt opens an entry of a folder, unless it is a link.
func openAt(folder *os.File, name string, flags int) (*os.File, error) {
	fd, err := openBare(folder, name, flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// bareFile is a raw file descriptor. For a small file, creating an os.File costs nearly
// as much as the write.
type bareFile int

func openBare(folder *os.File, name string, flags int, mode uint32) (bareFile, error) {
	for {
		fd, err := unix.Openat(fdOf(folder), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		if !errors.Is(err, unix.EINTR) {
			return bareFile(fd), err
		}
	}
}

func (f bareFile) WriteAt(p []byte, offset int64) (written int, err error) {
	for written < len(p) {
		switch n, err := unix.Pwrite(int(f), p[written:], offset+int64(written)); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return written, err
		case n == 0:
			return written, io.ErrShortWrite
		default:
			written += n
		}
	}
	return written, nil
}

func (f bareFile) Truncate(size int64) error { return unix.Ftruncate(int(f), size) }

// setMode checks the mode first, since fstat is cheaper than a needless chmod.
func (f bareFile) setMode(mode uint32) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(f), &stat); err != nil || uint32(stat.Mode)&0o7777 == mode { //nolint:unconvert // Mode's type differs by system.
		return err
	}
	return unix.Fchmod(int(f), mode)
}

func statAt(folder *os.File, name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(fdOf(folder), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func fdOf(file *os.File) int { return int(file.Fd()) }

// failure says what was being done, and gives a system error its code.
func failure(doing, name string, err error) error {
	err = fmt.Errorf("%s %q: %w", doing, name, err)
	switch {
	case sdk.CodeOf(err) != sdk.CodeInternal:
		return err
	case errors.Is(err, fs.ErrNotExist):
		return sdk.Errorf(sdk.CodeNotFound, "%w", err)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return sdk.Errorf(sdk.CodeDenied, "%w", err)
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENAMETOOLONG), errors.Is(err, unix.ELOOP):
		return sdk.Errorf(sdk.CodeInvalid, "%w", err)
	default:
		return err
	}
}
