package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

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
	return s.decodeVariables(b, field.environment)
}

// decodeServiceEnvironment also takes names such as discovery.type, which images read, from a service that can have one.
func (s scope) decodeServiceEnvironment(b *block) (plain, secrets map[string]string) {
	if b.child("config") == nil {
		return s.decodeEnvironment(b)
	}
	return s.decodeVariables(b, func(f field, value cty.Value) environment {
		return f.variables(value, strings.NewReplacer(".", "_", "-", "_").Replace)
	})
}

func (s scope) decodeVariables(b *block, read func(field, cty.Value) environment) (plain, secrets map[string]string) {
	env, _ := decode(s, b.attributes["env"], read)
	declared, _ := decode(s, b.attributes["secrets"], read)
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

func (f field) environment(value cty.Value) environment { return f.variables(value, strings.Clone) }

// variables judges each name by what asChecked makes of it.
func (f field) variables(value cty.Value, asChecked func(name string) string) (env environment) {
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
		case !hclscan.ValidVariableName(asChecked(name)):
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
