package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// ProxyPort is below the ephemeral range, so no client is given it by chance.
const ProxyPort = intercept.Port

// A route is a listener and where its connections lead. One that two records have in
// common stays open from one to the other, with its connections.
type route interface {
	// open listens until ctx ends. serve returns once all of its connections are closed.
	open(ctx context.Context, s *Server) (serve func() error, err error)
}

type (
	// proxyRoute leads from the sandbox to the proxy.
	proxyRoute struct{}

	// linkRoute leads from the sandbox to another gateway's socketRoute. It has no name.
	linkRoute Link

	// socketRoute leads from links to a port of the sandbox.
	socketRoute struct {
		name string
		port uint16
	}

	// hostRoute leads from the host's loopback to a port of the sandbox.
	hostRoute struct{ hostPort, port uint16 }
)

func routeOf(link Link) linkRoute {
	link.Name = ""
	return linkRoute(link)
}

// routes returns those of the record that are known before a free port is picked.
func (r Record) routes() map[route]bool {
	routes := map[route]bool{proxyRoute{}: r.Allowlist, transparentRoute{}: r.Transparent, openRoute{}: r.Open}
	links, _ := r.listening()
	for _, link := range links {
		routes[routeOf(link)] = true
	}
	for _, port := range r.Ports {
		routes[socketRoute{port.Name, port.Port}] = true
		if r.binds(port) {
			routes[hostRoute{port.HostPort, port.Port}] = true
		}
	}
	return routes
}

// binds reports whether the gateway is to listen on the host port that a port has now.
// A pinned number, and one that the sandbox needs itself, win over one that was picked.
func (r Record) binds(port Port) bool {
	if !port.Free {
		return !port.LinksOnly() && !r.serves(port.HostPort)
	}
	for _, other := range r.Ports {
		if !other.Free && other.HostPort == port.HostPort {
			return false
		}
	}
	return port.HostPort != 0 && !r.serves(port.HostPort) && !r.linksFrom(port.HostPort)
}

func (proxyRoute) open(ctx context.Context, s *Server) (func() error, error) {
	accept, err := s.listen(ctx, ProxyPort)
	return func() error { return s.proxy.Serve(ctx, accept) }, err
}

func (r linkRoute) open(ctx context.Context, s *Server) (func() error, error) {
	accept, err := s.listen(ctx, r.Port)
	return func() error {
		return forward(ctx, maxConnections, accept, func(context.Context, duplex.Conn) (duplex.Conn, error) { return s.folder.follow(s.first, Link(r)) })
	}, err
}

func (r socketRoute) open(ctx context.Context, s *Server) (func() error, error) {
	socket, err := listenUnix(socketPath(filepath.Base(string(s.folder)), r.name))
	if err != nil {
		return nil, fmt.Errorf("opening port %q to links, in %s: %w", r.name, s.folder, err)
	}
	return s.inbound(ctx, socket, accepting(socket.Accept, duplex.Framed), r.port), nil
}

func (r hostRoute) open(ctx context.Context, s *Server) (func() error, error) {
	listener, err := Bind(r.hostPort)
	if err != nil {
		return nil, err
	}
	return s.inbound(ctx, listener, accepting(listener.AcceptTCP, duplex.TCP), r.port), nil
}

// inbound forwards a listener's connections to a port of the sandbox.
func (s *Server) inbound(ctx context.Context, listener io.Closer, accept Accept, port uint16) (serve func() error) {
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(closed)
		_ = listener.Close()
	})
	return func() error {
		defer func() { <-closed }() // the next route may need its address
		return forward(ctx, maxConnections, accept, func(ctx context.Context, _ duplex.Conn) (duplex.Conn, error) { return s.sandbox.Dial(ctx, port) })
	}
}

// listenUnix replaces a socket that a killed gateway has left.
func listenUnix(path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", path)
}

// openPorts opens the record's ports, and fills in the host ports that it picks.
func (s *Server) openPorts(record *Record) error {
	var unbound []*Port
	for i, port := range record.Ports {
		if err := s.open(socketRoute{port.Name, port.Port}); err != nil {
			return err
		}
		err := errTaken
		if record.binds(port) {
			err = s.open(hostRoute{port.HostPort, port.Port})
		} else if !port.Free {
			continue // it is for links only, or the sandbox's server has the host's port itself
		}
		switch {
		case err == nil:
		case port.Free:
			unbound = append(unbound, &record.Ports[i]) // another will do
		default:
			return &BindError{port, err}
		}
	}
	for _, port := range unbound {
		if err := s.pickHostPort(*record, port); err != nil {
			return fmt.Errorf("finding a free port for %q: %w", port.Name, err)
		}
	}
	return nil
}

func (s *Server) pickHostPort(record Record, port *Port) error {
	for {
		listener, err := Bind(0)
		if err != nil {
			return err
		}
		address, err := netip.ParseAddrPort(listener.Addr().String())
		if err != nil {
			return errors.Join(err, listener.Close())
		}
		if port.HostPort = address.Port(); record.binds(*port) {
			return s.openWith(hostRoute{port.HostPort, port.Port}, func(ctx context.Context, s *Server) (func() error, error) {
				return s.inbound(ctx, listener, accepting(listener.AcceptTCP, duplex.TCP), port.Port), nil
			})
		}
		_ = listener.Close()
	}
}
