package proxy

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// maxNames is how many names have an address at once. One more makes the table start anew.
const maxNames = 1 << 15

// nameTable gives each name that a sandbox looks up an address that stands for it. A connection
// to that address is then judged and dialled by name, as one through the proxy is.
type nameTable struct {
	mu    sync.Mutex
	hosts map[netip.Addr]hostrule.Host
	path  string // of the file that lists them in order, if there is one
}

// KeepNames stores the names in a file, and reads back those that it has, since programs
// remember an address for longer than a gateway may live.
func (p *Proxy) KeepNames(path string) {
	stored, _ := os.ReadFile(path) // without it, a program has to look its name up again
	for line := range strings.Lines(string(stored)) {
		if host, err := hostrule.ParseName(strings.TrimSuffix(line, "\n")); err == nil {
			p.names.addressOf(host)
		}
	}
	p.names.mu.Lock()
	defer p.names.mu.Unlock()
	p.names.path = path
}

// addressOf starts from a hash, so that an address from a lost table seldom means another name.
func (t *nameTable) addressOf(host hostrule.Host) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	hash := fnv.New32a()
	hash.Write([]byte(host.Name()))
	for n := hash.Sum32(); ; n++ {
		addr := standIn(n)
		switch other, taken := t.hosts[addr]; {
		case !taken:
			t.add(addr, host)
			return addr
		case other == host:
			return addr
		}
	}
}

// standIn leaves the first 256 addresses of the range to the sandbox and the gateway.
func standIn(n uint32) netip.Addr {
	const reserved = 256
	size, bytes := uint32(1)<<(32-intercept.Range.Bits()), intercept.Range.Addr().As4()
	binary.BigEndian.PutUint32(bytes[:], binary.BigEndian.Uint32(bytes[:])+reserved+n%(size-reserved))
	return netip.AddrFrom4(bytes)
}

func (t *nameTable) add(addr netip.Addr, host hostrule.Host) {
	mode := os.O_APPEND
	if len(t.hosts) >= maxNames {
		t.hosts, mode = nil, os.O_TRUNC
	}
	if t.hosts == nil {
		t.hosts = map[netip.Addr]hostrule.Host{}
	}
	t.hosts[addr] = host
	if file, err := os.OpenFile(t.path, os.O_WRONLY|os.O_CREATE|mode, 0o600); err == nil {
		_, _ = file.WriteString(host.Name() + "\n") // on a full disk, it lasts as long as this gateway
		_ = file.Close()
	}
}

func (t *nameTable) hostAt(addr netip.Addr) (host hostrule.Host, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	host, found = t.hosts[addr]
	return host, found
}
