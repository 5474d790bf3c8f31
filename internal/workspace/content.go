package workspace

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

const bufferSize = 128 << 10

var buffers sync.Pool

func getBuffer() *[bufferSize]byte {
	if buffer, ok := buffers.Get().(*[bufferSize]byte); ok {
		return buffer
	}
	return new([bufferSize]byte)
}

// Copy is io.Copy that can be cancelled, and that allocates no buffer.
func Copy(ctx context.Context, w io.Writer, r io.Reader) (size int64, err error) {
	buffer := getBuffer()
	defer buffers.Put(buffer)
	return io.CopyBuffer(w, bounded.Reader(ctx, r), buffer[:])
}

// CopyHashed copies r to w, and returns the digest and size of what it copied.
func CopyHashed(ctx context.Context, w io.Writer, r io.Reader) (sum Digest, size int64, err error) {
	hash := sha256.New()
	size, err = Copy(ctx, io.MultiWriter(hash, w), r)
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

// DescribeFile hashes a regular file on the host, which it opens through a function
// like os.OpenFile. The entry has no path.
func DescribeFile(ctx context.Context, open func(string, int, fs.FileMode) (*os.File, error), name string) (Entry, error) {
	file, info, err := hostpath.OpenRegular(open, name)
	if err != nil {
		return Entry{}, err
	}
	defer file.Close()
	e := Entry{Kind: KindFile, Mode: info.Mode().Perm(), ModTime: info.ModTime().UnixNano()}
	e.Digest, e.Size, err = CopyHashed(ctx, io.Discard, file)
	return e, err
}
