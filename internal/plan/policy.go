package plan

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// order is which way a rule of a policy gets looser.
type order int

const (
	unordered    order = iota
	higherRank         // a later choice
	higherBound        // a larger number, or none at all
	fewerEntries       // of a list that forbids
	moreEntries        // of a list that allows; with no list, everything is allowed
	moreHosts          // the same, where one entry can cover others

	// These are of a credential, which allows nothing if it is not there.
	moreBoundHosts
	morePatterns
)

// looseness lets two values of a policy rule be compared, to tell which allows more.
type looseness struct {
	order   order
	rank    float64
	entries []string
}

func (l looseness) widens(old, now leaf) bool {
	someMissing := func(of, from []string) bool {
		return slices.ContainsFunc(of, func(entry string) bool { return !slices.Contains(from, entry) })
	}
	someUncovered := func(covers func(wide, narrow string) bool) bool {
		return slices.ContainsFunc(now.entries, func(rule string) bool {
			return !slices.ContainsFunc(old.entries, func(before string) bool { return before == rule || covers(before, rule) })
		})
	}
	switch {
	case l.order == moreBoundHosts:
		return someUncovered(sdk.HostRuleCovers)
	case old.value == nil:
		return false
	case l.order == higherRank:
		return now.rank > old.rank
	case l.order == higherBound:
		return now.value == nil || now.rank > old.rank
	case l.order == fewerEntries:
		return someMissing(old.entries, now.entries)
	case l.order == moreEntries:
		return now.value == nil || someMissing(now.entries, old.entries)
	case l.order == moreHosts:
		return now.value == nil || someUncovered(sdk.HostRuleCovers)
	case l.order == morePatterns:
		return someUncovered(sdk.PathRuleCovers)
	default:
		return false
	}
}

// droppedAllowlist reports whether path is a network rule of a policy that has no
// allowlist now. Removing such a rule is not marked as widening, since the mode's change is.
func (all leaves) droppedAllowlist(path string) bool {
	policy, _, isRule := strings.Cut(path, ".network.")
	return isRule && all[policy+".network.allow"].value == nil
}

func (all leaves) addPolicy(prefix string, policy model.Policy, replaces bool) {
	add := func(name string, value, shown json.RawMessage, l looseness) {
		all[prefix+"."+name] = leaf{value: value, shown: shown, replaces: replaces, looseness: l}
	}
	bound := func(name string, value float64, shown json.RawMessage) {
		if value > 0 {
			add(name, encode(value), shown, looseness{order: higherBound, rank: value})
		}
	}
	size := func(name string, bytes int64) { bound(name, float64(bytes), encode(units.BytesSize(float64(bytes)))) }
	list := func(name string, entries []string, o order) {
		add(name, encode(append([]string{}, entries...)), nil, looseness{order: o, entries: entries})
	}

	levels := []sdk.Level{sdk.LevelReadOnly, sdk.LevelWorkspaceWrite, sdk.LevelFull}
	add("level", encode(policy.Level), nil, looseness{order: higherRank, rank: float64(slices.Index(levels, policy.Level))})

	network, modes := policy.Network, []sdk.NetworkMode{sdk.NetworkNone, sdk.NetworkAllowlist, sdk.NetworkOpen}
	add("network.mode", encode(network.Mode), nil, looseness{order: higherRank, rank: float64(slices.Index(modes, network.Mode))})
	if network.Mode == sdk.NetworkAllowlist {
		list("network.allow", network.Allow, moreHosts)
	}
	if len(network.Deny) > 0 {
		list("network.deny", network.Deny, fewerEntries)
	}
	if len(policy.CAFiles) > 0 {
		add("network.ca_files", json.RawMessage(model.JSONText(policy.CAFiles)), encode(policy.CASummaries()), looseness{})
	}

	bound("limits.cpu", policy.Limits.CPU, nil)
	size("limits.memory", policy.Limits.Memory)
	bound("limits.pids", float64(policy.Limits.PIDs), nil)

	rules := policy.Exec
	if rules.Restricted {
		list("exec.allow", rules.Allow, moreEntries)
	}
	if len(rules.Deny) > 0 {
		list("exec.deny", rules.Deny, fewerEntries)
	}
	bound("exec.timeout", rules.Timeout.Seconds(), encode(rules.Timeout.String()))
	size("exec.output_limit", rules.OutputLimit)
	if rules.Serialize {
		bound("exec.serialize", 1, encode(true))
	}
}

// wideWarnings marks each policy of a spec that allows any name, and each wide credential.
func wideWarnings(spec model.Spec) (warnings []string) {
	const wide = `network.allow is wide: "*" lets it send anything to any public name; replace it with what ` + "`sbx network log --hcl` prints"
	if spec.Policy.Network.Wide() {
		warnings = append(warnings, wide)
	}
	if spec.SetupPolicy != nil && spec.SetupPolicy.Network.Wide() {
		warnings = append(warnings, "during setup, "+wide)
	}
	return append(warnings, wideCredentialWarnings(spec)...)
}

// enforcement says what enforces each rule of a spec's policy.
func enforcement(spec model.Spec, host sdk.Host) []Rule {
	var rules []Rule
	// Ports, caches and the workspace's path are not policy rules.
	enforced := spec.ForBackend()
	enforced.Ports, enforced.Caches, enforced.WorkspacePath = nil, nil, ""
	for _, capability := range enforced.Requires() {
		rules = append(rules, Rule{string(capability), host.Support(capability).Detail})
	}
	if len(spec.Credentials) > 0 || slices.ContainsFunc(spec.Setup, func(step model.Step) bool { return len(step.Credentials) > 0 }) {
		rules = append(rules, Rule{string(sdk.CapCredentials), host.Support(sdk.CapCredentials).Detail})
	}
	exec := spec.Policy.Exec
	if exec.Restricted || len(exec.Deny) > 0 {
		rules = append(rules, Rule{"exec.allow, deny", "sbx parses what it is asked to start: a guard rail, not a boundary"})
	}
	if exec.Timeout > 0 || exec.OutputLimit > 0 {
		rules = append(rules, Rule{"exec.timeout, output_limit", "sbx kills the command and all that it started"})
	}
	if exec.Serialize {
		rules = append(rules, Rule{"exec.serialize", "a lock in state"})
	}
	return rules
}
