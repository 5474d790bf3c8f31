package view

import (
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/model"
)

type recordJSON struct {
	model.Record
	Spec specJSON `json:"spec"`
}

type recordsJSON struct {
	header
	Records []recordJSON `json:"records"`
}

func newRecordsJSON(records []model.Record) recordsJSON {
	objects := make([]recordJSON, len(records))
	for i, record := range records {
		objects[i] = recordJSON{record, newSpecJSON(record.Spec)}
	}
	return recordsJSON{newHeader(), objects}
}

// Records prints state, which is JSON for people too.
func (v *View) Records(records []model.Record) {
	if v.JSON {
		v.emit(newRecordsJSON(records))
		return
	}
	fmt.Fprint(v.Out, encode(newRecordsJSON(records), "  "))
}

// Forgotten reports records that were removed from state.
func (v *View) Forgotten(records []model.Record) {
	if v.JSON {
		v.emit(newRecordsJSON(records))
		return
	}
	for _, record := range records {
		v.say("Forgot %s [id=%s]. The sandbox itself was not touched.\n", escape(record.Address.String()), escape(record.ID))
	}
}
