package localproc

import (
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is what a socket's address holds on every system.
const maxSocketPath = 103

func (x box) listen() (file *os.File, err error) {
	_ = os.Remove(x.path(socketFile)) // the last guest's; ListenUnix reports one that stays
	err = x.withSocketAddress(func(address *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		if err := os.Chmod(address.Name, 0o600); err != nil { // its folder may be passable
			return err
		}
		file, err = listener.File()
		return err
	})
	return file, err
}

func (x box) dial() (conn net.Conn, err error) {
	err = x.withSocketAddress(func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	return conn, err
}

func (x box) withSocketAddress(use func(*net.UnixAddr) error) error {
	dir := x.private()
	if len(x.path(socketFile)) > maxSocketPath {
		alias, release, err := shortAlias(dir)
		if err != nil {
			return err
		}
		defer release()
		dir = alias
	}
	return use(&net.UnixAddr{Net: "unix", Name: filepath.Join(dir, socketFile)})
}
