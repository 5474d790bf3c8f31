package gateway

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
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
)

// Port is a port of the sandbox, and where the host reaches it.
type Port struct {
	Name     string `json:"name"`
	Port     uint16 `json:"port"`
	HostPort uint16 `json:"host_port"`

	// Free says that the gateway chooses HostPort, which is zero until it has.
	Free bool `json:"free,omitempty"`
}

// LinksOnly reports whether the port is to have no host port.
func (p Port) LinksOnly() bool { return !p.Free && p.HostPort == 0 }

// Link is a port in the sandbox that leads to a [Port] of another.
type Link struct {
	Name    string `json:"name"`
	Port    uint16 `json:"port"`
	Sandbox string `json:"sandbox"`
	To      string `json:"to"`
	Address string `json:"address,omitempty"`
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

// Prefer has the gateway try these numbers first, by name, for the ports that it picks one for.
func (r *Record) Prefer(numbers map[string]uint16) {
	for i, port := range r.Ports {
		if port.Free {
			r.Ports[i].HostPort = numbers[port.Name]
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

// socketPath is relative to the folder of all gateways. The digest makes any
// name short, and safe in a path.
func socketPath(id, port string) string {
	digest := sha256.Sum256([]byte(port))
	return filepath.Join(id, fmt.Sprintf("%x.sock", digest[:12]))
}

// follow connects to the current target of one of the record's links.
func (f Folder) follow(record Record, link Link) (duplex.Conn, error) {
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
