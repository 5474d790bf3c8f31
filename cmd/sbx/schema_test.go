//go:build linux

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// jsonForm writes a body as a *.sbx.json file would.
func jsonForm(body *hclsyntax.Body, src []byte) map[string]any {
	object := map[string]any{}
	for name, a := range body.Attributes {
		object[name] = jsonValue(a.Expr, src, slices.Contains([]string{"type", "iterator", "ignore_changes"}, name))
	}
	for _, block := range body.Blocks {
		content := jsonForm(block.Body, src)
		for _, label := range slices.Backward(block.Labels) {
			content = map[string]any{label: content}
		}
		earlier, _ := object[block.Type].([]any)
		object[block.Type] = append(earlier, content)
	}
	return object
}

func jsonValue(e hclsyntax.Expression, src []byte, static bool) any {
	if tuple, ok := e.(*hclsyntax.TupleConsExpr); ok {
		elements := []any{}
		for _, element := range tuple.Exprs {
			elements = append(elements, jsonValue(element, src, static))
		}
		return elements
	}
	text := string(e.Range().SliceBytes(src))
	switch value, problems := e.Value(nil); {
	case static:
		return text
	case problems.HasErrors():
		return "${" + text + "}"
	default:
		return ctyjson.SimpleJSONValue{Value: value}
	}
}

func TestSchemaTakesTheManualAndTheExamples(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(filepath.Join(binDir, "sbx"), "schema")
	cmd.Env = []string{"HOME=" + t.TempDir()}
	text, err := cmd.Output()
	var schema jsonschema.Schema
	if err != nil || json.Unmarshal(text, &schema) != nil {
		t.Fatalf("%v: %s", err, text)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(src string) error {
		file, problems := hclsyntax.ParseConfig([]byte(src), "sbx.hcl", hcl.InitialPos)
		if problems.HasErrors() {
			return problems
		}
		text, err := json.Marshal(jsonForm(file.Body.(*hclsyntax.Body), file.Bytes))
		var document any
		if err != nil || json.Unmarshal(text, &document) != nil {
			t.Fatalf("%v: %s", err, text)
		}
		return resolved.Validate(document)
	}
	const docker = "sandbox \"a\" {\n  config \"docker\" { image = \"a\" }\n}\n"
	if validate(strings.Replace(docker, "image", "imag", 1)) == nil {
		t.Error("a mistake in a plugin's settings passes")
	}
	configurations := []string{docker}
	for _, page := range manualPages(t) {
		for _, block := range regexp.MustCompile("(?ms)^```hcl\n(.*?)^```").FindAllStringSubmatch(page, -1) {
			configurations = append(configurations, block[1])
		}
	}
	examples, _ := filepath.Glob("../../examples/*.hcl") // these patterns are well formed
	below, _ := filepath.Glob("../../examples/*/sbx.hcl")
	for _, name := range append(examples, below...) {
		src, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		configurations = append(configurations, string(src))
	}
	for _, src := range configurations {
		if err := validate(src); err != nil {
			t.Errorf("%s\n%v", src, err)
		}
	}
	if t.Logf("%d configurations", len(configurations)); len(examples) == 0 || len(configurations) < 2*len(examples) {
		t.Error("the examples or the manual were not found")
	}
}
