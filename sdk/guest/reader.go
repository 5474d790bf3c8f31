package guest

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/internal/inherited"
)

// Reader configures a read-only guest, for [sdk.FileKeeper]. A backend starts it with
// the sandbox's files mounted as usual. It changes nothing and starts nothing. It serves
// one connection, and exits when that ends.
type Reader struct {
	// ConnFD is that connection. The default is standard input and output.
	ConnFD int `json:"conn_fd,omitempty"`

	// SentinelFD is a file that the backend removes before the sandbox's other files.
	// From then on every call is [sdk.CodeDied], so no call returns a partial tree.
	SentinelFD int `json:"sentinel_fd,omitempty"`

	// WorkspaceOnly refuses absolute paths, for a backend that cannot give the
	// reader the rest of the sandbox's view.
	WorkspaceOnly bool `json:"workspace_only,omitempty"`
}

// firstCallTimeout ends a reader whose plugin was killed before it had connected.
const firstCallTimeout = time.Minute

// ConnectReader calls start, which must run a reader on this machine with conn as its
// [Reader.ConnFD], and returns a client for that reader.
func ConnectReader(start func(conn *os.File) error) (sdk.Runtime, error) {
	syscall.ForkLock.RLock() // a child that got our end would keep the reader alive
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "reader"), os.NewFile(uintptr(pair[1]), "reader")
	defer ours.Close()
	defer theirs.Close()
	if err := start(theirs); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	return sdk.DialGuest(conn)
}

// runReader returns only if the reader cannot start.
func runReader(config Config) error {
	files, err := newReader(config)
	if config.ReadyFD != 0 {
		err = errors.Join(err, Report(config.ReadyFD, err))
	}
	if err != nil {
		return err
	}
	from, to, sentinel := os.Stdin, os.Stdout, config.Reader.SentinelFD
	if fd := config.Reader.ConnFD; fd != 0 {
		unix.CloseOnExec(fd)
		from = os.NewFile(uintptr(fd), "connection")
		to = from
	}
	if sentinel != 0 {
		unix.CloseOnExec(sentinel)
	}
	inherited.Close()

	unused := time.AfterFunc(firstCallTimeout, func() { os.Exit(0) })
	sdk.ServeReader(from, to, files, func() error {
		unused.Stop()
		var stat unix.Stat_t
		if sentinel != 0 && (unix.Fstat(sentinel, &stat) != nil || stat.Nlink == 0) {
			return sdk.Errorf(sdk.CodeDied, "the sandbox was changed or removed while it was being read")
		}
		return nil
	})
	os.Exit(0)
	return nil
}

func newReader(config Config) (_ *server, err error) {
	if c := config.Container; c != nil {
		if config, err = c.complete(config); err != nil {
			return nil, err
		}
	}
	user, err := account.Find(config.User, config.Groups...)
	if err := cmp.Or(self.BecomeSubreaper(), err); err != nil {
		return nil, err
	}
	workspace, err := filepath.EvalSymlinks(config.Workspace)
	if err != nil {
		return nil, fmt.Errorf("finding the workspace: %w", err)
	}
	return &server{workspace: workspace, user: user, insideOnly: config.Reader.WorkspaceOnly}, nil
}
