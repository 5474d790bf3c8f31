package subcommand

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

func copyFolders(encoded string) error {
	var copies []FolderCopy
	if err := json.Unmarshal([]byte(encoded), &copies); err != nil {
		return fmt.Errorf("reading which folders to copy: %w", err)
	}
	saved := make([]Saved, len(copies))
	for i, c := range copies {
		from, err := filepath.EvalSymlinks(c.From)
		if c.Optional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			saved[i], err = c.carryOut(from)
		}
		if err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(saved)
}

func (c FolderCopy) carryOut(from string) (saved Saved, err error) {
	// An earlier attempt may have left a partial copy.
	if err := cmp.Or(os.MkdirAll(c.To, 0o700), empty(c.To)); err != nil {
		return saved, err
	}
	exact := exactCopy{leftOut: c.LeftOut, linked: map[inode]string{}}
	if !c.Move {
		err = exact.entry(from, c.To)
	} else if err = unix.Rename(from, c.To); err == nil {
		err = cmp.Or(os.Mkdir(from, 0o755), hostfs.FlushAll(c.To))
	}
	if err != nil {
		return saved, err
	}
	entries, err := os.ReadDir(c.To)
	if saved.Empty, saved.Linked = len(entries) == 0, len(exact.linked) > 0; err == nil {
		saved.Top, err = topOf(c.To)
	}
	return saved, err
}

type inode struct{ device, number uint64 }

// exactCopy copies one folder, normally as root. It leaves out sockets.
type exactCopy struct {
	leftOut string
	linked  map[inode]string // the first copy of each file with several names

	// unprivileged leaves out what the process may not read, and the owners.
	unprivileged bool
}

func (c exactCopy) entry(from, to string) (err error) {
	defer func() {
		if c.unprivileged && errors.Is(err, fs.ErrPermission) {
			err = nil
		}
	}()
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFSOCK || from == c.leftOut {
		return nil
	}
	if kind != unix.S_IFDIR && stat.Nlink > 1 {
		file := inode{uint64(stat.Dev), stat.Ino} //nolint:unconvert // its type depends on the system
		if first, ok := c.linked[file]; ok {
			return os.Link(first, to)
		}
		c.linked[file] = to
	}
	switch kind {
	case unix.S_IFDIR:
		err = c.folder(from, to)
	case unix.S_IFREG:
		err = copyContent(from, to, stat.Size)
	case unix.S_IFLNK:
		var target string
		if target, err = os.Readlink(from); err == nil {
			err = os.Symlink(target, to)
		}
	default:
		err = os.NewSyscallError("mknod "+to, unix.Mknod(to, uint32(kind), int(stat.Rdev))) //nolint:unconvert // as above
	}
	if err != nil {
		return err
	}
	// A change of owner clears setuid bits and capabilities, so it comes first.
	if !c.unprivileged {
		err = unix.Lchown(to, int(stat.Uid), int(stat.Gid))
	}
	if err == nil && kind != unix.S_IFLNK {
		err = cmp.Or(copyAttributes(from, to), unix.Chmod(to, uint32(stat.Mode&0o7777))) //nolint:unconvert // as above
	}
	if err = cmp.Or(err, unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return fmt.Errorf("giving %s its owner, mode and times: %w", to, err)
	}
	return nil
}

func (c exactCopy) folder(from, to string) error {
	if err := os.Mkdir(to, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := c.entry(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// copyContent keeps holes. The kernel shares the blocks where it can.
func copyContent(from, to string, size int64) (err error) {
	source, err := os.OpenFile(from, os.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, target.Close()) }()
	for end := int64(0); end < size; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return target.Truncate(size) // the rest is a hole
		}
		if err != nil {
			return err
		}
		if end, err = source.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		for _, file := range []*os.File{source, target} {
			if _, err := file.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
		if _, err := io.CopyN(target, source, end-start); err != nil {
			return err
		}
	}
	return nil
}

// copyAttributes copies extended attributes, but not a security module's labels.
func copyAttributes(from, to string) error {
	const most = 64 << 10 // for a list of names, and for a value
	if size, _ := unix.Llistxattr(from, nil); size <= 0 {
		return nil
	}
	buffer := make([]byte, most)
	size, err := unix.Llistxattr(from, buffer)
	if err != nil {
		return err
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") && name != "security.capability" {
			continue
		}
		if size, err = unix.Lgetxattr(from, name, buffer); err == nil {
			err = unix.Lsetxattr(to, name, buffer[:size], 0)
		}
		if err != nil {
			return fmt.Errorf("copying the attribute %s: %w", name, err)
		}
	}
	return nil
}
