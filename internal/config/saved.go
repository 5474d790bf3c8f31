package config

import (
	"encoding/json"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
)

// Variables returns, for [Inputs.Saved], the value of each variable that can be
// stored. It names the others, which are sensitive or feed a secret.
func (c *Config) Variables() (saved map[string]json.RawMessage, withheld []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	feeds := map[*node]bool{} // the declarations that some secret is made from
	var add func(n *node)
	add = func(n *node) {
		if !feeds[n] && n.kind != kindSandbox {
			feeds[n] = true
			for _, need := range n.needs {
				add(need)
			}
		}
	}
	for e, owner := range c.secretExprs {
		sources := e.nodes
		if len(e.bound) > 0 {
			sources = owner.needs // each.value could be any of them
		}
		for _, n := range sources {
			add(n)
		}
	}
	saved = map[string]json.RawMessage{}
	for _, n := range c.declared[kindVariable] {
		value, err := ctyjson.Marshal(n.value, cty.DynamicPseudoType) // it fails for a sensitive value
		// The same text as a secret is that secret, wherever it came from.
		if n.variable.sensitive || feeds[n] || err != nil || c.secrets.scrub(string(value)) != string(value) {
			withheld = append(withheld, n.name)
			continue
		}
		saved[n.name] = value
	}
	return saved, withheld
}

func savedValue(encoded json.RawMessage) (cty.Value, error) {
	if hclscan.NestsTooDeep(encoded, hclscan.InExpression) {
		return cty.NilVal, hclscan.ErrTooDeep
	}
	return ctyjson.Unmarshal(encoded, cty.DynamicPseudoType)
}
