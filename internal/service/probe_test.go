package service_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

// dialing connects as a guest does: a Close that no CloseWrite preceded is a reset.
type dialing struct {
	sdk.Runtime
	to *net.TCPAddr
}

type resetting struct{ *net.TCPConn }

func (c resetting) CloseWrite() error {
	_ = c.SetLinger(-1)
	return c.TCPConn.CloseWrite()
}

func (d dialing) Dial(ctx context.Context, _ sdk.DialRequest) (sdk.Conn, error) {
	conn, err := net.DialTCP("tcp", nil, d.to)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return resetting{conn}, conn.SetLinger(0)
}

// The server never closes its end, which must not hold the probe up either.
func TestListeningDoesNotResetTheConnection(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if err := service.Listening(t.Context(), dialing{to: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listener.Addr().String()))}, 0); err != nil {
		t.Fatal(err)
	}
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the server reads: %v", err)
	}
}
