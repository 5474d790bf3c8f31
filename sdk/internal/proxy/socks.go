package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// The numbers of RFC 1928.
const (
	socksVersion = 5

	methodNone         = 0
	methodUnacceptable = 0xff

	commandConnect = 1

	addressIPv4 = 1
	addressName = 3
	addressIPv6 = 4

	replyOK          = 0
	replyNotAllowed  = 2
	replyUnreachable = 4
	replyRefused     = 5
	replyNoCommand   = 7
	replyNoAddress   = 8
)

func socksReply(code byte) []byte {
	return []byte{socksVersion, code, 0, addressIPv4, 0, 0, 0, 0, 0, 0}
}

func (p *Proxy) serveSOCKS(ctx context.Context, c *client) {
	stop := c.within(handshakeTimeout)
	address, rejection := greetSOCKS(c)
	stop()
	if address == "" {
		c.finish(rejection)
		return
	}
	target, err := p.targetOf(address, 0)
	var server *upstream
	if err == nil {
		c.target.Store(&target)
		server, err = p.dial(ctx, target)
	}
	switch _, refused := errors.AsType[*hostrule.Refusal](p.logRefusal(err)); {
	case err == nil:
		p.tunnel(ctx, c, server, target, socksReply(replyOK))
	case refused:
		c.finish(socksReply(replyNotAllowed))
	case errors.Is(err, syscall.ECONNREFUSED):
		c.finish(socksReply(replyRefused))
	default:
		c.finish(socksReply(replyUnreachable))
	}
}

// greetSOCKS returns the host and port that a client asks for, or else what to
// tell it, if anything.
func greetSOCKS(c *client) (address string, rejection []byte) {
	in := fieldReader{in: c.in}
	in.fixed(1)
	if methods := in.counted(); in.err != nil || !slices.Contains(methods, methodNone) {
		return "", []byte{socksVersion, methodUnacceptable}
	}
	if _, err := c.Write([]byte{socksVersion, methodNone}); err != nil {
		return "", nil
	}
	header := in.fixed(4)
	var host string
	switch header[3] {
	case addressIPv4:
		host = netip.AddrFrom4([4]byte(in.fixed(4))).String()
	case addressIPv6:
		host = netip.AddrFrom16([16]byte(in.fixed(16))).String()
	case addressName:
		host = string(in.counted())
	default:
		return "", socksReply(replyNoAddress)
	}
	port := binary.BigEndian.Uint16(in.fixed(2))
	if in.err != nil || header[0] != socksVersion || header[1] != commandConnect {
		return "", socksReply(replyNoCommand)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

// fieldReader gives zeros after its first error.
type fieldReader struct {
	in  *bufio.Reader
	err error
}

func (r *fieldReader) fixed(size int) []byte {
	field := make([]byte, size)
	if r.err == nil {
		_, r.err = io.ReadFull(r.in, field)
	}
	return field
}

func (r *fieldReader) counted() []byte { return r.fixed(int(r.fixed(1)[0])) }
