package config

import (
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
	if network := b.child("network"); network != nil {
		if mode, ok := decode(s, network.attributes["mode"], choice(sdk.NetworkNone, sdk.NetworkOpen)); ok {
			policy.Network.Mode = mode
		}
	}
	if limits := b.child("limits"); limits != nil {
		policy.Limits.CPU, _ = decode(s, limits.attributes["cpu"], positive(field.number))
		policy.Limits.Memory, _ = decode(s, limits.attributes["memory"], positive(field.size))
		policy.Limits.PIDs, _ = decode(s, limits.attributes["pids"], positive(field.integer))
	}
	return policy
}

// policyValue is what policy.NAME gives, so that expressions can choose one.
func policyValue(name string) cty.Value {
	return cty.ObjectVal(map[string]cty.Value{"name": cty.StringVal(name)})
}

func (f field) policy(value cty.Value) model.Policy {
	name := "NAME"
	if ty := value.Type(); ty.IsObjectType() && ty.HasAttribute("name") {
		if n := f.nodes[nodeID{kindPolicy, f.text(value.GetAttr("name"))}]; n != nil {
			f.link(f.node, n)
			f.visit(n)
			return n.policy
		}
	} else if ty == cty.String && f.nodes[nodeID{kindPolicy, value.AsString()}] != nil {
		name = value.AsString()
	}
	if f.expr.doc.json {
		f.failf(`Refer to a policy block, as in "${policy.%s}".`, name)
	} else {
		f.failf("Refer to a policy block, without quotes: policy = policy.%s.", name)
	}
	return model.Policy{}
}
