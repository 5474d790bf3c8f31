package sdk

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/proxy"
)

// reviewLookupTimeout bounds how long a plan waits for this machine's resolver.
const reviewLookupTimeout = 5 * time.Second

// describeParents is what the detail of an allowlist adds behind a parent proxy.
func describeParents() string {
	if parents := gateway.CurrentParents(); parents.HTTP+parents.HTTPS != "" {
		return fmt.Sprintf(", and then this machine's (%s), which may resolve an allowed name in its own way", parents)
	}
	return ""
}

// staleParents says why a running gateway needs restarting from this environment, if it does.
func staleParents(folder gateway.Folder, record gateway.Record) string {
	switch now := gateway.CurrentParents(); {
	case !record.Allowlist:
		return ""
	case record.Parents != now:
		return fmt.Sprintf("its gateway uses %s, and this environment has %s", record.Parents, now)
	case folder.Denied():
		return "its gateway lacks the password of this machine's proxy"
	default:
		return ""
	}
}

// adoptParents has the next gateway use this environment's proxies, and ends one that does not.
func adoptParents(ctx context.Context, lock *gateway.Lock, record gateway.Record) error {
	if staleParents(lock.Folder, record) == "" {
		return nil
	}
	if err := endGateway(ctx, lock); err != nil {
		return err
	}
	record.Parents = gateway.CurrentParents()
	return lock.Save(record)
}

// reviewParents refuses rules that the gateway could enforce only by refusing what they allow.
func reviewParents(ctx context.Context, record gateway.Record) error {
	if !record.Allowlist {
		return nil
	}
	if err := record.Parents.Check(); err != nil {
		return Errorf(CodeInvalid, "%w", err)
	}
	rules, err := record.Rules()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reviewLookupTimeout)
	defer cancel()
	parents, dependencies := record.Parents.Open(os.Getenv, nil), rules.Dependencies()
	unresolved := make([]bool, len(dependencies))
	var lookups sync.WaitGroup
	for i, d := range dependencies {
		if parents.ForTCP(d.Sample) != nil || parents.ForHTTP(d.Sample) != nil {
			lookups.Go(func() { unresolved[i] = !resolvesHere(ctx, d) })
		}
	}
	lookups.Wait()
	for i, d := range dependencies {
		if unresolved[i] {
			return Errorf(CodeUnsupported, "network.deny's %q cannot be enforced for %q: this machine does not resolve it, so only the proxy in "+
				"HTTPS_PROXY or HTTP_PROXY would see its address; deny names instead, or have that proxy block the addresses", d.Deny, d.Allow)
		}
	}
	return nil
}

// resolvesHere reports whether this machine's resolver knows a rule's names. A domain need
// have no address itself, so for the names below it, knowing its zone is enough.
func resolvesHere(ctx context.Context, d hostrule.Dependency) bool {
	hasZone := func(domain string) bool {
		servers, _ := net.DefaultResolver.LookupNS(ctx, domain+".")
		return len(servers) > 0
	}
	if d.Domain == "" {
		return hasZone("com")
	}
	if addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", proxy.Absolute(d.Domain)); len(addrs) > 0 {
		return true
	}
	for domain := d.Domain; d.Subdomains && domain != ""; _, domain, _ = strings.Cut(domain, ".") {
		if hasZone(domain) {
			return true
		}
	}
	return false
}
