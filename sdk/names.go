package sdk

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// Name is a host name for an address of a sandbox's own loopback, as a line of /etc/hosts is.
type Name struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

// CheckName says what is wrong with a host name.
func CheckName(name string) error {
	invalid := func(label string) bool {
		return label == "" || label[0] == '-' || strings.Trim(strings.ToLower(label), "abcdefghijklmnopqrstuvwxyz0123456789_-") != ""
	}
	_, notAddress := netip.ParseAddr(name)
	if notAddress == nil || len(name) > 253 || slices.ContainsFunc(strings.Split(name, "."), invalid) {
		return Errorf(CodeInvalid, "%q is not a host name, such as db or db.internal", name)
	}
	return nil
}

func isLoopback(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Is4() && address.IsLoopback()
}

func (n Name) check() error {
	if !isLoopback(n.Address) {
		return Errorf(CodeInvalid, "the name %q has %q, which is not an address of the loopback", n.Name, n.Address)
	}
	return CheckName(n.Name)
}

// HostsLines is the names in the form of /etc/hosts.
func HostsLines(names []Name) string {
	var lines strings.Builder
	for _, n := range names {
		fmt.Fprintf(&lines, "%s\t%s\n", n.Address, n.Name)
	}
	return lines.String()
}

// Redirect sends the connections that a sandbox makes to one address and port of its loopback
// to another. A listener at the first would keep its servers from binding that port on 0.0.0.0.
type Redirect = intercept.Redirect

// Redirector is a Backend that helps its gateway to provide [CapLinkSharedPort]. The gateway
// needs help in the same cases as for an [Interceptor].
type Redirector interface {
	// SetUpRedirects is as [Interceptor.SetUpInterception], with guest.RedirectArgs.
	SetUpRedirects(ctx context.Context, ref Ref, redirects []Redirect) error
}

func (g gatedSandbox) Redirect(ctx context.Context, redirects []Redirect) error {
	err := intercept.SetUpOtherRedirects(g.sockets(ctx), redirects)
	if redirector, ok := g.backend.(Redirector); ok && err != nil {
		return redirector.SetUpRedirects(ctx, g.ref, redirects)
	}
	return err
}
