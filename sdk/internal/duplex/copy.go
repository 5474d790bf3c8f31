package duplex

import (
	"errors"
	"io"
	"net"
)

const bufferSize = 32 << 10

// WithSocket calls use if a connection's bytes are those of a TCP socket. A wrapper that
// changes none of them has a method of this name.
func WithSocket(conn Conn, use func(*net.TCPConn)) {
	if direct, ok := conn.(interface{ WithSocket(func(*net.TCPConn)) }); ok {
		direct.WithSocket(use)
	}
}

func (c *tcpConn) WithSocket(use func(*net.TCPConn)) { use(c.socket) }

// Copy copies until from ends, and says which side has failed, if one has. Between two sockets,
// the kernel moves the bulk. Only Read waits for input, so a wrapper sees all activity.
func Copy(to, from Conn) (readErr, writeErr error) {
	buffer := make([]byte, bufferSize)
	for readErr == nil && writeErr == nil {
		var n int
		if n, readErr = from.Read(buffer); n > 0 {
			_, writeErr = to.Write(buffer[:n])
		}
		if n == len(buffer) && readErr == nil && writeErr == nil {
			WithSocket(from, func(source *net.TCPConn) {
				WithSocket(to, func(sink *net.TCPConn) { _, writeErr = sink.ReadFrom(io.LimitReader(source, queued(source))) })
			})
		}
	}
	if errors.Is(readErr, io.EOF) {
		readErr = nil
	}
	return readErr, writeErr
}
