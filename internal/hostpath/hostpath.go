// Package hostpath resolves, compares and opens paths on this machine.
package hostpath

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// IsMissing reports whether err means that nothing exists at a path.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Within returns path relative to dir, and whether it is below dir at all.
func Within(dir, path string) (string, bool) {
	relative, err := filepath.Rel(dir, path)
	return filepath.ToSlash(relative), err == nil && relative != "." && filepath.IsLocal(relative)
}

// Real is [Resolve], but returns the absolute path if its links cannot be resolved.
func Real(path string) string {
	if resolved, err := Resolve(path); err == nil {
		return resolved
	}
	path, _ = filepath.Abs(path)
	return path
}

// Resolve returns the absolute path, with every link resolved.
func Resolve(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// Join is [filepath.Join], except that an absolute name replaces dir.
func Join(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// MaxLinks is how many links a path may lead through, as on Linux.
const MaxLinks = 40

// Destination is [filepath.EvalSymlinks] for a path whose end may be missing.
func Destination(name string) (target string, ok bool) {
	var missing string
	for hops := 0; hops < MaxLinks; {
		existing, err := filepath.EvalSymlinks(name)
		if !IsMissing(err) {
			return filepath.Join(existing, missing), err == nil
		}
		folder := filepath.Dir(name)
		if link, err := os.Readlink(name); err == nil {
			folder, _ = filepath.EvalSymlinks(folder) // it is there, since the link is
			name, hops = Join(folder, link), hops+1
		} else {
			name, missing = folder, filepath.Join(filepath.Base(name), missing)
		}
	}
	return "", false
}

// ErrNotRegular is for a folder, a FIFO or a device where a file should be.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a file through a function like os.OpenFile, and refuses
// any other kind without waiting on it.
func OpenRegular(open func(string, int, fs.FileMode) (*os.File, error), name string) (*os.File, fs.FileInfo, error) {
	file, err := open(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is %w", name, ErrNotRegular)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

// SHA256 is what sha256sum prints for a regular file.
func SHA256(name string) (string, error) {
	file, _, err := OpenRegular(os.OpenFile, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Cause strips the operation and the path from an error, for messages that name
// the file themselves.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// AtOrIn reports whether path is dir or is below it.
func AtOrIn(dir, path string) bool {
	_, inside := Within(dir, path)
	return inside || path == dir
}

// RealDir is [Real], except that a file that is itself a link keeps its name.
func RealDir(file string) string { return filepath.Join(Real(filepath.Dir(file)), filepath.Base(file)) }

// NothingAt reports whether a path, with its links followed, does not exist.
func NothingAt(path string) bool {
	_, err := os.Stat(path)
	return IsMissing(err)
}
