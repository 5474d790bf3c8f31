package gateway

import (
	"context"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

// maxConnections is for each port and each link. Further ones wait.
const maxConnections = 256

// Accept gives the next connection of a listener.
type Accept func() (duplex.Conn, error)

// accepting adapts a listener of this machine, and fails only once that is closed.
func accepting[Socket any](accept func() (Socket, error), adapt func(Socket) duplex.Conn) Accept {
	return func() (duplex.Conn, error) {
		socket, err := duplex.Accept(accept)
		if err != nil {
			return nil, err
		}
		return adapt(socket), nil
	}
}

// forward joins each connection to one that it dials, or resets it if there is none,
// until accept fails. It then resets them all, and returns that error.
func forward(ctx context.Context, limit int, accept Accept, dial func(ctx context.Context, near duplex.Conn) (duplex.Conn, error)) error {
	var joined sync.WaitGroup
	defer joined.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	slots := make(chan struct{}, limit)
	for {
		slots <- struct{}{}
		near, err := accept()
		if err != nil {
			return err
		}
		joined.Go(func() {
			defer func() { <-slots }()
			far, err := dial(ctx, near)
			if err != nil {
				_ = near.Close()
				return
			}
			defer context.AfterFunc(ctx, func() { _ = near.Close() })()
			defer context.AfterFunc(ctx, func() { _ = far.Close() })()
			duplex.Join(near, far)
		})
	}
}
