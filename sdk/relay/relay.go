// Package relay is for a backend that reaches a guest through the standard streams
// of a process that it starts in the sandbox: a relay. Starting one is slow, and every
// call of a Runtime connects anew, so the calls to a sandbox share one.
//
// It is unstable: it serves the built-in plugins, and may change in any release.
package relay

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Conn is a connection on which a caller can wait for the guest's first byte
// without consuming it.
type Conn struct {
	net.Conn
	reader *bufio.Reader
}

// NewConn returns a connection that reads from output, and is conn in all else.
func NewConn(conn net.Conn, output io.Reader) Conn { return Conn{conn, bufio.NewReader(output)} }

func (c Conn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Peek waits for the next byte, and leaves it to be read.
func (c Conn) Peek() (byte, error) {
	next, err := c.reader.Peek(1)
	if err != nil {
		return 0, err
	}
	return next[0], nil
}

// Relay is an open connection to a guest.
type Relay struct {
	Guest sdk.GuestClient

	// Ended is closed once the connection is.
	Ended <-chan struct{}

	// IdleTimeout is how long a pool keeps it after the last user has closed its
	// guest. Zero keeps it until it ends, and users then need not close theirs.
	IdleTimeout time.Duration
}

// Pool holds at most one relay for each sandbox. The zero value is ready.
type Pool struct {
	mu      sync.Mutex
	entries map[sdk.Ref]*entry
}

type entry struct {
	users  int
	opened chan struct{} // closed once the fields below are set

	Relay
	err      error
	canceled bool // err is only that the caller who was opening it gave up
}

func key(ref sdk.Ref) sdk.Ref { return sdk.Ref{ID: ref.ID, Owner: ref.Owner} }

// Get returns the sandbox's guest, and calls open if it has no live relay. Concurrent
// callers share one attempt, so none waits for several failures in a row.
func (p *Pool) Get(ctx context.Context, ref sdk.Ref, open func() (Relay, error)) (sdk.GuestClient, error) {
	for {
		e, isNew := p.acquire(ref)
		if isNew {
			e.open(ctx, open)
		} else {
			select {
			case <-e.opened:
			case <-ctx.Done():
				go p.release(ref, e)
				return nil, ctx.Err()
			}
		}
		if e.err == nil {
			return shared{e.Guest, sync.OnceFunc(func() { go p.release(ref, e) })}, nil
		}
		if isNew || !e.canceled {
			return nil, e.err
		}
	}
}

// Forget makes later calls open a new relay. Users of the current one keep it.
func (p *Pool) Forget(ref sdk.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.entries, key(ref))
}

func (p *Pool) acquire(ref sdk.Ref) (e *entry, isNew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e = p.entries[key(ref)]
	if isNew = e == nil || isClosed(e.opened) && (e.err != nil || isClosed(e.Ended)); isNew {
		if p.entries == nil {
			p.entries = map[sdk.Ref]*entry{}
		}
		e = &entry{opened: make(chan struct{})}
		p.entries[key(ref)] = e
	}
	e.users++
	return e, isNew
}

func (e *entry) open(ctx context.Context, open func() (Relay, error)) {
	defer close(e.opened)
	e.Relay, e.err = open()
	e.canceled = ctx.Err() != nil
	if e.err == nil && e.IdleTimeout == 0 {
		go func() {
			<-e.Ended
			_ = e.Guest.Close() // it has failed already
		}()
	}
}

// release waits out the idle timeout, and closes the relay if it has no other user.
func (p *Pool) release(ref sdk.Ref, e *entry) {
	if <-e.opened; e.err != nil || e.IdleTimeout == 0 {
		return
	}
	time.Sleep(e.IdleTimeout)
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.users--; e.users > 0 {
		return
	}
	if p.entries[key(ref)] == e {
		delete(p.entries, key(ref))
	}
	_ = e.Guest.Close() // no caller is left to report to
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// shared is one user's handle on a pooled guest.
type shared struct {
	sdk.GuestClient
	release func()
}

func (s shared) Close() error {
	s.release()
	return nil
}
