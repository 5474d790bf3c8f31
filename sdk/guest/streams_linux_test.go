package guest

import (
	"bytes"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A command that splices from a socket, as Go's io.Copy does, fills each slot
// of its pipe with far more than a page.
func TestAllThatWasSplicedIsDelivered(t *testing.T) {
	from, to, pipeErr := os.Pipe()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(pipeErr, err); err != nil {
		t.Fatal(err)
	}
	defer from.Close()
	defer to.Close()
	defer listener.Close()
	const size = maxUncounted * 3 / 2
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(make([]byte, size))
		}
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	socket, err := conn.(*net.TCPConn).File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()

	growPipe(int(to.Fd()), 2*bulkSize)
	if err := unix.SetNonblock(int(socket.Fd()), false); err != nil {
		t.Fatal(err)
	}
	for spliced := 0; spliced < size; {
		n, err := unix.Splice(int(socket.Fd()), nil, int(to.Fd()), nil, size, unix.SPLICE_F_NONBLOCK)
		if errors.Is(err, unix.EAGAIN) {
			t.Skipf("this kernel's pipe is full at %d bytes", spliced)
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			t.Fatal(err)
		}
		spliced += max(int(n), 0)
	}

	var got bytes.Buffer
	if err := errors.Join(from.SetReadDeadline(time.Now()), (&output{from: from, to: &got}).deliver()); err != nil || got.Len() != size {
		t.Errorf("%d of %d bytes were delivered: %v", got.Len(), size, err)
	}
}
