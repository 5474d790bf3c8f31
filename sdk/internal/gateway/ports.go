package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

const (
	// bindTimeout is how long a port may stay in use after its process has exited.
	bindTimeout = 250 * time.Millisecond
	bindPause   = 5 * time.Millisecond

	// acceptPause is the wait after running out of descriptors or memory.
	acceptPause = 100 * time.Millisecond

	// maxConnections is for each listener. Further ones wait.
	maxConnections = 256
)

// Port is a port of the sandbox, and where the host reaches it.
type Port struct {
	Name     string `json:"name"`
	Port     uint16 `json:"port"`
	HostPort uint16 `json:"host_port"`

	// Free says that the gateway chooses HostPort, which is zero until it has.
	Free bool `json:"free,omitempty"`
}

// Link is a port in the sandbox that leads to a [Port] of another.
type Link struct {
	Name    string `json:"name"`
	Port    uint16 `json:"port"`
	Sandbox string `json:"sandbox"`
	To      string `json:"to"`
}

// Port finds a port by its name.
func (r Record) Port(name string) (port Port, found bool) {
	if i := slices.IndexFunc(r.Ports, func(p Port) bool { return p.Name == name }); i >= 0 {
		return r.Ports[i], true
	}
	return Port{}, false
}

// KeepChoices keeps the host ports that were auto-assigned under an older record.
func (r *Record) KeepChoices(old Record) {
	for i, port := range r.Ports {
		if before, found := old.Port(port.Name); found && port.Free {
			r.Ports[i].HostPort = before.HostPort
		}
	}
}

// serves reports whether a server in the sandbox binds this host port itself, on a
// shared loopback.
func (r Record) serves(number uint16) bool {
	return r.SharedLoopback && slices.ContainsFunc(r.Ports, func(p Port) bool { return p.Port == number })
}

// Occupies reports whether the sandbox or its gateway may have a port of the
// host's loopback.
func (r Record) Occupies(number uint16) bool {
	return r.serves(number) || slices.ContainsFunc(r.Ports, func(p Port) bool { return p.HostPort == number }) || r.linksFrom(number)
}

func (r Record) linksFrom(number uint16) bool {
	return r.SharedLoopback && slices.ContainsFunc(r.Links, func(l Link) bool { return l.Port == number })
}

// errTaken marks a port of the host that something else has.
var errTaken = errors.New("in use")

// Bind opens a port of the host's loopback, or a free one for zero.
func Bind(number uint16) (*net.TCPListener, error) {
	for deadline := time.Now().Add(bindTimeout); ; time.Sleep(bindPause) {
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(number)})
		if !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
		if time.Now().After(deadline) {
			return nil, errTaken
		}
	}
}

// BindError is a port that could not be opened on the host.
type BindError struct {
	Port Port
	Err  error
}

func (e *BindError) Error() string {
	if errors.Is(e.Err, errTaken) {
		return fmt.Sprintf("port %q: 127.0.0.1:%d is in use on this machine; end what listens there, choose another host_port, or leave it out for a free one", e.Port.Name, e.Port.HostPort)
	}
	return fmt.Sprintf("port %q: %v; choose another host_port, or leave it out for a free one", e.Port.Name, e.Err)
}

// Accept gives the next connection of a listener.
type Accept func() (duplex.Conn, error)

// Inbound is a listener whose connections are forwarded to a port of the sandbox.
type Inbound struct {
	Port   uint16
	Accept Accept
}

