package duplex

import (
	"errors"
	"net"
	"time"
)

// acceptPause is the wait after running out of descriptors or memory.
const acceptPause = 100 * time.Millisecond

// Accept calls a listener's accept until that gives a socket, or the listener is closed.
func Accept[Socket any](accept func() (Socket, error)) (Socket, error) {
	for {
		if socket, err := accept(); err == nil || errors.Is(err, net.ErrClosed) {
			return socket, err
		}
		time.Sleep(acceptPause)
	}
}
