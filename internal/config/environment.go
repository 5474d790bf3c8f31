package config

import (
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/budget"
	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// environment is the value of env or of secrets.
type environment struct{ plain, secret map[string]string }

// decodeEnvironment reads the env and secrets of a sandbox or of a step.
func (s scope) decodeEnvironment(b *block) (plain, secrets map[string]string) {
	env, _ := decode(s, b.attributes["env"], field.environment)
	declared, _ := decode(s, b.attributes["secrets"], field.environment)
	var both []string
	for name := range declared.secret {
		_, isPlain := env.plain[name]
		if _, isSecret := env.secret[name]; (isPlain || isSecret) && name != model.Unknown {
			both = append(both, name)
		}
	}
	if len(both) > 0 {
		s.errorf(b.attributes["secrets"].Range(), "Variable set twice", "%q is in both env and secrets. Keep one of them.", slices.Min(both))
	}
	if len(env.secret) == 0 {
		return env.plain, declared.secret
	}
	return env.plain, model.Merge(env.secret, declared.secret)
}

func (f field) environment(value cty.Value) (env environment) {
	set := func(name, text string, sensitive bool) {
		if sensitive || f.expr.has(hidden) {
			put(&env.secret, name, text)
		} else {
			put(&env.plain, name, text)
		}
	}
	entries, ok := f.entries(value)
	if !ok {
		set(model.Unknown, model.Unknown, value.IsMarked())
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		shown := strconv.Quote(name)
		if value.IsMarked() {
			shown = "A key of this sensitive map"
		}
		switch {
		case !hclscan.ValidVariableName(name):
			f.errorf(f.keyRange(name), "Invalid variable name", "%s must be letters, digits and _, and not start with a digit.", shown)
		case slices.Contains(reservedVariables, name):
			f.errorf(f.keyRange(name), "Reserved variable name", "sbx sets %s itself. Choose another name.", name)
		}
		set(name, f.text(entries[name]), entries[name].IsMarked())
	}
	return env
}

// keyRange is where a key is written, or else where its map is.
func (f field) keyRange(name string) hcl.Range {
	pairs, _ := hcl.ExprMap(f.expr.Expression)
	for _, pair := range pairs {
		if key, _ := new(budget.Budget).Evaluate(pair.Key, nil); key.RawEquals(cty.StringVal(name)) {
			return pair.Key.Range()
		}
	}
	return f.expr.Range()
}
