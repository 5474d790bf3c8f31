// Package parent is a client of the proxies that a machine's environment names, through
// which a gateway reaches the outside. No error of this package holds a password, a
// proxy's address or a proxy's own words, so a sandbox may see them all.
package parent

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

const (
	httpVariable  = "HTTP_PROXY"
	httpsVariable = "HTTPS_PROXY"

	// specialDomains are no proxy's to resolve: see RFC 6761 and RFC 7686.
	specialDomains = "localhost,onion"

	// unreadable stands for a value that is no proxy's URL, since any part of it may be a password.
	unreadable = "unreadable"
)

// Settings are an environment's proxies without their credentials, and so may be stored.
type Settings struct {
	HTTP    string `json:"http,omitempty"` // scheme://host:port
	HTTPS   string `json:"https,omitempty"`
	NoProxy string `json:"no_proxy,omitempty"`
}

// Environment looks up a variable, as os.Getenv does.
type Environment func(name string) string

func (e Environment) either(upper string) string {
	return strings.TrimSpace(cmp.Or(e(upper), e(strings.ToLower(upper))))
}

// Settings are zero if the environment has no proxy for any host.
func (e Environment) Settings() Settings {
	s := Settings{NoProxy: e.either("NO_PROXY")}
	s.HTTP, _ = parse(e.either(httpVariable))
	s.HTTPS, _ = parse(e.either(httpsVariable))
	if s.HTTP+s.HTTPS == "" || s.NoProxy == "*" {
		return Settings{}
	}
	return s
}

// parse splits a variable's value into its proxy and its credentials. httpproxy would
// ignore a value that it cannot read, and so connect directly.
func parse(value string) (address string, user *url.Userinfo) {
	if value == "" {
		return "", nil
	}
	scheme, rest, found := strings.Cut(value, "://")
	if !found {
		scheme, rest = "http", value
	}
	// People leave a password's punctuation and the backslash of DOMAIN\user as they are.
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		name, password, _ := strings.Cut(rest[:at], ":")
		user, rest = url.UserPassword(unescape(name), unescape(password)), rest[at+1:]
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err != nil || u.Hostname() == "" {
		return unreadable, nil
	}
	port, known := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[u.Scheme]
	if !known {
		return unreadable, nil
	}
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)), user
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// Check says which variable cannot be read, if any.
func (s Settings) Check() error {
	switch unreadable {
	case s.HTTPS:
		return errUnreadable(httpsVariable)
	case s.HTTP:
		return errUnreadable(httpVariable)
	default:
		return nil
	}
}

func errUnreadable(variable string) error {
	return fmt.Errorf("sbx's %s is not a proxy's URL; write it as http://USER:PASSWORD@proxy.example.com:3128, or with https:// or socks5://", variable)
}

// String names the proxies for their user. It is not for a sandbox to see.
func (s Settings) String() string {
	var parts []string
	for _, part := range [][2]string{{httpsVariable, s.HTTPS}, {httpVariable, s.HTTP}, {"NO_PROXY", s.NoProxy}} {
		if part[1] != "" {
			parts = append(parts, part[0]+"="+part[1])
		}
	}
	return cmp.Or(strings.Join(parts, " "), "no proxy")
}

// Set picks the proxy for each target. The zero value has none.
type Set struct {
	http, https *Proxy
	applies     func(*url.URL) (*url.URL, error)
}

// Open returns the settings' proxies. Each gets the credentials that env has for the same
// proxy, and never those of another. onDenied is called whenever one turns them down.
func (s Settings) Open(env Environment, onDenied func()) Set {
	open := func(variable, address string) *Proxy {
		if address == "" {
			return nil
		}
		p := &Proxy{variable: variable, onDenied: onDenied}
		p.scheme, p.address, _ = strings.Cut(address, "://")
		if named, user := parse(env.either(variable)); named == address {
			p.user = user
		}
		return p
	}
	exceptions := httpproxy.Config{HTTPProxy: "placeholder", NoProxy: s.NoProxy + "," + specialDomains}
	return Set{http: open(httpVariable, s.HTTP), https: open(httpsVariable, s.HTTPS), applies: exceptions.ProxyFunc()}
}

// ForHTTP returns the proxy for a plain HTTP request, or nil for none.
func (s Set) ForHTTP(target hostrule.Target) *Proxy { return s.unlessExcepted(s.http, target.String()) }

// ForTCP returns the proxy for any other connection, or nil for none.
func (s Set) ForTCP(target hostrule.Target) *Proxy {
	if target.Port == HTTPPort {
		return s.ForHTTP(target)
	}
	return s.unlessExcepted(s.https, target.String())
}

// Serves reports whether a proxy would be asked for a name, on the ports that NO_PROXY does not single out.
func (s Set) Serves(name string) bool {
	return s.unlessExcepted(cmp.Or(s.https, s.http), name+":0") != nil
}

func (s Set) unlessExcepted(p *Proxy, address string) *Proxy {
	if p != nil {
		if through, _ := s.applies(&url.URL{Scheme: "http", Host: address}); through != nil { // only CGI gives an error
			return p
		}
	}
	return nil
}

// token is the credentials as Basic authentication sends them, or empty.
func (p *Proxy) token() string {
	if p.user == nil {
		return ""
	}
	password, _ := p.user.Password()
	return base64.StdEncoding.EncodeToString([]byte(p.user.Username() + ":" + password))
}
