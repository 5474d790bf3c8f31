package seccomp

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id        uint64
	thread, _ uint32
	number, _ uint32
	_         uint64
	arguments [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id, _ uint64
	errno int32
	flags uint32
}

// addition is the kernel's struct seccomp_notif_addfd.
type addition struct {
	id                        uint64
	flags, source, _, fdFlags uint32
}

// call is a system call whose thread waits for an answer. Only SIGKILL ends that wait.
type call struct {
	notification
	listener int
}

// errKernel has the kernel make a call. The caller may change the arguments first, so this is
// only for calls that Landlock and the filter confine by themselves, whatever they name.
var errKernel = errors.New("left to the kernel")

// answer ends a call with zero or an error. It does nothing if the call has ended already.
func (c call) answer(err error) {
	r := response{id: c.id}
	if errors.Is(err, errKernel) {
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	} else if err != nil {
		errno := unix.EPERM
		errors.As(err, &errno)
		r.errno = -int32(errno)
	}
	_ = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &r)
}

// answerWithFile ends a call with a copy of a descriptor. Of flags it reads O_CLOEXEC.
func (c call) answerWithFile(fd int, flags uint64) error {
	a := addition{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd), fdFlags: uint32(flags & unix.O_CLOEXEC)}
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &a)
}

// checkPending fails if the call has ended. Until then, its thread's id cannot have been reused.
func (c call) checkPending() error {
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id)
}

func ioctl[T any](fd int, request uintptr, argument *T) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func (c call) path(name string) string { return fmt.Sprintf("/proc/%d/%s", c.thread, name) }

func (c call) int(argument int) int { return int(int32(c.arguments[argument])) }

// file returns the link in /proc for an argument that is a descriptor.
func (c call) file(argument int) string { return c.path("fd/" + strconv.Itoa(c.int(argument))) }

// resolve returns a path that leads where the caller's does from a folder.
func (c call) resolve(dir, path string) string {
	if rest, isOwn := strings.CutPrefix(path, "/proc/self/"); isOwn { // how C libraries name a file that they have open
		return c.path(rest)
	}
	if strings.HasPrefix(path, "/") {
		return path
	}
	return dir + "/" + path
}

// read returns fewer bytes where the caller's memory ends.
func (c call) read(address uint64, size int) ([]byte, error) {
	memory, err := unix.Open(c.path("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(memory) }()
	content := make([]byte, size)
	length, err := unix.Pread(memory, content, int64(address))
	if err != nil {
		return nil, unix.EFAULT
	}
	return content[:length], nil
}

// write does not use process_vm_writev, which the default seccomp profile of Docker 20.10 forbids.
func (c call) write(address uint64, content []byte) error {
	memory, err := unix.Open(c.path("mem"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(memory) }()
	if err := c.checkPending(); err != nil {
		return err
	}
	if written, _ := unix.Pwrite(memory, content, int64(address)); written < len(content) {
		return unix.EFAULT
	}
	return nil
}

// fields reads a file of /proc that has lines of "name: value". It is empty if that fails.
func fields(path string) map[string]string {
	text, _ := os.ReadFile(path)
	found := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		found[name] = strings.TrimSpace(value)
	}
	return found
}

// errRestart is ERESTARTSYS. In a thread that has a signal to take, the kernel turns it into EINTR
// or makes the call again, as the signal's handler has asked.
const errRestart = unix.Errno(512)

// isInterrupted reports whether the caller has a signal to take. A thread waits in state S until
// a signal wakes it, and from then on in state D.
func (c call) isInterrupted() bool { return strings.HasPrefix(fields(c.path("status"))["State"], "D") }
