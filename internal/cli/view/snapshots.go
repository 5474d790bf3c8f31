package view

import (
	"cmp"
	"fmt"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

type snapshotJSON struct {
	ID        string             `json:"id"`
	Name      string             `json:"name"`
	Kind      model.SnapshotKind `json:"kind"`
	Status    model.Phase        `json:"status"`
	Address   model.Address      `json:"address"`
	Instance  string             `json:"instance"`
	Backend   string             `json:"backend"`
	Size      int64              `json:"size,omitempty"`
	CreatedAt time.Time          `json:"created_at"`
	UsedAt    time.Time          `json:"used_at"`
}

func newSnapshotJSON(s model.Snapshot) snapshotJSON {
	return snapshotJSON{s.ID, s.Name, s.Kind, s.Phase, s.Of.Address, s.Of.Key, s.Of.Spec.Backend.Name, s.Size, s.CreatedAt, s.UsedAt}
}

// Snapshot reports a snapshot that was just taken.
func (v *View) Snapshot(s model.Snapshot) {
	if v.JSON {
		v.emit(newSnapshotJSON(s))
		return
	}
	fmt.Fprintln(v.Out, s.Label())
}

// Snapshots lists snapshots.
func (v *View) Snapshots(snapshots []model.Snapshot) {
	rows := [][]string{{"ID", "NAME", "KIND", "STATUS", "SANDBOX", "INSTANCE", "BACKEND", "SIZE", "AGE"}}
	for _, s := range snapshots {
		size := "-"
		if s.Size > 0 {
			size = units.BytesSize(float64(s.Size))
		}
		rows = append(rows, []string{
			s.ID, cmp.Or(s.Name, "-"), string(s.Kind), string(s.Phase), s.Of.Address.Short(), s.Of.Key, s.Of.Spec.Backend.Name, size, age(time.Since(s.CreatedAt)),
		})
	}
	switch {
	case v.JSON:
		v.emit(jsonout.Field("snapshots", each(snapshots, newSnapshotJSON)))
	case len(snapshots) == 0:
		v.Notice("No snapshots. `sbx snapshot create NAME` takes one.")
	default:
		termtext.WriteTable(v.Out, "", rows)
	}
}

// Copy reports a sandbox that was made from a snapshot.
func (v *View) Copy(record model.Record) {
	if v.JSON {
		v.emit(jsonout.Field("sandbox", newSandboxJSON(model.Observed{Record: record, Status: model.StatusRunning})))
		return
	}
	v.say("%s\n", termtext.Escape(fmt.Sprintf("%s is ready in instance %s, with the id %s.", record.Address, record.Key, record.ID)))
}
