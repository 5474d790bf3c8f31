package config

import (
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

// Format returns src in the canonical layout, as UTF-8 with LF line ends. A
// JSON file is checked, and keeps its layout.
func Format(name string, src []byte) ([]byte, diag.List) {
	r := &run{Config: newConfig(Source{}, Inputs{})}
	doc, body := r.parse(name, "", src, configurationFile)
	switch {
	case body == nil:
		return nil, r.diagnostics()
	case doc.json:
		return doc.src, nil
	default:
		return hclwrite.Format(doc.src), nil
	}
}
