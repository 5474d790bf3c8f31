package mcp

import (
	"cmp"
	"context"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxForwards = 16

// The agent does not choose the host's port, or it could pose as a program of the user's.
type forwardArguments struct {
	target
	Port uint16 `json:"port" jsonschema:"The port on the sandbox's 127.0.0.1."`
}

type sandboxPort struct {
	address model.Address
	port    uint16
}

// forward is a port of this machine that leads into a sandbox.
type forward struct {
	ready, done chan struct{}
	address     string // set once ready is closed
	err         error  // set once done is closed
}

type forwards struct {
	mu   sync.Mutex
	open map[sandboxPort]*forward
}

func (s *server) addForwardTool() error {
	return tool[forwardArguments]{
		name: "forward_port", offers: s.session.Offers, call: s.forwardPort,
		description: "Let the user reach a server that runs in a sandbox, for example with a browser. " +
			"Gives an address on the user's own machine, which works until you disconnect. Commands in the sandbox do not need it.",
	}.addTo(s)
}

func (s *server) forwardPort(ctx context.Context, address model.Address, in forwardArguments) (*mcp.CallToolResult, error) {
	if in.Port == 0 {
		return nil, sdk.Errorf(sdk.CodeInvalid, "a port is from 1 to 65535")
	}
	f, err := s.forwardTo(sandboxPort{address, in.Port})
	if err != nil {
		return nil, err
	}
	select {
	case <-f.ready:
		return structured(jsonout.Object(jsonout.Field("address", f.address), jsonout.Field("port", in.Port))), nil
	case <-f.done:
		return nil, f.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// forwardTo starts forwarding to a port, unless the server already does.
func (s *server) forwardTo(to sandboxPort) (*forward, error) {
	all := &s.forwards
	all.mu.Lock()
	defer all.mu.Unlock()
	if f := all.open[to]; f != nil {
		return f, nil
	}
	if len(all.open) >= maxForwards {
		return nil, sdk.Errorf(sdk.CodeDenied, "%d ports are forwarded already; move the server to one of those", maxForwards)
	}
	f := &forward{ready: make(chan struct{}), done: make(chan struct{})}
	all.open[to] = f
	s.background.Go(func() {
		defer close(f.done)
		box, err := s.session.Open(s.serving, to.address)
		if err == nil {
			err = box.Forward(s.serving, 0, to.port, func(address string) {
				box.Project.Notice("Forwarding %s to port %d of %s.", address, to.port, to.address)
				f.address = address
				close(f.ready)
			})
		}
		f.err = cmp.Or(err, s.serving.Err())
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.open, to)
	})
	return f, nil
}
