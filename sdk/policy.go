package sdk

import (
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// Policy is what a backend must enforce on a sandbox. A backend only gets
// policies whose [Policy.Requires] it has declared, with no field left to a
// default.
type Policy struct {
	Level   Level   `json:"level"`
	Network Network `json:"network"`
	Limits  Limits  `json:"limits,omitzero"`
}

// Level is where a sandbox's processes may write.
type Level string

// Levels, from the strictest.
const (
	LevelReadOnly       Level = "readonly"        // a private temp folder and home
	LevelWorkspaceWrite Level = "workspace-write" // also the workspace
	LevelFull           Level = "full"            // wherever their user can
)

// Network is what a sandbox's processes may reach.
type Network struct {
	Mode NetworkMode `json:"mode"`

	// Allow and Deny are the rules of [NetworkAllowlist]: a host, *.host, IP or
	// CIDR, each with an optional :port. Deny wins, and what no rule allows is
	// refused. A name that resolves to a private, loopback or link-local
	// address passes only if that address is allowed too. The rule "*" is any
	// public name, and needs [CapNetworkWildcard].
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`

	// Authorities are certificates, in PEM, for an allowlist's proxy to trust beside the
	// public ones where it speaks TLS itself. sbx sees to the sandbox's own programs.
	Authorities string `json:"authorities,omitempty"`
}

// Wide reports whether an allowlist has the rule "*", with or without a port.
func (n Network) Wide() bool { return slices.ContainsFunc(n.Allow, hostrule.IsWildcard) }

// HostRuleCovers reports whether one rule matches all that another does. If it cannot
// tell, it reports false.
func HostRuleCovers(wide, narrow string) bool { return hostrule.Covers(wide, narrow) }

// CheckHostRule says what is wrong with an entry of [Network.Allow] or
// [Network.Deny], and shows how to write it.
func CheckHostRule(rule string) error {
	if err := hostrule.Check(rule); err != nil {
		return Errorf(CodeInvalid, "%w", err)
	}
	return nil
}

// Refusal is a connection or a lookup that a sandbox's gateway blocked.
type Refusal struct {
	Time   time.Time // of the last attempt
	Target string    // host:port, or for a lookup a name; safe to print
	Reason string    // which rule stopped it
	Add    []string  // entries for [Network.Allow] that would let it through, if any would
	Count  int
}

// NetworkMode is the kind of network that a sandbox has.
type NetworkMode string

// Network modes, from the strictest.
const (
	NetworkNone      NetworkMode = "none" // its own loopback only
	NetworkAllowlist NetworkMode = "allowlist"
	NetworkOpen      NetworkMode = "open"
)

// Limits bound a whole sandbox. Zero is no limit.
type Limits struct {
	CPU    float64 `json:"cpu,omitempty"`    // cores
	Memory int64   `json:"memory,omitempty"` // bytes
	PIDs   int64   `json:"pids,omitempty"`   // processes and threads
}

// Requires lists the capabilities needed to enforce p.
func (p Policy) Requires() []Capability {
	needs := []Capability{Capability("level." + p.Level), Capability("network." + p.Network.Mode)}
	if slices.ContainsFunc(slices.Concat(p.Network.Allow, p.Network.Deny), hostrule.IsWildcard) {
		needs = append(needs, CapNetworkWildcard)
	}
	if p.Limits.CPU > 0 {
		needs = append(needs, CapLimitCPU)
	}
	if p.Limits.Memory > 0 {
		needs = append(needs, CapLimitMemory)
	}
	if p.Limits.PIDs > 0 {
		needs = append(needs, CapLimitPIDs)
	}
	return needs
}
