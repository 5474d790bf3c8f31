// Package atomicfile replaces files atomically: a reader sees the old content or the new.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Write replaces a file's content atomically. A file that exists keeps its mode, its
// owner and the symbolic links to it; a new one gets mode. A device or a pipe
// is written to, never replaced.
func Write(path string, content []byte, mode fs.FileMode) error {
	old, err := os.Stat(path)
	exists := err == nil
	if exists && !old.Mode().IsRegular() {
		return os.WriteFile(path, content, mode)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return replace(path, func(temporary *os.File) error {
		_, err := temporary.Write(content)
		if exists {
			mode = old.Mode().Perm()
			if owner, ok := old.Sys().(*syscall.Stat_t); ok {
				_ = temporary.Chown(int(owner.Uid), int(owner.Gid)) // only root can change the owner
			}
		}
		return errors.Join(err, temporary.Chmod(mode), temporary.Sync())
	})
}

// Create is [Write] for a new file whose content is too large to hold in memory.
func Create(path string, mode fs.FileMode, write func(io.Writer) error) error {
	return replace(path, func(temporary *os.File) error {
		return errors.Join(write(temporary), temporary.Chmod(mode), temporary.Sync())
	})
}

// WriteCache is [Write] for a private file that can be made again, and so is not
// flushed to disk.
func WriteCache(path string, content []byte) error {
	return replace(path, func(temporary *os.File) error {
		_, err := temporary.Write(content)
		return err
	})
}

// replace has fill write a temporary file, and renames it to path.
func replace(path string, fill func(*os.File) error) error {
	temporary, err := os.CreateTemp(filepath.Dir(path), ".sbx-*")
	if err != nil {
		return err
	}
	if err = errors.Join(fill(temporary), temporary.Close()); err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary.Name()))
	}
	return nil
}

// SyncDir flushes a folder to disk, so that a rename in it survives a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
