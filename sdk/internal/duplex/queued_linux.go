package duplex

import (
	"net"

	"golang.org/x/sys/unix"
)

// queued returns how many bytes can be read at once, or zero if that is not known.
func queued(socket *net.TCPConn) int64 {
	var count int
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { count, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	}
	return int64(count)
}
