package config

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/hclscan"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

var credentialShape = &shape{
	name: "credential", label: "variable", dynamic: true,
	attributes: []attribute{{"value", required | secret}, {"hosts", required}, {"methods", 0}, {"paths", 0}},
}

// decodeCredentials reads those of a sandbox or of a step, whose other variables are given.
func (s scope) decodeCredentials(parent *block, variables ...map[string]string) (credentials []model.Credential, values map[string]string) {
	names := labelSet{}
	for b := range s.instances(parent, "credential") {
		failures := s.failures
		binding := sdk.Binding{Name: b.label}
		value, hasValue := decode(b.scope, b.attributes["value"], field.credentialValue)
		hosts, hasHosts := decode(b.scope, b.attributes["hosts"], field.hostRules)
		binding.Hosts = hosts
		binding.Methods, _ = decode(b.scope, b.attributes["methods"], field.limitingSet)
		binding.Paths, _ = decode(b.scope, b.attributes["paths"], field.limitingSet)
		if err := binding.Check(); err != nil && hasHosts && s.failures == failures {
			b.errorf(b.header, fmt.Sprintf("Invalid credential %q", b.label), "%s", diag.Sentence(err.Error()))
		}
		if _, taken := model.Merge(variables...)[b.label]; taken {
			b.errorf(b.header, "Variable set twice", "%q is a credential, and is in env or secrets too. Keep one of them.", b.label)
		}
		valid := hclscan.ValidVariableName(b.label) && !slices.Contains(reservedVariables, b.label)
		if names.add(b, b.label, valid, "It is the name of a variable that sbx does not set: letters, digits and _, with no digit first.") && hasValue && hasHosts {
			credentials = append(credentials, model.Credential{Binding: binding})
			put(&values, b.label, value)
		}
	}
	slices.SortFunc(credentials, func(a, b model.Credential) int { return cmp.Compare(a.Name, b.Name) })
	return credentials, values
}

// FilesHolding returns the real paths of the files that were read and have a text in them, sorted.
func (c *Config) FilesHolding(text string) (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for path, content := range c.read {
		if bytes.Contains(content, []byte(text)) {
			paths = append(paths, hostpath.Real(path))
		}
	}
	slices.Sort(paths)
	return paths
}

func (c *Config) noteRead(path string, content []byte) { put(&c.read, path, content) }

// credentialValue drops what a file or a command's output has around a token.
func (f field) credentialValue(value cty.Value) string {
	text := strings.TrimSpace(strings.TrimPrefix(f.word(value), "\ufeff"))
	if err := sdk.CheckCredentialValue(text); err != nil {
		f.failf("It cannot be a credential: %v.", err)
	}
	return text
}

// limitingSet reads a list for which being left out means anything.
func (f field) limitingSet(value cty.Value) []string {
	entries := f.words(value)
	if len(entries) == 0 {
		f.failf("An empty list would allow nothing. Leave it out to allow any.")
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}
