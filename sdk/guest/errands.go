package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Errands are small jobs that the guest's executable does for a backend, since
// an image may have no other program.
const (
	errandRelay = "relay"
	errandCheck = "check"
	errandEmpty = "empty"

	errandSave    = "save"
	errandRestore = "restore"
	errandRemove  = "remove"
)

// RelayArgs starts a process that joins its standard input and output to the
// guest's socket, for a backend that can only reach a sandbox by running
// something in it. It waits for a guest that is still starting.
func RelayArgs(socket string) []string { return []string{modeWord, errandRelay, socket} }

// CheckArgs starts a process that only succeeds, to prove that commands can run.
func CheckArgs() []string { return []string{modeWord, errandCheck} }

// EmptyArgs starts a process that removes a folder's contents.
func EmptyArgs(dir string) []string { return []string{modeWord, errandEmpty, dir} }

// SaveArgs starts a process that copies each folder in live into saved, with
// owners, modes, links and times, but for the paths in leftOut.
func SaveArgs(live, saved string, leftOut ...string) []string {
	return append([]string{modeWord, errandSave, live, saved}, leftOut...)
}

// RestoreArgs starts a process that gives each folder in live the contents of
// its namesake in saved. It fails if there is none.
func RestoreArgs(saved, live string) []string { return []string{modeWord, errandRestore, saved, live} }

// RemoveArgs starts a process that removes a path and all below it.
func RemoveArgs(path string) []string { return []string{modeWord, errandRemove, path} }

func runErrand(args []string) error {
	switch {
	case len(args) == 2 && args[0] == errandRelay:
		return relay(args[1])
	case len(args) == 1 && args[0] == errandCheck:
		return nil
	case len(args) == 2 && args[0] == errandEmpty:
		return empty(args[1])
	case len(args) >= 3 && args[0] == errandSave:
		return copyFolders(args[1], args[1], args[2], args[3:])
	case len(args) == 3 && args[0] == errandRestore:
		return copyFolders(args[2], args[1], args[2], nil)
	case len(args) == 2 && args[0] == errandRemove:
		return os.RemoveAll(args[1])
	default:
		return fmt.Errorf("this guest does not know the arguments %q", args)
	}
}

func relay(socket string) error {
	const patience = 30 * time.Second
	conn, err := net.Dial("unix", socket)
	for deadline := time.Now().Add(patience); err != nil; conn, err = net.Dial("unix", socket) {
		if time.Now().After(deadline) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	ended := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		// Without their other methods, both ends take this buffer.
		_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
		ended <- err
	}
	go pass(conn, os.Stdin)
	go pass(os.Stdout, conn)
	return <-ended
}

func empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
