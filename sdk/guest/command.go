package guest

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
)

var (
	errNoProgram     = errors.New("command not found")
	errNoInterpreter = errors.New("its interpreter or dynamic loader is missing")
)

// command is a request that is ready to run.
type command struct {
	argv []string
	env  map[string]string
	dir  string
	user account.Account
}

// start runs the first program of that name that the user may run.
func (c command) start(children *supervisor, streams *streams) (*child, error) {
	attr := &syscall.ProcAttr{
		Dir:   c.dir,
		Env:   environ(c.env),
		Files: streams.childDescriptors(),
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: streams.terminal, Credential: c.user.Credential()},
	}
	failure := errNoProgram
	for program := range candidates(c.argv[0], c.env["PATH"], c.dir) {
		process, err := children.start(program, c.argv, attr)
		if errors.Is(err, syscall.ENOEXEC) && isText(program) {
			process, err = children.start(posixShell, slices.Concat([]string{"sh", program}, c.argv[1:]), attr)
		}
		switch {
		case errors.Is(err, syscall.EACCES):
			failure = err
		case errors.Is(err, syscall.ENOENT):
			return nil, errNoInterpreter
		default:
			return process, err
		}
	}
	return nil, failure
}

// candidates yields the files that a program's name can refer to, in a shell's search order.
func candidates(name, searchPath, dir string) iter.Seq[string] {
	// Not filepath.Join: dropping ".." is wrong after a link.
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return dir + "/" + path
	}
	return func(yield func(string) bool) {
		if strings.Contains(name, "/") {
			if _, err := os.Stat(absolute(name)); err == nil || errors.Is(err, syscall.EACCES) {
				yield(absolute(name))
			}
			return
		}
		for _, folder := range filepath.SplitList(searchPath) {
			program := strings.TrimSuffix(absolute(folder), "/") + "/" + name
			if info, err := os.Stat(program); err == nil && !info.IsDir() && !yield(program) {
				return
			}
		}
	}
}

// isText distinguishes a script with no "#!" from a binary for another architecture.
func isText(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, 128))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return err == nil && !bytes.Contains(line, []byte{0})
}
