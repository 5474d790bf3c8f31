package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// Answer shows the value of an expression.
func (v *View) Answer(text string, value model.Output) {
	if v.JSON {
		v.emit(value)
		return
	}
	fmt.Fprintln(v.Out, termtext.EscapeLines(text))
}
