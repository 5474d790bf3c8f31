package seccomp

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Landlock cannot open a part of /dev/pts to a sandbox, and the rest are the user's terminals. So
// the guest opens a terminal for a caller that already has either end of it.

// terminalRules pass on the opens that could be of a terminal, and as few others as they can.
func terminalRules() []rule {
	rules := []rule{notify.when(unix.SYS_IOCTL, is(1, unix.TIOCGPTPEER))}
	for _, open := range openCalls() {
		rules = append(rules, notify.when(open.call, is(open.flags(), unix.O_RDWR).masked(unix.O_ACCMODE|unix.O_CREAT|unix.O_DIRECTORY)))
	}
	return rules
}

var terminalPath = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^/dev/pts/(\d+)\x00`) })

func (open openCall) openTerminal(c call) error {
	path, _ := c.read(c.arguments[open.path], len("/dev/pts/1048575\x00"))
	match := terminalPath().FindSubmatch(path)
	if match == nil {
		return errKernel
	}
	return giveTerminal(c, string(match[1]), c.arguments[open.flags()])
}

// openPeer is the ioctl with which openpty gets the terminal of a new master.
func openPeer(c call) error {
	index := fields(c.path("fdinfo/" + strconv.Itoa(c.int(0))))["tty-index"]
	if index == "" {
		return errKernel
	}
	return giveTerminal(c, index, c.arguments[2])
}

func giveTerminal(c call, index string, flags uint64) error {
	// Taken before the check: if the number goes to another terminal later, this one cannot be opened.
	pinned, err := unix.Open("/dev/pts/"+index, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(pinned) }()
	if !c.hasTerminal(index, fields("/proc/self/fdinfo/"+strconv.Itoa(pinned))) || c.checkPending() != nil {
		return unix.EACCES
	}
	terminal, err := unix.Open(descriptorPath(pinned), int(flags&(unix.O_ACCMODE|unix.O_NONBLOCK))|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(terminal) }()
	return c.answerWithFile(terminal, flags)
}

// hasTerminal judges each of the caller's descriptors by one read, so that swapping it gains nothing.
func (c call) hasTerminal(index string, terminal map[string]string) bool {
	descriptors, _ := os.ReadDir(c.path("fdinfo"))
	return slices.ContainsFunc(descriptors, func(entry os.DirEntry) bool {
		info := fields(c.path("fdinfo/" + entry.Name()))
		flags, err := strconv.ParseUint(info["flags"], 8, 64)
		// Landlock lets anything be opened with O_PATH.
		isTerminal := err == nil && flags&unix.O_PATH == 0 && info["mnt_id"] == terminal["mnt_id"] && info["ino"] == terminal["ino"]
		return isTerminal || info["tty-index"] == index
	})
}
