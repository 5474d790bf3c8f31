// Package subcommand has the small programs that the guest's executable doubles as,
// since an image may have no other. Each function named ...Args returns the arguments
// that start one.
//
// The package is unstable: it serves the built-in plugins, and may change in any
// release. The arguments themselves do not change, because stored containers have them.
package subcommand

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

const (
	nameRelay = "relay"
	nameCheck = "check"
	nameEmpty = "empty"
	nameCopy  = "copy"
	nameFlush = "flush"

	nameIntercept = "intercept"
)

// RelayArgs starts a process that joins its standard input and output to the
// guest's socket, for a backend that can only reach a sandbox by running
// something in it. It waits for a guest that is still starting.
func RelayArgs(socket string) []string { return []string{self.ModeArg, nameRelay, socket} }

// CheckArgs starts a process that only succeeds.
func CheckArgs() []string { return []string{self.ModeArg, nameCheck} }

// EmptyArgs starts a process that removes a folder's contents.
func EmptyArgs(dir string) []string { return []string{self.ModeArg, nameEmpty, dir} }

// FolderCopy gives To the contents of From, with owners, modes, links and times.
type FolderCopy struct {
	From, To string
	LeftOut  string // a path below From, if any
	Optional bool   // From may be missing
	Move     bool   // rename From, which is left empty; both must be in one mount
}

// Saved describes the result of a [FolderCopy].
type Saved struct {
	Top    Top
	Empty  bool
	Linked bool // it has hard links; not looked for in a move
}

// CopyArgs starts a process that copies folders, which must not change meanwhile.
// It prints a [Saved] for each, as a JSON array.
func CopyArgs(copies []FolderCopy) []string {
	encoded, _ := json.Marshal(copies) // strings always encode
	return []string{self.ModeArg, nameCopy, string(encoded)}
}

// FlushArgs starts a process that ends once the file systems of two folders are on disk.
func FlushArgs(one, other string) []string { return []string{self.ModeArg, nameFlush, one, other} }

// InterceptArgs starts the process that an sdk.Interceptor runs.
func InterceptArgs() []string { return []string{self.ModeArg, nameIntercept} }

// Intercept is what that process does.
func Intercept() error { return intercept.SetUp(intercept.Local, intercept.Scope{IPv6: true}) }

// Run runs the subcommand whose arguments follow the guest's mode argument.
func Run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == nameRelay:
		return relay(args[1])
	case len(args) == 1 && args[0] == nameCheck:
		return nil
	case len(args) == 1 && args[0] == nameIntercept:
		return Intercept()
	case len(args) == 2 && args[0] == nameRedirect:
		return redirect(args[1])
	case len(args) == 2 && args[0] == nameHosts:
		return editHosts(args[1])
	case len(args) == 2 && args[0] == nameEmpty:
		return empty(args[1])
	case len(args) == 2 && args[0] == nameCopy:
		return copyFolders(args[1])
	case len(args) == 3 && args[0] == nameFlush:
		return errors.Join(hostfs.FlushAll(args[1]), hostfs.FlushAll(args[2]))
	case len(args) == 2 && args[0] == namePrepare:
		return prepareVolumes(args[1])
	case len(args) > 2 && args[0] == nameServiceInit:
		return runServiceInit(args[1], args[2:])
	default:
		return runInPod(args)
	}
}

// dialWithRetry waits for a guest that is still starting.
func dialWithRetry(socket string) (net.Conn, error) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(time.Millisecond) {
		if conn, err := net.Dial("unix", socket); err == nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}

func relay(socket string) error {
	conn, err := dialWithRetry(socket)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		// The wrappers hide ReadFrom and WriteTo, so that CopyBuffer uses this buffer.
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
		err = errors.Join(err, hostfs.RemoveTree(filepath.Join(dir, entry.Name())))
	}
	return err
}
