package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const bufferSize = 128 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// copyHashed copies r to w, and returns the digest and size of what passed.
func copyHashed(ctx context.Context, w io.Writer, r io.Reader) (sum digest, size int64, err error) {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	size, err = io.CopyBuffer(io.MultiWriter(hash, w), cancellable{ctx, r}, buffer[:])
	hash.Sum(sum[:0])
	return sum, size, err
}

// readExpecting reads a file that should have size bytes into a larger buffer,
// usually with one call. It returns one byte more if the file has grown.
func readExpecting(file descriptor, buffer []byte, size int64) ([]byte, error) {
	n, err := io.ReadAtLeast(file, buffer[:size+1], max(int(size), 1))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return buffer[:n], err
}

type cancellable struct {
	ctx context.Context
	r   io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// openRegular opens a file through a function like os.OpenFile, and refuses
// any other kind without waiting on it.
func openRegular(open func(string, int, fs.FileMode) (*os.File, error), name string) (*os.File, fs.FileInfo, error) {
	file, err := open(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is %w", name, errNotRegular)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

var errNotRegular = errors.New("not a regular file")

// describeFile makes an entry, without a path, of any file on the host.
func describeFile(ctx context.Context, name string) (entry, error) {
	file, info, err := openRegular(os.OpenFile, name)
	if err != nil {
		return entry{}, err
	}
	defer file.Close()
	e := entry{kind: kindFile, mode: info.Mode().Perm(), mtime: info.ModTime().UnixNano()}
	e.digest, e.size, err = copyHashed(ctx, io.Discard, file)
	return e, err
}
