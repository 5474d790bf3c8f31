package workspace

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// descriptor is an open file or folder. Unlike an os.File it costs no system
// call but those asked for, which matters with many small files.
type descriptor int

// openFolder opens a folder by its full path, which may have links in it.
func openFolder(name string) (descriptor, error) {
	fd, err := retryOnEINTR(func() (int, error) { return unix.Open(name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) })
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return descriptor(fd), nil
}

func retryOnEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
}

// open follows no link and waits for no FIFO, whatever the entry has become.
func (d descriptor) open(name string, flags int) (descriptor, error) {
	fd, err := retryOnEINTR(func() (int, error) {
		return unix.Openat(int(d), name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	})
	return descriptor(fd), err
}

func (d descriptor) Read(p []byte) (int, error) {
	n, err := retryOnEINTR(func() (int, error) { return unix.Read(int(d), p) })
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (d descriptor) stat() (stat unix.Stat_t, err error) {
	err = unix.Fstat(int(d), &stat)
	return stat, err
}

// list returns the names in a folder, in no order.
func (d descriptor) list() (names []string, err error) {
	buffer := getBuffer()
	defer buffers.Put(buffer)
	for {
		n, err := retryOnEINTR(func() (int, error) { return unix.ReadDirent(int(d), buffer[:]) })
		if n == 0 || err != nil {
			return names, err
		}
		const usualRecord = 32
		_, _, names = unix.ParseDirent(buffer[:n], -1, slices.Grow(names, n/usualRecord))
	}
}

func (d descriptor) close() { _ = unix.Close(int(d)) }
