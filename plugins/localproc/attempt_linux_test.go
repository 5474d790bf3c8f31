package localproc_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

const attemptArg = "__attempt"

// attempts are system calls that no shell tool makes, by name.
var attempts = map[string]func(argument string) error{
	"create-setuid":  func(path string) error { return errorOf(unix.Open(path, unix.O_CREAT, 0o4755)) },
	"tmpfile-setuid": func(string) error { return errorOf(unix.Open(".", unix.O_TMPFILE|unix.O_RDWR, 0o4755)) },
	"mknod-setuid":   func(path string) error { return unix.Mknod(path, unix.S_IFREG|0o4755, 0) },
	"openat2-setuid": func(path string) error {
		return errorOf(unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_CREAT, Mode: 0o4755}))
	},
	"allocate": func(mebibytes string) error {
		return errorOf(unix.Mmap(-1, 0, number(mebibytes)<<20, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE))
	},
	"socketpair": func(string) error {
		return errorOf(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	},
	"send-from-pair": func(path string) error {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		return unix.Sendto(pair[0], []byte("x"), 0, &unix.SockaddrUnix{Name: path})
	},
	"terminal": func(path string) error { // with one of its own, and a handle on the other
		_, _, err := pty.Open()
		return errors.Join(err, errorOf(unix.Open(path, unix.O_PATH, 0)), errorOf(unix.Open(path, unix.O_RDWR|unix.O_NOCTTY, 0)))
	},
	"udp-socket": func(string) error { return errorOf(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)) },
	"io-uring": func(string) error {
		var parameters [120]byte
		if _, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&parameters)), 0); errno != 0 {
			return errno
		}
		return nil
	},
	"move-extents":  func(fd string) error { return unix.IoctlSetInt(number(fd), 0xc028660f, 0) }, // EXT4_IOC_MOVE_EXT
	"keyring":       func(string) error { return errorOf(unix.KeyctlGetKeyringID(unix.KEY_SPEC_PROCESS_KEYRING, true)) },
	"shared-memory": func(id string) error { return errorOf(unix.SysvShmAttach(number(id), 0, 0)) },
	"trace":         func(pid string) error { return unix.PtraceSeize(number(pid)) },
	"set-limit":     func(pid string) error { return unix.Prlimit(number(pid), unix.RLIMIT_CORE, &unix.Rlimit{}, nil) },
	"shed-mark":     func(string) error { return unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{}) },
	"truncate":      func(path string) error { return unix.Truncate(path, 0) },
	"set-xattr":     func(path string) error { return unix.Setxattr(path, "user.test", []byte("x"), 0) },
	"chmod-open": func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return file.Chmod(0o600)
	},
	"utimes": func(path string) error { return syscall.Utimes(path, []syscall.Timeval{{Sec: 5}, {Sec: 7, Usec: 9}}) },
	"user-namespace": func(string) error {
		cmd := exec.Command("true")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER}
		return cmd.Run()
	},
}

func number(text string) int {
	value, _ := strconv.Atoi(text)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

// attempt returns the shell line that makes one of them. The sandbox must be able to read client.
func attempt(client, name string, argument any) string {
	return fmt.Sprintf("%s %s %s '%v'", client, attemptArg, name, argument)
}

func playIfRequested() {
	forbidNamespacesIfRequested()
	coverIfRequested()
	if len(os.Args) != 4 || os.Args[1] != attemptArg {
		return
	}
	if err := attempts[os.Args[2]](os.Args[3]); err != nil {
		fmt.Println("refused:", strings.TrimSpace(err.Error()))
		os.Exit(1)
	}
	os.Exit(0)
}
