package seccomp

import (
	"os"

	"golang.org/x/sys/unix"
)

// glibc's tmpfile ignores TMPDIR, and asks for a file in /tmp that can never get a name. So it
// cannot tell that the guest makes that file in the sandbox's own temp folder.

const unnamedFile = unix.O_RDWR | unix.O_TMPFILE | unix.O_EXCL

func tempFileRules() (rules []rule) {
	for _, open := range openCalls() {
		rules = append(rules, notify.when(open.call, is(open.flags(), unnamedFile).masked(^uint32(unix.O_CLOEXEC|unix.O_LARGEFILE))))
	}
	return rules
}

func (open openCall) openUnnamed(c call, temp string) error {
	const shared = "/tmp\x00"
	if path, _ := c.read(c.arguments[open.path], len(shared)); string(path) != shared {
		return errKernel
	}
	file, err := os.CreateTemp(temp, "") // not every file system has O_TMPFILE
	if err != nil {
		return err
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	return c.answerWithFile(int(file.Fd()), c.arguments[open.flags()])
}
