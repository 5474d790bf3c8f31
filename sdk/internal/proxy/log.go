package proxy

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// Kind is what a sandbox asked for.
type Kind string

// The kinds of [Entry].
const (
	Connection Kind = "connection"
	Lookup     Kind = "lookup"
)

// maxTarget has room for the longest name and a port.
const maxTarget = 260

// Entry is one decision of the proxy, for the log.
type Entry struct {
	Kind Kind

	// Target is host:port for a connection, and a name with no port for a lookup.
	Target string

	// Addr is the address that a connection's name led to, if it is known.
	Addr netip.Addr

	// IPv6 marks a lookup of that kind of address.
	IPv6 bool

	// Refusal is nil if it was allowed, even if the server then did not answer.
	Refusal *hostrule.Refusal
}

// Record logs an entry. Call it before the client hears of the outcome. Target may be a
// client's own text.
func (p *Proxy) Record(entry Entry) {
	entry.Target = printable(fmt.Sprintf("%.*s", maxTarget, entry.Target))
	p.log(entry)
}

// logRefusal logs err if it is the refusal of a connection, and returns it.
func (p *Proxy) logRefusal(err error) error {
	if refusal, ok := errors.AsType[*hostrule.Refusal](err); ok {
		p.Record(Entry{Kind: Connection, Target: refusal.Target, Addr: refusal.Addr, Refusal: refusal})
	}
	return err
}
