// Package duplex is a connection whose two directions end separately.
package duplex

import (
	"io"
	"net"
	"sync/atomic"
)

// Conn is sdk.Conn, for the packages that sdk imports.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// TCP adapts a socket. Closing it before CloseWrite resets it, so that its peer
// cannot take cut data for the whole.
func TCP(socket *net.TCPConn) Conn { return &tcpConn{Conn: socket, socket: socket} }

type tcpConn struct {
	net.Conn
	socket *net.TCPConn
	ended  atomic.Bool
}

func (c *tcpConn) CloseWrite() error {
	c.ended.Store(true)
	return c.socket.CloseWrite()
}

func (c *tcpConn) Close() error {
	if !c.ended.Load() {
		_ = c.socket.SetLinger(0) // it may be closed already
	}
	return c.socket.Close()
}
