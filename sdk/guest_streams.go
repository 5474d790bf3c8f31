package sdk

import (
	"errors"
	"io"
	"net"
	"time"
)

// streamConn has all that gRPC needs of a connection, but Close. It has no deadlines.
type streamConn struct {
	io.Reader
	io.Writer
}

func (streamConn) LocalAddr() net.Addr              { return &net.UnixAddr{Net: "unix"} }
func (c streamConn) RemoteAddr() net.Addr           { return c.LocalAddr() }
func (streamConn) SetDeadline(time.Time) error      { return nil }
func (streamConn) SetReadDeadline(time.Time) error  { return nil }
func (streamConn) SetWriteDeadline(time.Time) error { return nil }

type joinedStreams struct {
	streamConn
	close func() error
}

func (j joinedStreams) Close() error { return j.close() }

// JoinStreams makes one stream of two, such as a process's output and input. Closing it closes both.
func JoinStreams(from io.ReadCloser, to io.WriteCloser) io.ReadWriteCloser {
	return joinedStreams{streamConn{from, to}, func() error { return errors.Join(to.Close(), from.Close()) }}
}
