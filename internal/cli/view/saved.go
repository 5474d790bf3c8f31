package view

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/recovery"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

type savedJSON struct {
	ID        string          `json:"id"`
	Address   string          `json:"address"`
	Instance  string          `json:"instance"`
	Reason    recovery.Reason `json:"reason"`
	CreatedAt time.Time       `json:"created_at"`
	Files     int             `json:"files"`
	Commits   int             `json:"commits"`
}

// SavedWork lists entries, and says how many others there are.
func (v *View) SavedWork(entries []recovery.Entry, others int) {
	objects := make([]savedJSON, len(entries))
	rows := [][]string{{"ID", "SANDBOX", "INSTANCE", "REASON", "FILES", "COMMITS", "SIZE", "AGE", "PROJECT"}}
	oneProject := true
	for i, e := range entries {
		objects[i] = savedJSON{e.ID, e.Address, e.Instance, e.Reason, e.CreatedAt.UTC().Truncate(time.Millisecond), e.Files, e.Commits()}
		rows = append(rows, []string{
			e.ID, cmp.Or(shortAddress(e.Address), e.SandboxID, "-"), cmp.Or(e.Instance, "-"), string(e.Reason),
			strconv.Itoa(e.Files), strconv.Itoa(e.Commits()), units.BytesSize(float64(e.Size)), age(time.Since(e.CreatedAt)), cmp.Or(e.Folder, "-"),
		})
		oneProject = oneProject && e.Folder == entries[0].Folder
	}
	for i, row := range rows {
		if oneProject {
			rows[i] = row[:len(row)-1]
		}
	}
	switch {
	case v.JSON:
		v.emit(jsonout.Field("saved", objects))
		return
	case len(entries) == 0:
		v.Notice("No work is saved.")
	default:
		termtext.WriteTable(v.Out, "", rows)
	}
	if others > 0 {
		v.Notice(fmt.Sprintf("Other projects have %d more, which --all lists.", others))
	}
}

func shortAddress(text string) string {
	var address model.Address
	if address.UnmarshalText([]byte(text)) != nil {
		return text
	}
	return address.Short()
}
