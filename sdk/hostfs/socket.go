package hostfs

import (
	"net"
	"os"
	"path/filepath"
)

// maxSocketPath is what a socket's address holds on every system.
const maxSocketPath = 103

// Listen makes a private Unix socket at a path of any length, in place of any
// that is there, and returns it for another process to inherit.
func Listen(path string) (file *os.File, err error) {
	_ = os.Remove(path) // ListenUnix reports one that stays
	err = withAddress(path, func(address *net.UnixAddr) error {
		listener, err := net.ListenUnix("unix", address)
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		if err := os.Chmod(address.Name, 0o600); err != nil {
			return err
		}
		file, err = listener.File()
		return err
	})
	return file, err
}

// Dial connects to a Unix socket at a path of any length.
func Dial(path string) (conn net.Conn, err error) {
	err = withAddress(path, func(address *net.UnixAddr) (err error) {
		conn, err = net.Dial("unix", address.Name)
		return err
	})
	return conn, err
}

func withAddress(path string, use func(*net.UnixAddr) error) error {
	if len(path) > maxSocketPath {
		alias, release, err := shortAlias(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer release()
		path = filepath.Join(alias, filepath.Base(path))
	}
	return use(&net.UnixAddr{Net: "unix", Name: path})
}
