//go:build linux

package main

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"
)

// nobody stands in for an ordinary user when the tests run as root.
const nobody = 65534

// asUser is a program that runs its arguments as a user other than root.
func asUser() {
	program, err := exec.LookPath(os.Args[1])
	if err == nil && os.Getuid() == 0 {
		err = errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody))
	}
	if err == nil {
		err = syscall.Exec(program, os.Args[1:], os.Environ())
	}
	log.Fatal(err)
}

// handOver gives the script's folders to the user of as-user.
func handOver(ts *testscript.TestScript, _ bool, _ []string) {
	if os.Getuid() != 0 {
		return
	}
	ts.Check(os.Chmod(filepath.Dir(ts.Getenv("WORK")), 0o711))
	for _, root := range []string{ts.Getenv("WORK"), ts.Getenv("HOME")} {
		ts.Check(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			return errors.Join(err, os.Lchown(path, nobody, nobody))
		}))
	}
}

func asOwnerOf(dir string) *syscall.SysProcAttr {
	var info syscall.Stat_t
	if syscall.Stat(dir, &info) != nil || int(info.Uid) == os.Getuid() {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: info.Uid, Gid: info.Gid}}
}
