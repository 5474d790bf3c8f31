package dockerclient

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// sshDialer reaches an engine as the docker command does: through the user's
// own ssh, and `docker system dial-stdio` at the far end.
func sshDialer(address *url.URL) (dialer, error) {
	if _, given := address.User.Password(); given {
		return nil, sdk.Errorf(sdk.CodeInvalid, "an ssh:// address cannot hold a password; use a key or an agent")
	}
	args := []string{"-T", "-o", "ConnectTimeout=30"}
	if user := address.User.Username(); user != "" {
		args = append(args, "-l", user)
	}
	if port := address.Port(); port != "" {
		args = append(args, "-p", port)
	}
	args = append(args, "--", address.Hostname(), "docker")
	if strings.Trim(address.Path, "/") != "" {
		// Quoted for the remote shell.
		args = append(args, "--host", "'unix://"+strings.ReplaceAll(address.Path, "'", `'\''`)+"'")
	}
	args = append(args, "system", "dial-stdio")
	return func(context.Context) (net.Conn, error) { return startSSH(args) }, nil
}

// sshConn is a socket whose other end is ssh's input and output, so ssh ends
// when this process does.
type sshConn struct {
	net.Conn
	process *os.Process
	exited  chan struct{}
	failure error // once it has exited
}

func startSSH(args []string) (net.Conn, error) {
	near, far, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer near.Close()
	defer far.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, err
	}
	var stderr sdk.Excerpt
	cmd := exec.Command("ssh", args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = far, far, &stderr
	cmd.WaitDelay = 100 * time.Millisecond // a control master keeps stderr open
	if err := cmd.Start(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	c := &sshConn{Conn: conn, process: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(c.exited)
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() > 0 {
			c.failure = fmt.Errorf("ssh failed: %s", cmp.Or(stderr.String(), cmd.ProcessState.String()))
		}
	}()
	return c, nil
}

func socketPair() (near, far *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket for ssh: %w", err)
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	return os.NewFile(uintptr(ends[0]), "ssh"), os.NewFile(uintptr(ends[1]), "ssh"), nil
}

func (c *sshConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *sshConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

// explain replaces an error of the socket with ssh's own message, if it left one.
func (c *sshConn) explain(err error) error {
	if err == nil || os.IsTimeout(err) {
		return err
	}
	select {
	case <-c.exited:
		return cmp.Or(c.failure, err)
	case <-time.After(time.Second):
		return err
	}
}

func (c *sshConn) Close() error {
	_ = c.process.Signal(syscall.SIGTERM) // it may have ended
	return c.Conn.Close()
}
