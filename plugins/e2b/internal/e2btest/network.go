package e2btest

import (
	"cmp"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const everywhere = "0.0.0.0/0"

// Egress is a sandbox's outbound rules. Allow beats deny.
type Egress struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`
}

// A networkConfig is never changed once a sandbox has it.
type networkConfig struct {
	Egress
	AllowPublicTraffic *bool     `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string    `json:"maskRequestHost,omitempty"`
	Rules              Rules     `json:"rules,omitempty"`
	EgressProxy        *struct{} `json:"egressProxy,omitempty"`
}

var (
	domainPattern   = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)
	errFeatureGated = refusal(http.StatusForbidden, "this feature is not enabled for your team")
)

func isAddress(entry string) bool {
	_, addressErr := netip.ParseAddr(entry)
	_, prefixErr := netip.ParsePrefix(entry)
	return addressErr == nil || prefixErr == nil
}

// isUnspecified is true of 0.0.0.0 and ::, and of each range but one that begins there.
func isUnspecified(entry string) bool {
	first, _, _ := strings.Cut(entry, "/")
	address, err := netip.ParseAddr(first)
	return err == nil && address.Unmap().IsUnspecified() && entry != everywhere
}

func (n *networkConfig) validate(options Options, t *template) error {
	if n.EgressProxy != nil {
		return errFeatureGated
	}
	for _, entry := range n.DenyOut {
		if !isAddress(entry) || isUnspecified(entry) {
			return invalid("invalid denied CIDR %s", entry)
		}
	}
	for _, entry := range n.AllowOut {
		switch {
		case isUnspecified(entry):
			return invalid("invalid allowed address %s", entry)
		case isAddress(entry):
		case !domainPattern.MatchString(entry):
			return invalid("invalid allowed address or domain %s", entry)
		case !slices.Contains(n.DenyOut, everywhere):
			return invalid("domains in allowOut need %s in denyOut", everywhere)
		}
	}
	return n.Rules.validate(options, t.EnvdVersion)
}

func (n *networkConfig) effective(allowInternet *bool) Egress {
	egress := n.Egress
	if allowInternet != nil && !*allowInternet {
		egress.DenyOut = []string{everywhere}
	}
	return egress
}

func (s *Server) updateNetwork(c call, b *sandbox) (answer, error) {
	var r struct {
		networkConfig
		AllowInternet *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&r); err != nil {
		return answer{}, err
	}
	if err := r.validate(s.options, b.template); err != nil {
		return answer{}, err
	}
	network := *cmp.Or(b.network, &networkConfig{})
	network.Egress, network.Rules, b.Rules = r.Egress, r.Rules, r.Rules
	// An omitted flag stops counting, but is still reported.
	b.network, b.Egress, b.allowInternet = &network, r.effective(r.AllowInternet), cmp.Or(r.AllowInternet, b.allowInternet)
	return noContent, nil
}
