package config_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// validator returns a function that checks JSON against the schema, and the schema's warnings.
func validator(t *testing.T, plugins config.Catalog) (func(text string) error, diag.List) {
	t.Helper()
	text, warnings := config.JSONSchema(t.Context(), plugins)
	var schema jsonschema.Schema
	must(0, json.Unmarshal(text, &schema))
	resolved := must(schema.Resolve(nil))
	return func(text string) error {
		var document any
		must(0, json.Unmarshal([]byte(text), &document))
		return resolved.Validate(document)
	}, warnings
}

func validateJSON(t *testing.T, text string) diag.List {
	t.Helper()
	source, inputs := project(t, files{"a.sbx.json": text, "m/sbx.hcl": `variable "size" {}`})
	return config.Validate(t.Context(), source, inputs)
}

func TestSchemaAgreesWithValidate(t *testing.T) {
	validate, warnings := validator(t, &catalog{})
	equal(t, len(warnings), 0)
	box := func(body string) string { return `{"sandbox": {"a": {` + body + `}}}` }
	docker := func(body string) string { return box(`"backend": "docker", "config": {"docker": {` + body + `}}`) }
	for text, valid := range map[string]bool{
		`{}`: true,
		`{"$schema": "sbx.schema.json", "//": "a comment"}`:                               true,
		`{"sandbox": [{"a": {}}, {"b": [{"//": 1}]}], "locals": [{"a": [1]}, {"b": {}}]}`: true,
		`{"sandbox": {"a": null}, "project": null}`:                                       true,
		`{"sandbox": null}`:                      false,
		`{"sandbox": {}}`:                        false,
		`[{}]`:                                   false,
		`{"sandboxes": {}}`:                      false,
		`{"sandbox": {"a": 1}}`:                  false,
		`{"sandbox": [{"a": [{"comand": ""}]}]}`: false,
		`{"output": {"o": {}}}`:                  false,
		`{"variable": {"v": {"type": "list(string)", "default": [], "validation": [{"condition": "${var.v != null}", "error_message": "a"}]}}}`: true,

		`{"moved": [{"from": "sandbox.a[0]", "to": "module.m[\"k\"].sandbox.a"}]}`:         true,
		`{"moved": {"from": "a", "to": "sandbox.b"}}`:                                      false,
		`{"module": {"m": {"source": "./m", "count": 2, "size": [1], "//": "a comment"}}}`: true,
		`{"module": {"m": {"size": 1}}}`:                                                   false,

		box(`"count": "${1 + 1}", "command": ["a", 1], "env": {"A": true, "B": null}, "description": null`):        true,
		box(`"count": "2", "lifecycle": {"ttl": "1d12h", "ignore_changes": ["env.A"], "prevent_destroy": "true"}`): true,
		box(`"$schema": "a"`):                     false,
		box(`"env": {"A": []}`):                   false,
		box(`"lifecycle": {"ttl": 60}`):           false,
		box(`"hook": {"on_ready": {"run": "a"}}`): true,
		box(`"hook": {"on_redy": {"run": "a"}}`):  false,
		box(`"port": {"p": {"port": 70000}}`):     false,

		box(`"dynamic": {"port": {"for_each": {"p": 80}, "labels": ["${port.key}"], "content": {"port": "${port.value}"}}}`): true,
		box(`"dynamic": {"port": {"for_each": {"p": 80}, "labels": ["p"], "content": {"prot": 80}}}`):                        false,
		box(`"dynamic": {"port": {"for_each": {"p": 80}, "content": {"port": 80}}}`):                                         false,
		box(`"dynamic": {"lifecycle": {"for_each": [1], "content": {}}}`):                                                    false,

		docker(`"image": "a", "pull": "never", "shm": "1 GiB", "grace": "1.5s", "args": ["a"], "tags": {"a": "b"}`): true,
		docker(`"image": "a", "build": {"context": "."}, "volumes": [{"target": "/a", "copies": 2}]`):               true,
		docker(`"image": "a", "dynamic": {"build": {"for_each": [1], "content": {"context": "."}}}`):                true,
		docker(``):                                         false,
		docker(`"image": "a", "pull": "often"`):            false,
		docker(`"image": "a", "shm": 1024`):                false,
		docker(`"image": "a", "build": {}`):                false,
		docker(`"image": "a", "volumes": [{"copies": 2}]`): false,
		docker(`"image": "a"}}, "service": {"s": {"preset": "redis", "config": {"docker": {"image": "a"}}`):    true,
		docker(`"image": "a"}}, "service": {"s": {"preset": "redis", "config": {"docker": {"pull": "never"}}`): false,
		box(`"config": {"elsewhere": {"any": 1}}`):                                                             true,

		`{"backend": {"docker": {"host": "a"}}}`:                               true,
		`{"backend": {"docker": {"unconfined": true}}}`:                        false,
		`{"backend": {"docker": {"plugin": "localproc", "unconfined": true}}}`: true,
		`{"backend": {"mine": {"plugin": "docker", "host": "a"}}}`:             true,
		`{"backend": {"mine": {"plugin": "docker", "hots": "a"}}}`:             false,
	} {
		if err := validate(text); (err == nil) != valid {
			t.Errorf("the schema is wrong about %s: %v", text, err)
		}
		if problems := validateJSON(t, text); problems.HasErrors() == valid {
			t.Errorf("sbx disagrees about %s: %v", text, problems)
		}
	}
}

