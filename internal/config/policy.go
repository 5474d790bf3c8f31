package config

import (
	"cmp"
	"errors"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func defaultPolicy() model.Policy {
	return model.Policy{Policy: sdk.Policy{Network: sdk.Network{Mode: sdk.NetworkNone}}}
}

func (s scope) decodePolicy() model.Policy {
	b, policy := s.node.block, defaultPolicy()
	policy.Level, _ = decode(s, b.attributes["level"], choice(sdk.LevelReadOnly, sdk.LevelWorkspaceWrite, sdk.LevelFull))
	if policy.Level == sdk.LevelFull {
		field{scope: s, expr: b.attributes["level"], failed: new(bool)}.requirePassed("level", cty.StringVal(string(policy.Level)))
	}
	if network := b.child("network"); network != nil {
		policy.Network = s.decodeNetwork(network)
		policy.CAFiles, _ = decode(s, network.attributes["ca_files"], field.caFiles)
	}
	if rules := b.child("exec"); rules != nil {
		policy.Exec = s.decodeExec(rules)
	}
	if limits := b.child("limits"); limits != nil {
		policy.Limits.CPU, _ = decode(s, limits.attributes["cpu"], positive(field.number))
		policy.Limits.Memory, _ = decode(s, limits.attributes["memory"], positive(field.size))
		policy.Limits.PIDs, _ = decode(s, limits.attributes["pids"], positive(field.integer))
	}
	return policy
}

func (s scope) decodeNetwork(b *block) sdk.Network {
	failures := s.failures
	mode, _ := decode(s, b.attributes["mode"], choice(sdk.NetworkNone, sdk.NetworkAllowlist, sdk.NetworkOpen))
	explained := s.failures > failures || s.isUnresolved(b.attributes["mode"])
	rules := func(name string) []string {
		list, _ := decode(s, b.attributes[name], field.hostRules)
		if len(list) > 0 && mode != sdk.NetworkAllowlist && !explained {
			s.errorf(b.attributes[name].Range(), "Network rules with no allowlist", `%s has no effect unless mode = "allowlist". Set that, or remove the rules.`, name)
		}
		return list
	}
	return sdk.Network{Mode: cmp.Or(mode, sdk.NetworkNone), Allow: rules("allow"), Deny: rules("deny")}
}

// hostRules are a set, so reordering them is not a change.
func (f field) hostRules(value cty.Value) []string {
	rules := f.words(value)
	for _, rule := range rules {
		if err := sdk.CheckHostRule(rule); err != nil {
			f.failf("%v.", err)
		}
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

func (s scope) decodeExec(b *block) (rules model.ExecRules) {
	rules.Allow, rules.Restricted = decode(s, b.attributes["allow"], field.words)
	rules.Deny, _ = decode(s, b.attributes["deny"], field.words)
	rules.Timeout, _ = decode(s, b.attributes["timeout"], positive(field.duration))
	rules.OutputLimit, _ = decode(s, b.attributes["output_limit"], positive(field.size))
	rules.Serialize, _ = decode(s, b.attributes["serialize"], field.boolean)
	return rules
}

// policyValue is what policy.NAME gives, so that expressions can choose one.
func policyValue(name string) cty.Value {
	return cty.ObjectVal(map[string]cty.Value{"name": cty.StringVal(name)})
}

func (f field) policy(value cty.Value) model.Policy {
	name := "NAME"
	if ty := value.Type(); ty.IsObjectType() && ty.HasAttribute("name") {
		if n := f.nodes[nodeID{kindPolicy, f.text(value.GetAttr("name"))}]; n != nil {
			if !f.mayUsePolicy(n) {
				f.refuse(errors.New("a policy must be the module's own, or one that the caller has passed in"))
			}
			f.link(f.node, n)
			f.visit(n)
			return n.policy
		}
	} else if ty == cty.String && f.nodes[f.node.in.id(kindPolicy, value.AsString())] != nil {
		name = value.AsString()
	}
	if f.expr.doc.json {
		f.failf(`Refer to a policy block, as in "${policy.%s}".`, name)
	} else {
		f.failf("Refer to a policy block, without quotes: %s = policy.%s.", f.expr.name, name)
	}
	return model.Policy{}
}