// OpenPorts listens for the host and for links until this process exits, and records the
// host ports that it picked. Call it before the gateway is ready, while it still shares
// the folder's lock.
func (f Folder) OpenPorts(record Record) ([]Inbound, error) {
	// A socket's path may have about 100 bytes, of which Home could take all.
	if err := os.Chdir(filepath.Dir(string(f))); err != nil {
		return nil, err
	}
	if len(record.Ports) == 0 {
		return nil, nil
	}
	listeners, err := record.bindAll()
	if err != nil {
		return nil, err
	}
	var inbound []Inbound
	for i, port := range record.Ports {
		path := socketPath(filepath.Base(string(f)), port.Name)
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		socket, err := net.Listen("unix", path)
		if err != nil {
			return nil, fmt.Errorf("opening port %q to links, in %s: %w", port.Name, f, err)
		}
		inbound = append(inbound, Inbound{port.Port, accepting(socket.Accept, duplex.Framed)})
		if listeners[i] != nil {
			inbound = append(inbound, Inbound{port.Port, accepting(listeners[i].AcceptTCP, duplex.TCP)})
		}
	}
	return inbound, f.write(recordFile, record)
}

// bindAll returns a listener for each port, or nil where the sandbox's server
// has the host's port itself, and fills in the ports that it chose.
func (r *Record) bindAll() ([]*net.TCPListener, error) {
	listeners := make([]*net.TCPListener, len(r.Ports))
	// Bind the pinned ports first, then those picked earlier, then new ones.
	for i, port := range r.Ports {
		if port.Free || r.serves(port.HostPort) {
			continue
		}
		var err error
		if listeners[i], err = Bind(port.HostPort); err != nil {
			return nil, &BindError{port, err}
		}
	}
	wantedInside := func(number uint16) bool { return r.serves(number) || r.linksFrom(number) }
	for i, port := range r.Ports {
		if port.Free && port.HostPort != 0 && !wantedInside(port.HostPort) {
			listeners[i], _ = Bind(port.HostPort) // if it has been taken, another will do
		}
	}
	for i, port := range r.Ports {
		for port.Free && listeners[i] == nil {
			listener, err := Bind(0)
			if err != nil {
				return nil, fmt.Errorf("finding a free port for %q: %w", port.Name, err)
			}
			address, err := netip.ParseAddrPort(listener.Addr().String())
			if err != nil {
				return nil, errors.Join(err, listener.Close())
			}
			if number := address.Port(); wantedInside(number) {
				_ = listener.Close()
			} else {
				listeners[i], r.Ports[i].HostPort = listener, number
			}
		}
	}
	return listeners, nil
}

// socketPath is relative to the folder of all gateways. The digest makes any
// name short, and safe in a path.
func socketPath(id, port string) string {
	digest := sha256.Sum256([]byte(port))
	return filepath.Join(id, fmt.Sprintf("%x.sock", digest[:12]))
}

// accepting adapts a listener that is never closed.
func accepting[Socket any](accept func() (Socket, error), adapt func(Socket) duplex.Conn) Accept {
	return func() (duplex.Conn, error) {
		for {
			if socket, err := accept(); err == nil {
				return adapt(socket), nil
			}
			time.Sleep(acceptPause)
		}
	}
}

// Follow connects to the current target of one of the record's links. Call
// [Folder.OpenPorts] first.
func (f Folder) Follow(record Record, link Link) (duplex.Conn, error) {
	target, err := Folder(filepath.Join(filepath.Dir(string(f)), link.Sandbox)).Record()
	if err != nil {
		return nil, err
	}
	if target == nil || target.Owner != record.Owner || record.Collides(link, *target) {
		return nil, fmt.Errorf("link %q leads nowhere", link.Name)
	}
	socket, err := net.Dial("unix", socketPath(link.Sandbox, link.To))
	if err != nil {
		return nil, err
	}
	return duplex.Framed(socket), nil
}

// Collides reports whether a link of the record would listen where its target
// does, on the loopback that both share with the host.
func (r Record) Collides(link Link, target Record) bool {
	return r.SharedLoopback && target.Occupies(link.Port)
}

// Forward joins each connection to one that it dials, or resets it if there is
// none, until accept fails. It returns that error.
func Forward(accept Accept, dial func() (duplex.Conn, error)) error {
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		near, err := accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { <-slots }()
			if far, err := dial(); err == nil {
				duplex.Join(near, far)
			} else {
				_ = near.Close()
			}
		}()
	}
}
