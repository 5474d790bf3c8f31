package view

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type refusalJSON struct {
	Time   time.Time `json:"time"`
	Target string    `json:"target"`
	Reason string    `json:"reason"`
	Add    []string  `json:"add"`
	Count  int       `json:"count"`
}

func newRefusalsJSON(refusals []sdk.Refusal) []refusalJSON {
	objects := make([]refusalJSON, len(refusals))
	for i, r := range refusals {
		objects[i] = refusalJSON{r.Time.UTC(), r.Target, r.Reason, jsonout.OrEmpty(r.Add), r.Count}
	}
	return objects
}

// refusals lists what the network's rules stopped, and the lines that would let it through.
func (v *View) refusals(refusals []sdk.Refusal) {
	if len(refusals) == 0 {
		return
	}
	fmt.Fprint(v.Out, "\n  Recently refused:\n")
	var rows [][]string
	var lines []string
	for _, r := range refusals {
		rows = append(rows, []string{age(time.Since(r.Time)) + " ago", r.Target, strconv.Itoa(r.Count) + "×", r.Reason})
		for _, entry := range r.Add {
			lines = append(lines, "    "+termtext.Escape(strconv.Quote(entry))+",\n")
		}
	}
	termtext.WriteTable(v.Out, "    ", rows)
	if len(lines) > 0 {
		slices.Sort(lines)
		fmt.Fprint(v.Out, "\n  To allow those that you trust, add to network.allow:\n", strings.Join(slices.Compact(lines), ""))
	}
}
