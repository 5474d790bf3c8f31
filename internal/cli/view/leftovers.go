package view

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/engine/gc"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type leftoversJSON struct {
	Owner  string         `json:"owner"`
	Own    bool           `json:"own"`
	Things []leftoverJSON `json:"things"`
	Remove string         `json:"remove"`
}

type leftoverJSON struct {
	Backend   string          `json:"backend"`
	Kind      gc.LeftoverKind `json:"kind"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	BackendID string          `json:"backend_id,omitempty"`
	Status    sdk.Status      `json:"status,omitempty"`
	Detail    string          `json:"detail,omitempty"`
	CreatedAt time.Time       `json:"created_at,omitzero"`
}

func newLeftoversJSON(all []gc.Leftovers) []leftoversJSON {
	objects := make([]leftoversJSON, len(all))
	for i, l := range all {
		objects[i] = leftoversJSON{Owner: l.Owner, Own: l.Own, Remove: l.Remove}
		for _, thing := range l.Things {
			objects[i].Things = append(objects[i].Things, leftoverJSON(thing))
		}
	}
	return objects
}

func (v *View) leftovers(all []gc.Leftovers) {
	for _, l := range all {
		whose := "They have another state's label. That state may have been deleted, or be in use by another user, machine, $SBX_HOME or $SBX_STATE: sbx cannot tell. If nobody needs them, remove them with:"
		if l.Own {
			whose = "They have this state's label, as after `sbx state rm`. Remove them with:"
		}
		v.say("\n%s\n", v.palette(v.Out).Paint(termtext.Bold, "Not in this state, of owner "+termtext.Escape(l.Owner)+":"))
		var rows [][]string
		for _, thing := range l.Things {
			since := "-"
			if !thing.CreatedAt.IsZero() {
				since = age(time.Since(thing.CreatedAt))
			}
			var backendID string
			if thing.BackendID != thing.ID {
				backendID = thing.BackendID
			}
			about := slices.DeleteFunc([]string{thing.Name, backendID, thing.Detail}, func(text string) bool { return text == "" })
			rows = append(rows, []string{thing.Backend, string(thing.Kind), cmp.Or(thing.ID, "-"), cmp.Or(string(thing.Status), "-"), since, strings.Join(about, "; ")})
		}
		termtext.WriteTable(v.Out, "  ", rows)
		v.say("%s\n  %s\n", whose, termtext.Escape(l.Remove))
	}
}
