package duplex

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"slices"
)

// Framed adapts a stream that cannot be reset, such as a Unix socket, and must be used
// at both ends. Each write is prefixed with its length and an empty frame marks the end,
// so the peer cannot take truncated data as complete.
func Framed(stream net.Conn) Conn { return &framedConn{stream: stream} }

type framedConn struct {
	stream net.Conn
	unread int // of the current frame
	ended  bool
}

func (c *framedConn) Read(p []byte) (n int, err error) {
	if c.unread == 0 && !c.ended {
		var length [2]byte
		if _, err := io.ReadFull(c.stream, length[:]); err != nil {
			return 0, cutShort(err)
		}
		c.unread = int(binary.BigEndian.Uint16(length[:]))
		c.ended = c.unread == 0
	}
	if c.ended {
		return 0, io.EOF
	}
	n, err = c.stream.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (c *framedConn) Write(p []byte) (written int, err error) {
	for frame := range slices.Chunk(p, math.MaxUint16) {
		if err := c.send(frame); err != nil {
			return written, err
		}
		written += len(frame)
	}
	return written, nil
}

func (c *framedConn) send(frame []byte) error {
	_, err := (&net.Buffers{binary.BigEndian.AppendUint16(nil, uint16(len(frame))), frame}).WriteTo(c.stream)
	return err
}

func (c *framedConn) CloseWrite() error { return c.send(nil) }
func (c *framedConn) Close() error      { return c.stream.Close() }
