package view

import (
	"fmt"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

func (v *View) emit(object any) { fmt.Fprint(v.Out, v.line(object)) }

func (v *View) line(object any) string {
	line := jsonout.Encode(object, "")
	if v.ensured != nil {
		line = strings.TrimSuffix(line, "}\n") + `,"sandbox":` + jsonout.Inline(v.ensured) + "}\n"
	}
	return line
}

// emitWith is emit for an object that holds problems.
func (v *View) emitWith(problems diag.List, object any) {
	v.emit(object)
	v.annotate(problems)
}

// Ensured adds, to every JSON object from now on, what --ensure did.
func (v *View) Ensured(record model.Record, action plan.Action) {
	v.ensured = &jsonout.Member{ID: record.ID, Action: action, Address: record.Address}
}
