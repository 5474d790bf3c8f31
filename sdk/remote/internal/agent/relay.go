package agent

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/hostfs/owned"
)

func (r root) relay(req Request) error {
	conn, reply, failure := r.connect(req)
	if err := answer(os.Stdout, reply, failure); err != nil || failure != nil {
		return err
	}
	ended := make(chan error, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, err := io.Copy(to, from)
		ended <- err
	}
	go pass(conn, os.Stdin)
	go pass(os.Stdout, conn)
	<-ended // either way the plugin asks what became of the sandbox, and a message would enter the stream
	return nil
}

// connect returns a stream to the guest that a request asks for.
func (r root) connect(req Request) (conn io.ReadWriteCloser, reply Reply, err error) {
	f, err := r.find(req.ref())
	if err != nil {
		return nil, reply, err
	}
	if req.ReadOnly {
		conn, err = f.startReader()
		return conn, reply, err
	}
	if reply.GuestPID, _, err = hostfs.LockHolder(f.path(owned.GuestLock)); err == nil {
		conn, err = hostfs.Dial(f.path(owned.GuestSocket))
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist):
		err = sdk.Errorf(sdk.CodeDied, "sandbox %s is not running", f.ID)
	case err != nil:
		err = sdk.Errorf(sdk.CodeUnavailable, "connecting to sandbox %s: %w", f.ID, err)
	}
	return conn, reply, err
}

// startReader starts a guest that only reads, and that exits when its stream is closed.
func (f folder) startReader() (io.ReadWriteCloser, error) {
	// The lock is made after the folders and removed before them.
	sentinel, err := os.Open(f.path(owned.GuestLock))
	if err == nil {
		defer sentinel.Close()
		_, err = os.Lstat(f.Workspace)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, sdk.Errorf(sdk.CodeDied, "sandbox %s has no workspace", f.ID)
	}
	if err != nil {
		return nil, err
	}
	config := guest.Config{Workspace: f.Workspace, Reader: &guest.Reader{SentinelFD: 3}}
	cmd := exec.Command(ownProgram, config.Args()...)
	cmd.Env, cmd.ExtraFiles = config.Environ(), []*os.File{sentinel}
	to, inErr := cmd.StdinPipe()
	from, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return sdk.JoinStreams(from, to), cmd.Start()
}

// ownProgram is this program, even if its file has since been replaced.
const ownProgram = "/proc/self/exe"
