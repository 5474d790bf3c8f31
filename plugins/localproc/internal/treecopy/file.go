package treecopy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// fileID includes a time, since a new file can reuse the inode of one just removed.
type fileID struct {
	device, inode uint64
	modified      unix.Timespec
}

// linkedFile is a file with several hard links. Its first copy is also linked in the scratch
// folder, since that copy's own path may be too long or inaccessible.
type linkedFile struct {
	sync.Mutex
	name string
	made bool
}

func (c *copier) copyFile(ctx context.Context, dir folder, from source, at *place) error {
	mode := c.modeFor(from, at)
	if from.stat.Nlink < 2 {
		return c.makeFile(ctx, dir, at.name, from, mode)
	}
	file := c.linkedFile(from)
	file.Lock()
	defer file.Unlock()
	if file.made {
		err := unix.Linkat(c.scratch, file.name, dir.to, at.name, 0)
		if errors.Is(err, unix.EMLINK) { // the link in the scratch folder exceeds the limit
			file.made = false
			return unix.Renameat(c.scratch, file.name, dir.to, at.name)
		}
		return err
	}
	if err := c.makeFile(ctx, dir, at.name, from, mode); err != nil {
		return err
	}
	file.made = true
	return unix.Linkat(dir.to, at.name, c.scratch, file.name, 0)
}

func (c *copier) linkedFile(from source) *linkedFile {
	id := fileID{deviceNumber(from.stat.Dev), from.stat.Ino, from.stat.Mtim}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.linked[id] == nil {
		c.linked[id] = &linkedFile{name: strconv.Itoa(len(c.linked))}
	}
	return c.linked[id]
}

func deviceNumber[N int32 | uint32 | uint64](n N) uint64 { return uint64(n) }

func (c *copier) makeFile(ctx context.Context, dir folder, name string, from source, mode uint32) error {
	c.size.Add(min(from.stat.Size, from.allocated()))
	if from.stat.Size == 0 || !c.clone(from, dir.to, name) {
		fd, err := createFile(dir.to, name)
		if err != nil {
			return err
		}
		to := os.NewFile(uintptr(fd), "copy")
		if err := cmp.Or(copyData(ctx, to, from), to.Close()); err != nil {
			return err
		}
	}
	return c.setAttributes(dir, name, from, mode)
}

func (c *copier) clone(from source, dir int, name string) bool {
	if c.cannotClone.Load() {
		return false
	}
	err := cloneFile(from.fd, dir, name)
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.ENOTTY) || errors.Is(err, unix.EXDEV) {
		c.cannotClone.Store(true)
	}
	return err == nil
}

func createFile(dir int, name string) (int, error) {
	return openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
}

func (s source) allocated() int64 { return s.stat.Blocks * 512 }

// copyData stops at the size that the file had, however it grows.
func copyData(ctx context.Context, to *os.File, from source) error {
	size := from.stat.Size
	if from.allocated() >= size {
		return copyBytes(ctx, to, from.file, size)
	}
	for offset := int64(0); offset < size; {
		start, end, err := nextData(from.file, offset, size)
		if errors.Is(err, unix.ENXIO) || start >= size { // only a hole is left
			break
		}
		if err == nil {
			_, err = to.Seek(start, io.SeekStart)
		}
		if err == nil {
			err = copyBytes(ctx, to, from.file, end-start)
		}
		if err != nil {
			return err
		}
		offset = end
	}
	return to.Truncate(size)
}

// nextData finds the next range of data, and seeks to its start.
func nextData(file *os.File, offset, size int64) (start, end int64, err error) {
	if start, err = file.Seek(offset, unix.SEEK_DATA); err == nil {
		end, err = file.Seek(start, unix.SEEK_HOLE)
	}
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.ENOTTY) {
		start, end, err = offset, size, nil // the file system does not report holes
	}
	if err == nil {
		_, err = file.Seek(start, io.SeekStart)
	}
	return start, min(max(end, start+1), size), err
}

// copyBytes allows for a file that has shrunk.
func copyBytes(ctx context.Context, to, from *os.File, count int64) error {
	const piece = 64 << 20
	for ; count > 0; count -= piece {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := io.CopyN(to, from, min(count, piece)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
