package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// emit writes one object, made of these parts.
func (v *View) emit(parts ...any) { fmt.Fprintln(v.Out, v.object(parts...)) }

func (v *View) object(parts ...any) string {
	if v.ensured != nil {
		parts = append(parts, jsonout.Field("sandbox", v.ensured))
	}
	return jsonout.Object(parts...)
}

// emitWith is emit for an object that holds problems.
func (v *View) emitWith(problems diag.List, parts ...any) {
	v.emit(parts...)
	v.annotate(problems)
}

// Ensured adds, to every JSON object from now on, what --ensure did.
func (v *View) Ensured(record model.Record, action plan.Action) {
	v.ensured = &jsonout.Member{ID: record.ID, Action: action, Address: record.Address}
}
