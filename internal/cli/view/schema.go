package view

import (
	"encoding/json"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
)

// Schema writes a JSON Schema, which is the same with --json.
func (v *View) Schema(schema json.RawMessage, warnings diag.List) {
	v.diagnostics(warnings)
	fmt.Fprint(v.Out, jsonout.Encode(schema, "  "))
}
