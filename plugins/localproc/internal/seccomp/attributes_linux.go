package seccomp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Landlock does not cover a file's mode, owner or times. seccomp therefore passes those calls to
// the guest, which makes the change itself if the file is in a writable folder. The guest changes
// the descriptor that it checked, and never lets the original call continue, so a command gains
// nothing by racing it.

// attributeCall says which arguments of a system call name the file, and how to make the change.
type attributeCall struct {
	fd, path, flags int // or none
	noFollow        bool
	change          change
	first           int // the first argument of change
}

const none = -1

type change func(c caller, file int, arguments []uint64) error

func attributeCalls() map[uint32]attributeCall {
	calls := map[uint32]attributeCall{
		unix.SYS_FCHMOD:    {fd: 0, path: none, flags: none, change: changeMode, first: 1},
		unix.SYS_FCHMODAT:  {fd: 0, path: 1, flags: none, change: changeMode, first: 2},
		unix.SYS_FCHMODAT2: {fd: 0, path: 1, flags: 3, change: changeMode, first: 2},
		unix.SYS_FCHOWN:    {fd: 0, path: none, flags: none, change: changeOwner, first: 1},
		unix.SYS_FCHOWNAT:  {fd: 0, path: 1, flags: 4, change: changeOwner, first: 2},
		unix.SYS_UTIMENSAT: {fd: 0, path: 1, flags: 3, change: changeTimes(1), first: 2},
	}
	maps.Copy(calls, olderAttributeCalls())
	return calls
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func changeMode(_ caller, file int, arguments []uint64) error {
	return unix.Chmod(descriptorPath(file), uint32(arguments[0]))
}

func changeOwner(_ caller, file int, arguments []uint64) error {
	return unix.Fchownat(file, "", int(int32(arguments[0])), int(int32(arguments[1])), unix.AT_EMPTY_PATH)
}

// changeTimes reads two times, each as seconds and a fraction. The fraction counts units of so
// many nanoseconds. If unit is zero, the call has no fractions.
func changeTimes(unit int64) change {
	return func(c caller, file int, arguments []uint64) error {
		times := []unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_NOW}}
		if arguments[0] != 0 {
			raw, err := c.read(arguments[0], 4*8)
			if err != nil {
				return err
			}
			words := []int64{0, 0, 0, 0}
			if unit == 0 {
				_, err = binary.Decode(raw, binary.NativeEndian, words[:2])
				words = []int64{words[0], 0, words[1], 0}
			} else {
				_, err = binary.Decode(raw, binary.NativeEndian, words)
			}
			if err != nil {
				return unix.EFAULT
			}
			for i := range times {
				assign(&times[i].Sec, words[2*i])
				assign(&times[i].Nsec, words[2*i+1]*unit)
			}
		}
		return unix.UtimesNanoAt(file, "", times, unix.AT_EMPTY_PATH)
	}
}

// assign sets a field whose width depends on the architecture.
func assign[T int32 | int64](field *T, value int64) { *field = T(value) }

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id        uint64
	thread, _ uint32
	call, _   uint32
	_         uint64
	arguments [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id, _    uint64
	errno, _ int32
}

// ServeAttributes performs the calls that change a mode, an owner or times, for files in the
// writable folders. It returns if the listener fails, and from then on those calls fail too.
func ServeAttributes(listener int, writable []string) {
	defer func() { _ = unix.Close(listener) }()
	calls := attributeCalls()
	for {
		var n notification
		switch err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &n); {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOENT): // the caller was interrupted
			continue
		case err != nil:
			return
		}
		answer := response{id: n.id}
		if err := calls[n.call].perform(listener, n, writable); err != nil {
			errno := unix.EPERM
			errors.As(err, &errno)
			answer.errno = -int32(errno)
		}
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &answer) // fails if the caller was killed
	}
}

func ioctl[T any](fd int, request uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

func (a attributeCall) perform(listener int, n notification, writable []string) error {
	c := caller(n.thread)
	file, err := a.open(c, n.arguments)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(file) }()
	// If the call is still pending, the thread id has not been reused.
	if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &n.id); err != nil {
		return err
	}
	// The path can be trusted: Landlock forbids linking or moving a file into a writable folder from outside.
	path, err := os.Readlink(descriptorPath(file))
	if path == os.DevNull && n.call == unix.SYS_UTIMENSAT {
		return nil // scripts touch a log file that may be /dev/null, whose times nobody reads
	}
	if err != nil || !slices.ContainsFunc(writable, func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }) {
		return unix.EPERM
	}
	return a.change(c, file, n.arguments[a.first:])
}

// open finds the file as the kernel would have for the caller.
func (a attributeCall) open(c caller, arguments [6]uint64) (int, error) {
	start := c.path("cwd")
	hasFD := a.fd != none && int32(arguments[a.fd]) != unix.AT_FDCWD
	if hasFD {
		start = c.path("fd/" + strconv.Itoa(int(int32(arguments[a.fd]))))
	}
	var flags uint64
	if a.flags != none {
		flags = arguments[a.flags]
	}
	const how = unix.O_PATH | unix.O_CLOEXEC
	if a.path == none || arguments[a.path] == 0 {
		if !hasFD {
			return -1, unix.EBADF
		}
		return unix.Open(start, how, 0)
	}
	raw, err := c.read(arguments[a.path], unix.PathMax)
	if err != nil {
		return -1, err
	}
	name, _, ended := bytes.Cut(raw, []byte{0})
	path := string(name)
	switch rest, isOwn := strings.CutPrefix(path, "/proc/self/"); {
	case !ended:
		return -1, unix.ENAMETOOLONG
	case path == "" && flags&unix.AT_EMPTY_PATH != 0:
		return unix.Open(start, how, 0)
	case path == "":
		return -1, unix.ENOENT
	case isOwn: // how C libraries change a file that they have open
		path = c.path(rest)
	case path[0] != '/':
		path = start + "/" + path
	}
	if a.noFollow || flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		return unix.Open(path, how|unix.O_NOFOLLOW, 0)
	}
	return unix.Open(path, how, 0)
}

// caller is the id of a thread that waits for an answer.
type caller uint32

func (c caller) path(name string) string { return fmt.Sprintf("/proc/%d/%s", c, name) }

// read returns fewer bytes where the caller's memory ends.
func (c caller) read(address uint64, size int) ([]byte, error) {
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
