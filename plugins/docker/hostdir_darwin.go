package docker

import (
	"net"

	"golang.org/x/sys/unix"
)

// macOS cannot open a socket's file, and shares none with a container either.
const openPathOnly = unix.O_RDONLY | unix.O_NONBLOCK

func peerPID(net.Conn) int { return 0 }
