// Package hostrule decides which hosts an allowlist lets through. It does no
// I/O: callers resolve names, and ask again about each address.
package hostrule

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxName  = 253
	maxLabel = 63
)

// Host is a name or an address in canonical form, so == compares two.
type Host struct {
	name string
	addr netip.Addr
}

// Name is empty for an address.
func (h Host) Name() string { return h.name }

// Addr is the zero value for a name.
func (h Host) Addr() netip.Addr { return h.addr }

func (h Host) String() string {
	if h.name != "" {
		return h.name
	}
	return h.addr.String()
}

// Target is where a client wants to connect.
type Target struct {
	Host Host
	Port uint16
}

func (t Target) String() string {
	return net.JoinHostPort(t.Host.String(), strconv.Itoa(int(t.Port)))
}

// ParseTarget reads host:port. The port may be left out if there is a default.
func ParseTarget(text string, defaultPort uint16) (Target, error) {
	text, port, err := cutPort(text)
	if err != nil {
		return Target{}, err
	}
	if port == 0 {
		port = defaultPort
	}
	if port == 0 {
		return Target{}, errors.New("it has no port")
	}
	host, err := parseHost(text)
	return Target{Host: host, Port: port}, err
}

// ParseName reads a name with no port, as in a lookup.
func ParseName(text string) (Host, error) {
	host, err := parseHost(text)
	if err == nil && host.name == "" {
		return Host{}, errors.New("it is an address")
	}
	return host, err
}

// HostName is another spelling of this machine's 127.0.0.1, which in a sandbox is not its own.
const HostName = "host.sbx.internal"

// parseHost canonicalises a name or an address. It refuses whatever two
// programs could read differently, such as 0x7f.1 or an address with a zone.
func parseHost(text string) (Host, error) {
	if strings.Contains(text, ":") {
		addr, err := netip.ParseAddr(text)
		switch {
		case err != nil:
			return Host{}, errors.New("it is not an IPv6 address")
		case addr.Zone() != "":
			return Host{}, errors.New("an address cannot have a zone")
		}
		return Host{addr: addr.Unmap()}, nil
	}
	name, err := toASCII(text)
	if err != nil {
		return Host{}, err
	}
	name = strings.TrimSuffix(name, ".")
	if err := checkLabels(name); err != nil {
		return Host{}, err
	}
	if name == HostName {
		return Host{addr: netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	}
	if !isNumber(name[strings.LastIndexByte(name, '.')+1:]) {
		return Host{name: name}, nil
	}
	addr, err := netip.ParseAddr(name)
	if err != nil {
		return Host{}, errors.New("an IPv4 address is four decimal numbers up to 255, with no leading zeros")
	}
	return Host{addr: addr}, nil
}

func toASCII(name string) (string, error) {
	if !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(name), nil
	}
	if len(name) > utf8.UTFMax*maxName || !utf8.ValidString(name) {
		return "", errors.New("it is not a valid international name")
	}
	ascii, err := idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false)).ToASCII(name)
	if err != nil {
		return "", errors.New("it is not a valid international name")
	}
	return ascii, nil
}

func checkLabels(name string) error {
	switch {
	case name == "":
		return errors.New("it names no host")
	case len(name) > maxName:
		return fmt.Errorf("a name has at most %d characters", maxName)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return fmt.Errorf("each part of a name has 1 to %d characters", maxLabel)
		}
		for _, r := range label {
			if (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' {
				return fmt.Errorf("a name cannot hold %q", r)
			}
		}
	}
	return nil
}

// isNumber reports whether a C resolver would take a label for a number.
func isNumber(label string) bool {
	if digits, hex := strings.CutPrefix(label, "0x"); hex {
		return strings.Trim(digits, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}

// cutPort takes off the port, which is zero if there is none, and the brackets
// around an IPv6 address.
func cutPort(text string) (host string, port uint16, err error) {
	var digits string
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		var closed bool
		host, digits, closed = strings.Cut(inner, "]")
		if !closed || !strings.Contains(host, ":") || digits != "" && digits[0] != ':' {
			return "", 0, errors.New("brackets go around an IPv6 address, as in [2001:db8::1]:443")
		}
		if digits == "" {
			return host, 0, nil
		}
		digits = digits[1:]
	} else {
		// An IPv6 address has colons of its own, but none after a range's slash.
		if strings.Count(text[strings.IndexByte(text, '/')+1:], ":") != 1 {
			return text, 0, nil
		}
		colon := strings.LastIndexByte(text, ':')
		host, digits = text[:colon], text[colon+1:]
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 {
		return "", 0, errors.New("a port is one number from 1 to 65535")
	}
	return host, uint16(number), nil
}
