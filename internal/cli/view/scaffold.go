package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/scaffold"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// Scaffolded reports a new plugin's module.
func (v *View) Scaffolded(module scaffold.Module) {
	if !v.JSON {
		fmt.Fprintf(v.Out, "Wrote %s, with the SDK in %s.\nNext: cd %[1]s && go test && go install\n", module.Dir, termtext.Escape(module.SDK))
		return
	}
	v.emit(struct {
		Path  string   `json:"path"`
		Files []string `json:"files"`
		SDK   string   `json:"sdk"`
	}{module.Dir, module.Files, module.SDK})
}
