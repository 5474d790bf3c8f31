// Package sparse writes a new file with holes in place of its runs of zeros, so that
// a sparse file takes no more room for having passed through a stream.
package sparse

import (
	"bytes"
	"io"
)

// File is an empty regular file.
type File interface {
	io.WriterAt
	Truncate(size int64) error
}

// blockSize is that of common file systems. A shorter run could be no hole.
const blockSize = 4 << 10

var zeros [blockSize]byte

// Fill gives file the content that write writes.
func Fill(file File, write func(io.Writer) error) error {
	w := writer{file: file}
	if err := write(&w); err != nil || w.stored == w.size {
		return err
	}
	return file.Truncate(w.size)
}

type writer struct {
	file   File
	size   int64 // of all that was written
	stored int64 // the file's own size, which a hole at the end leaves short
}

func (w *writer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		w.size, rest = w.skip(rest, true)
		start, data := w.size, rest
		if w.size, rest = w.skip(rest, false); w.size > start {
			if n, err := w.file.WriteAt(data[:w.size-start], start); err != nil {
				return len(p) - len(data) + n, err
			}
			w.stored = w.size
		}
	}
	return len(p), nil
}

// skip passes over the first blocks of p for as long as they are, or are not, all zeros.
func (w *writer) skip(p []byte, allZeros bool) (offset int64, rest []byte) {
	for offset = w.size; len(p) > 0; {
		n := min(int64(len(p)), blockSize-offset%blockSize)
		if bytes.Equal(p[:n], zeros[:n]) != allZeros {
			break
		}
		offset, p = offset+n, p[n:]
	}
	return offset, p
}
