// Package duplex is a connection whose two directions end separately.
package duplex

import (
	"io"
	"net"
)

// Conn is sdk.Conn, for the packages that sdk imports.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// TCP adapts a socket. Until CloseWrite is called, closing the socket or exiting resets
// the connection, so the peer cannot take truncated data as complete.
func TCP(socket *net.TCPConn) Conn {
	_ = socket.SetLinger(0) // if it is broken, its reader finds out
	return &tcpConn{Conn: socket, socket: socket}
}

type tcpConn struct {
	net.Conn
	socket *net.TCPConn
}

func (c *tcpConn) CloseWrite() error {
	_ = c.socket.SetLinger(-1) // if it is broken, the next call says so
	return c.socket.CloseWrite()
}
