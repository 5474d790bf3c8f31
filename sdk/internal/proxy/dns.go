package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

const (
	answerTTL = 60 // seconds

	// lookupTimeout is shorter than a client's, which then gets an answer and not a timeout.
	lookupTimeout = 3 * time.Second
)

// errNoName is NXDOMAIN. A refusal is one too: a client would retry any other error.
var errNoName = errors.New("no such name")

// SetHostName gives the sandbox's own name, for the lookups that its hosts file does not answer.
// Call it before Serve.
func (p *Proxy) SetHostName(name string) { p.hostName = strings.ToLower(name) }

// serveDNS answers queries that are framed as over TCP.
func (p *Proxy) serveDNS(ctx context.Context, c *client) {
	for {
		stop := c.within(handshakeTimeout)
		in := fieldReader{in: c.in}
		raw := in.fixed(int(binary.BigEndian.Uint16(in.fixed(2))))
		stop()
		var query dnsmessage.Message
		if in.err != nil || query.Unpack(raw) != nil || query.Response {
			_ = c.CloseWrite() // if it is broken, nobody waits for an answer
			return
		}
		reply := p.reply(ctx, query)
		packed, err := reply.Pack()
		if err == nil {
			_, err = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packed))), packed...))
		}
		if err != nil {
			return
		}
	}
}

func (p *Proxy) reply(ctx context.Context, query dnsmessage.Message) dnsmessage.Message {
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, OpCode: query.OpCode, RecursionDesired: query.RecursionDesired, RecursionAvailable: true},
		Questions: query.Questions,
	}
	if len(query.Questions) != 1 || query.OpCode != 0 || query.Questions[0].Class != dnsmessage.ClassINET {
		reply.RCode = dnsmessage.RCodeNotImplemented
		return reply
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	question := query.Questions[0]
	records, err := p.records(ctx, strings.ToLower(question.Name.String()), question.Type)
	switch failure, _ := errors.AsType[*net.DNSError](err); {
	case errors.Is(err, errNoName):
		reply.RCode = dnsmessage.RCodeNameError
	case err != nil && (failure == nil || !failure.IsNotFound):
		reply.RCode = dnsmessage.RCodeServerFailure
	}
	for _, record := range records {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: answerTTL}, Body: record,
		})
	}
	return reply
}

type record = dnsmessage.ResourceBody

// records answers for a name with its final dot. Only a name that the rules allow goes any further.
func (p *Proxy) records(ctx context.Context, name string, kind dnsmessage.Type) ([]record, error) {
	under := func(domain string) bool { return strings.HasSuffix("."+name, "."+domain+".") }
	switch isOwn := under("localhost") || name == p.hostName+"." && p.hostName != ""; {
	case isOwn && kind == dnsmessage.TypeA:
		return []record{&dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}, nil
	case name == hostrule.HostName+"." && kind == dnsmessage.TypeA:
		return []record{&dnsmessage.AResource{A: intercept.Gateway.As4()}}, nil
	case isOwn, name == hostrule.HostName+".":
		return nil, nil
	case under("in-addr.arpa"), under("ip6.arpa"):
		return p.reverse(name, kind)
	}
	host, refusal := p.judgeLookup(name)
	entry := Entry{Kind: Lookup, Target: host.Name(), IPv6: kind == dnsmessage.TypeAAAA, Refusal: refusal}
	if refusal != nil {
		entry.Target = refusal.Target
		p.Record(entry)
		return nil, errNoName
	}
	p.Record(entry)
	switch kind {
	case dnsmessage.TypeA:
		if !p.resolves(ctx, host) {
			return nil, errNoName
		}
		return []record{&dnsmessage.AResource{A: p.names.addressOf(host).As4()}}, nil
	case dnsmessage.TypeSRV:
		return serviceRecords(ctx, host)
	case dnsmessage.TypeTXT:
		return textRecords(ctx, host)
	default:
		return nil, nil // the gateway reaches an IPv6 server for an IPv4 client too
	}
}

func (p *Proxy) judgeLookup(name string) (hostrule.Host, *hostrule.Refusal) {
	host, err := hostrule.ParseName(name)
	if err != nil {
		return host, &hostrule.Refusal{Target: quote(name), Reason: "it is not a valid name: " + printable(err.Error())}
	}
	return host, p.Rules().CheckLookup(host)
}

// reverse knows only the addresses that stand for names.
func (p *Proxy) reverse(name string, kind dnsmessage.Type) ([]record, error) {
	parts := strings.Split(strings.TrimSuffix(name, ".in-addr.arpa."), ".")
	slices.Reverse(parts)
	addr, _ := netip.ParseAddr(strings.Join(parts, "."))
	host, found := p.names.hostAt(addr)
	if !found || kind != dnsmessage.TypePTR {
		return nil, errNoName
	}
	target, err := dnsmessage.NewName(host.Name() + ".")
	return []record{&dnsmessage.PTRResource{PTR: target}}, err
}

// serviceRecords and textRecords are for clients that find their servers by them, as MongoDB's do.
func serviceRecords(ctx context.Context, host hostrule.Host) (records []record, _ error) {
	_, services, err := net.DefaultResolver.LookupSRV(ctx, "", "", host.Name()+".")
	for _, s := range services {
		if target, err := dnsmessage.NewName(s.Target); err == nil {
			records = append(records, &dnsmessage.SRVResource{Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: target})
		}
	}
	return records, err
}

func textRecords(ctx context.Context, host hostrule.Host) (records []record, _ error) {
	const maxString = 255
	texts, err := net.DefaultResolver.LookupTXT(ctx, host.Name()+".")
	for _, text := range texts {
		pieces := &dnsmessage.TXTResource{}
		for piece := range slices.Chunk([]byte(text), maxString) {
			pieces.TXT = append(pieces.TXT, string(piece))
		}
		records = append(records, pieces)
	}
	return records, err
}
