package seccomp

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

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

type change func(c call, file int, arguments []uint64) error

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

func changeMode(_ call, file int, arguments []uint64) error {
	return unix.Chmod(descriptorPath(file), uint32(arguments[0]))
}

func changeOwner(_ call, file int, arguments []uint64) error {
	return unix.Fchownat(file, "", int(int32(arguments[0])), int(int32(arguments[1])), unix.AT_EMPTY_PATH)
}

// changeTimes reads two times, each as seconds and a fraction. The fraction counts units of so
// many nanoseconds. If unit is zero, the call has no fractions.
func changeTimes(unit int64) change {
	return func(c call, file int, arguments []uint64) error {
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

func (a attributeCall) perform(c call, writable []string) error {
	file, err := a.open(c)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(file) }()
	if err := c.checkPending(); err != nil {
		return err
	}
	// The path can be trusted: Landlock forbids linking or moving a file into a writable folder from outside.
	path, err := os.Readlink(descriptorPath(file))
	if path == os.DevNull && c.number == unix.SYS_UTIMENSAT {
		return nil // scripts touch a log file that may be /dev/null, whose times nobody reads
	}
	if err != nil || !slices.ContainsFunc(writable, func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }) {
		return unix.EPERM
	}
	return a.change(c, file, c.arguments[a.first:])
}

// open finds the file as the kernel would have for the caller.
func (a attributeCall) open(c call) (int, error) {
	arguments, start := c.arguments, c.path("cwd")
	hasFD := a.fd != none && int32(arguments[a.fd]) != unix.AT_FDCWD
	if hasFD {
		start = c.file(a.fd)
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
	switch {
	case !ended:
		return -1, unix.ENAMETOOLONG
	case path == "" && flags&unix.AT_EMPTY_PATH != 0:
		return unix.Open(start, how, 0)
	case path == "":
		return -1, unix.ENOENT
	}
	path = c.resolve(start, path)
	if a.noFollow || flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		return unix.Open(path, how|unix.O_NOFOLLOW, 0)
	}
	return unix.Open(path, how, 0)
}
