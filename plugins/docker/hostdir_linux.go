package docker

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

const openPathOnly = unix.O_PATH

// peerPID returns the process that listens at a socket's far end, or 0 if that is
// unknown or outside this PID namespace.
func peerPID(conn net.Conn) (pid int) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // pid stays 0 on failure
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
