package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"connectrpc.com/connect"
)

const defaultUser = "user"

// An account is the user for whom a request acts.
type account struct {
	name, home, workdir string
	uid, gid            int
	sharedUID           bool
}

func (c Config) account(name string) (account, error) {
	if name == "" && c.Version.Before(sinceDefaultUser) {
		return account{}, errors.New("no user specified")
	}
	found, err := user.Lookup(cmp.Or(name, defaultUser))
	if err != nil {
		return account{}, fmt.Errorf("invalid username: '%s'", name)
	}
	uid, uidErr := strconv.Atoi(found.Uid)
	gid, gidErr := strconv.Atoi(found.Gid)
	return account{found.Username, found.HomeDir, c.Workdir, uid, gid, c.SharedUID}, errors.Join(uidErr, gidErr)
}

func (c Config) caller(header http.Header) (account, error) {
	name, _, _ := (&http.Request{Header: header}).BasicAuth()
	a, err := c.account(name)
	if err != nil {
		return a, connect.NewError(connect.CodeUnauthenticated, err)
	}
	return a, nil
}

// resolve starts at the workdir only for an empty path.
func (a account) resolve(path string) string {
	switch {
	case path == "":
		return cmp.Or(a.workdir, a.home)
	case filepath.IsAbs(path):
		return path
	case path == "~" || strings.HasPrefix(path, "~/"):
		return filepath.Join(a.home, path[1:])
	default:
		return filepath.Join(a.home, path)
	}
}

func (a account) processAttributes() *syscall.SysProcAttr {
	switch {
	case !a.sharedUID:
		return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}}
	case a.uid == 0:
		return &syscall.SysProcAttr{}
	default: // the same uid under another number, and without root's powers
		return &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: a.uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: a.gid, Size: 1}},
		}
	}
}

func (a account) own(path string) error {
	if a.sharedUID {
		return nil
	}
	return os.Chown(path, a.uid, a.gid)
}

// makeDirs chowns each folder that it creates to the account.
func (a account) makeDirs(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir():
		return fmt.Errorf("path is a file: %s", path)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := a.makeDirs(filepath.Dir(filepath.Clean(path))); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return a.own(path)
}
