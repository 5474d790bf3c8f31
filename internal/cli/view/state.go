package view

import (
	"encoding/json"
	"fmt"

	"github.com/sbx-provisioner/sbx/internal/engine/relocate"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

type recordJSON struct {
	model.Record
	Spec specJSON `json:"spec"`
}

func newRecordsJSON(records []model.Record) any {
	return jsonout.Field("records", each(records, func(r model.Record) recordJSON { return recordJSON{r, newSpecJSON(r.Spec)} }))
}

// Records prints state. It is JSON even without --json.
func (v *View) Records(records []model.Record) {
	if v.JSON {
		v.emit(newRecordsJSON(records))
		return
	}
	fmt.Fprint(v.Out, jsonout.Encode(json.RawMessage(jsonout.Object(newRecordsJSON(records))), "  "))
}

// Forgotten reports records that were removed from state.
func (v *View) Forgotten(records []model.Record) {
	if v.JSON {
		v.emit(newRecordsJSON(records))
		return
	}
	for _, record := range records {
		v.say("Forgot %s [id=%s]. The sandbox itself was not touched.\n", termtext.Escape(record.Address.String()), termtext.Escape(record.ID))
	}
}

// Relocated reports the records that were moved to a folder's new path.
func (v *View) Relocated(moved relocate.Result) {
	if v.JSON {
		v.emit(newRecordsJSON(moved.Records), jsonout.Field("snapshots", each(moved.Snapshots, newSnapshotJSON)))
		return
	}
	for _, record := range moved.Records {
		v.say("%s\n", termtext.Escape(fmt.Sprintf("Moved %s of instance %q [id=%s].", record.Address, record.Key, record.ID)))
	}
	for _, snapshot := range moved.Snapshots {
		v.say("Moved the snapshot %s.\n", termtext.Escape(snapshot.Label()))
	}
	v.say("%s\n", termtext.Escape(fmt.Sprintf("What was recorded for %s now belongs to %s.", moved.From, moved.To)))
}
