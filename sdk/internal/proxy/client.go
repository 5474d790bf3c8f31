package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// client is a connection from the sandbox. All reading goes through in.
type client struct {
	duplex.Conn
	in     *bufio.Reader
	cancel context.CancelFunc // cancels all work for this client
	peeked chan struct{}      // see watch
	origin string             // the host:port that it takes the proxy for, if any

	// The limiter uses these to find idle connections.
	target  atomic.Pointer[hostrule.Target]
	active  atomic.Bool // bytes have passed since the last sweep
	writing atomic.Bool
	ended   atomic.Bool // it has closed its sending side, and may still be reading
}

func newClient(conn duplex.Conn, cancel context.CancelFunc) *client {
	c := &client{Conn: conn, cancel: cancel}
	c.in = bufio.NewReaderSize(c, maxHead)
	c.active.Store(true)
	return c
}

func (c *client) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.active.Store(true)
	if err != nil {
		c.ended.Store(true)
	}
	return n, err
}

func (c *client) Write(p []byte) (int, error) {
	c.writing.Store(true)
	defer c.writing.Store(false)
	defer c.active.Store(true)
	return c.Conn.Write(p)
}

// WithSocket counts as a write, which may wait for a slow client.
func (c *client) WithSocket(use func(*net.TCPConn)) {
	c.writing.Store(true)
	defer c.writing.Store(false)
	duplex.WithSocket(c.Conn, use)
}

// watch notices a client that leaves while it waits for an answer. Call
// awaitInput before in is read again.
func (c *client) watch() {
	peeked := make(chan struct{})
	c.peeked = peeked
	go func() {
		defer close(peeked)
		if _, err := c.in.Peek(1); err != nil && !errors.Is(err, io.EOF) {
			c.cancel()
		}
	}()
}

func (c *client) awaitInput() {
	if c.peeked != nil {
		<-c.peeked
	}
}

// within closes the connection unless stop is called in time.
func (c *client) within(limit time.Duration) (stop func() bool) {
	return time.AfterFunc(limit, func() { _ = c.Close() }).Stop
}

// finish sends the last answer. It reads on for a while, since closing on
// unread input would reset the connection, and could lose that answer.
func (c *client) finish(answer []byte) {
	defer c.within(lingerTimeout)()
	if _, err := c.Write(answer); err == nil && c.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, c.Conn)
	}
}
