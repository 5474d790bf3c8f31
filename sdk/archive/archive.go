// Package archive packs and unpacks the tar streams that carry files into and
// out of sandboxes.
//
// Both the archive and the folder may be hostile, and the folder may change
// during the work. So every step names one element relative to an open folder
// and tells the kernel not to follow links, which [os.Root] alone would do as
// long as they stay inside.
package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
)

const bufferSize = 128 << 10

// openAt opens an entry of a folder, unless it is a link.
func openAt(folder *os.File, name string, flags int, mode uint32) (*os.File, error) {
	for {
		fd, err := unix.Openat(fdOf(folder), name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		switch {
		case err == nil:
			return os.NewFile(uintptr(fd), name), nil
		case !errors.Is(err, unix.EINTR):
			return nil, err
		}
	}
}

func statAt(folder *os.File, name string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	err := unix.Fstatat(fdOf(folder), name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat, err
}

func fdOf(file *os.File) int { return int(file.Fd()) }

// failure says what was being done, and gives a system's error its kind.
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
