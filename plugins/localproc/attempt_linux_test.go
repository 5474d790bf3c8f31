package localproc_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const attemptWord = "__attempt"

// attempts are system calls that no shell tool makes, by name.
var attempts = map[string]func(argument string) error{
	"create-setuid":  func(path string) error { return errorOf(unix.Open(path, unix.O_CREAT, 0o4755)) },
	"tmpfile-setuid": func(string) error { return errorOf(unix.Open(".", unix.O_TMPFILE|unix.O_RDWR, 0o4755)) },
	"mknod-setuid":   func(path string) error { return unix.Mknod(path, unix.S_IFREG|0o4755, 0) },
	"openat2-setuid": func(path string) error {
		return errorOf(unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_CREAT, Mode: 0o4755}))
	},
	"user-namespace": func(string) error {
		cmd := exec.Command("true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	},
}

func errorOf[T any](_ T, err error) error { return err }

// attempt returns the line that makes one, in a sandbox that is shown client.
func attempt(client, name string, argument any) string {
	return fmt.Sprintf("%s %s %s '%v'", client, attemptWord, name, argument)
}

func attemptIfRequested() {
	if len(os.Args) != 4 || os.Args[1] != attemptWord {
		return
	}
	if err := attempts[os.Args[2]](os.Args[3]); err != nil {
		fmt.Println("refused:", strings.TrimSpace(err.Error()))
		os.Exit(1)
	}
	os.Exit(0)
}