// Each attribute gets each of these values, on a line of its own. If the schema refuses
// one, sbx must too.
func TestSchemaRefusesNothingThatSbxTakes(t *testing.T) {
	validate, _ := validator(t, &catalog{})
	probes := []string{`"x"`, `7`, `0.5`, `true`, `["x"]`, `[["x"]]`, `{"x": "y"}`, `"90s"`, `"1g"`}
	for _, a := range config.Attributes() {
		if !a.Typed {
			t.Errorf("%s has no entry in attributeTypes, in jsonschema_types.go", a.Name)
			continue
		}
		if err := validate(fmt.Sprintf(a.File, `"${x}"`)); err != nil {
			t.Errorf("%s: %v", a.File, err)
		}
		refused := 0
		for _, probe := range probes {
			text := fmt.Sprintf(a.File, probe)
			if validate(text) == nil {
				continue
			}
			refused++
			problems := validateJSON(t, text)
			at := slices.IndexFunc(problems, func(d diag.Diagnostic) bool { return d.Location != nil && d.Location.Line == 2 })
			if at < 0 {
				t.Errorf("only the schema refuses %s", text)
				continue
			}
			// The decoder lists its choices, and the schema must have them all.
			if list, isChoice := strings.CutPrefix(problems[at].Detail, `It must be "`); isChoice {
				list, _, _ = strings.Cut(list, ".")
				for i, choice := range strings.Split(list, `"`) {
					if i%2 == 0 && choice != "" && validate(fmt.Sprintf(a.File, `"`+choice+`"`)) != nil {
						t.Errorf("the schema of %s lacks %q", a.Name, choice)
					}
				}
			}
		}
		if refused == 0 && a.Name != "output.value" && a.Name != "variable.default" {
			t.Errorf("the schema of %s takes anything", a.Name)
		}
	}
}

type brokenDocker struct{ catalog }

func (c *brokenDocker) Describe(ctx context.Context, name string) (sdk.Description, error) {
	if name == "docker" {
		return sdk.Description{}, errors.New("it has crashed")
	}
	return c.catalog.Describe(ctx, name)
}

func TestSchemaLeavesABrokenPluginOpen(t *testing.T) {
	validate, warnings := validator(t, &brokenDocker{})
	wantOne(t, warnings, "crashed")
	equal(t, warnings.HasErrors(), false)
	equal(t, validate(`{"backend": {"docker": {"any": 1}}}`) == nil, true)
	equal(t, validate(`{"backend": {"localproc": {"any": 1}}}`) == nil, false)
}
