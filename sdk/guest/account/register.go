package account

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// String returns the user in the form that [Find] takes.
func (a Account) String() string { return fmt.Sprintf("%d:%d", a.UID, a.GID) }

// Register adds the user to /etc/passwd and its group to /etc/group, unless they are there.
func (a Account) Register(home string) error { return a.register("/etc", home) }

// CopyTables copies /etc/passwd and /etc/group into dir, registers "user" or "user:group" in the
// copies, and reports whether that added anything. Empty is the process's own user.
func CopyTables(dir, spec, home string) (added bool, err error) {
	for _, name := range []string{"passwd", "group"} {
		content, _ := os.ReadFile("/etc/" + name) // an image may have none
		file := filepath.Join(dir, name)
		if err := errors.Join(os.WriteFile(file, content, 0o644), os.Chmod(file, 0o644)); err != nil {
			return false, err
		}
	}
	users, groups := readTable("/etc/passwd"), readTable("/etc/group")
	user, _ := parseAccount(cmp.Or(spec, Current()), users, groups) // the guest refuses an unknown name
	if user.UID == 0 {
		return false, nil
	}
	_, group, _ := groups.find(strconv.Itoa(user.GID))
	return user.name == "" || group == nil, user.register(dir, home)
}

func (a Account) register(etc, home string) error {
	if strings.ContainsAny(home, ":\n") {
		home = "/"
	}
	if err := addRow(filepath.Join(etc, "passwd"), a.UID, fmt.Sprintf("%d::%s:/bin/sh", a.GID, home)); err != nil {
		return err
	}
	return addRow(filepath.Join(etc, "group"), a.GID, "")
}

// addRow names an id that a table lacks. The columns after the id are in rest.
func addRow(path string, id int, rest string) error {
	rows, name := readTable(path), "sandbox"
	if _, row, _ := rows.find(strconv.Itoa(id)); row != nil {
		return nil
	}
	if _, _, taken := rows.find(name); taken {
		name += strconv.Itoa(id)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	if !endsLine(file) {
		name = "\n" + name
	}
	_, err = fmt.Fprintf(file, "%s:*:%d:%s\n", name, id, rest)
	return errors.Join(err, file.Close())
}

func endsLine(file *os.File) bool {
	last := []byte{'\n'}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		_, _ = file.ReadAt(last, info.Size()-1) // the write that follows reports a broken file
	}
	return last[0] == '\n'
}

// MakeHome makes a folder for the user if it is missing, and reports whether the user can write there.
func (a Account) MakeHome(dir string) bool {
	if !filepath.IsAbs(dir) {
		return false
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) && !leadsThroughLink(dir) {
		_ = a.MakeOwnDir(dir) // the root may be read-only
	}
	return a.Do(func() error { return unix.Faccessat(unix.AT_FDCWD, dir+"/.", unix.W_OK, unix.AT_EACCESS) }) == nil
}

// leadsThroughLink looks at the part of a path that exists. The user may have made such a
// link, to be given a folder elsewhere at the next start.
func leadsThroughLink(path string) bool {
	for ; path != "/"; path = filepath.Dir(path) {
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSymlink {
			return true
		}
	}
	return false
}
