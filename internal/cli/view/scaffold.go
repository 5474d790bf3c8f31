package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/scaffold"
)

// Scaffolded reports a new plugin's module.
func (v *View) Scaffolded(module scaffold.Module) {
	if !v.JSON {
		fmt.Fprintf(v.Out, "Wrote %s, with the SDK in %s.\nNext: cd %[1]s && go test && go install\n", module.Dir, escape(module.SDK))
		return
	}
	v.emit(struct {
		header
		Path  string   `json:"path"`
		Files []string `json:"files"`
		SDK   string   `json:"sdk"`
	}{newHeader(), module.Dir, module.Files, module.SDK})
}
