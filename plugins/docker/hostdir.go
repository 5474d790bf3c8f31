package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

const socketName = "guest.sock"

// hostDir is a sandbox's folder on this machine. Its container mounts only the
// subfolder "shared", where the guest makes its socket. The first to see that
// socket moves it up, out of the sandbox's reach, and detaches the subfolder.
// So no path that is dialled can be swapped for a link, and the sandbox cannot
// write to this machine's disk. A mounted workspace keeps its placeholders here too.
type hostDir string

func (b *backend) hostDirOf(ref sdk.Ref) hostDir {
	return hostDir(filepath.Join(b.home, pluginName, ref.ID+"."+ref.Owner))
}

// lockSandbox keeps this home's other processes from making or saving a sandbox.
func (b *backend) lockSandbox(ctx context.Context, ref sdk.Ref) (unlock func(), err error) {
	held, err := hostfs.MakeAndHold(ctx, string(b.hostDirOf(ref)))
	return held.ReleaseAndTidy, err
}

func (s hostDir) shared() string { return filepath.Join(string(s), "shared") }

// prepare opens the subfolder to whichever user is the container's root. Its
// parents keep everybody else out.
func (s hostDir) prepare() error {
	if err := errors.Join(os.MkdirAll(s.shared(), 0o700), os.Chmod(s.shared(), 0o777)); err != nil {
		return fmt.Errorf("making a folder for the sandbox's socket: %w", err)
	}
	return nil
}

// detachShared puts a new subfolder, for the container's next start, in the place of
// the one that it has mounted. Nothing can be made in a folder that is deleted.
// One that is not empty stays, and Destroy deals with it.
func (s hostDir) detachShared() {
	fresh, err := os.MkdirTemp(string(s), "next")
	if err == nil && (os.Chmod(fresh, 0o777) != nil || unix.Rename(fresh, s.shared()) != nil) {
		_ = os.Remove(fresh)
	}
}

func (s hostDir) dial() (net.Conn, error) {
	conn, err := s.dialMoved()
	if err == nil {
		return conn, nil
	}
	// Renaming moves a link, and does not follow it.
	if unix.Rename(filepath.Join(s.shared(), socketName), filepath.Join(string(s), socketName)) == nil {
		s.detachShared()
	}
	return s.dialMoved() // another process may have just moved it
}

func (s hostDir) dialMoved() (net.Conn, error) {
	socket, err := os.OpenFile(filepath.Join(string(s), socketName), openPathOnly|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return nil, errors.Join(fmt.Errorf("%s is not a socket", socket.Name()), err)
	}
	// This path is the same file that was checked, and fits in a socket's address.
	return net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d", socket.Fd()))
}

// guestStopped reports whether a signal has stopped the guest. It does not wait for
// the guest, and is false unless that is on this machine and shares its socket.
func (s hostDir) guestStopped() bool {
	conn, err := s.dial()
	if err != nil {
		return false
	}
	defer conn.Close()
	return hostfs.Stopped(peerPID(conn))
}

func (s hostDir) remove() error { return hostfs.RemoveTree(string(s)) }
