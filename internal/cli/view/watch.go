package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace/changes"
)

type watchJSON struct {
	Type        string    `json:"type"`
	Time        time.Time `json:"time"`
	Path        string    `json:"path,omitempty"`
	Patch       string    `json:"patch,omitempty"`
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// Watch returns the options of a watch that shows its events.
func (v *View) Watch(address model.Address, patches bool) changes.WatchOptions {
	return changes.WatchOptions{
		Patches: patches, UTF8: v.JSON,
		Begun: func() { v.Notice(fmt.Sprintf("Watching %s. Interrupt to stop.", address)) },
		Unread: func(paths []string) {
			v.Notice("Warning: these paths cannot be read, so their changes are not shown: " + strings.Join(paths, ", "))
		},
		Event: func(e changes.Event) error {
			if v.JSON {
				v.emit(watchJSON{Type: string(e.Type()), Time: e.Time.UTC(), Path: e.Path(), Patch: e.Patch})
				return v.Out.Failure()
			}
			fmt.Fprintf(v.Out, "%s %s %s\n", e.Time.Format(time.TimeOnly), e.Type(), patch.Quote(e.Path()))
			to, flush := v.patchWriter()
			fmt.Fprint(to, e.Patch)
			flush()
			return v.Out.Failure()
		},
	}
}

// WatchEnded says why a watch cannot go on.
func (v *View) WatchEnded(problems diag.List) {
	if v.JSON {
		v.emitWith(problems, watchJSON{Type: "end", Time: time.Now().UTC(), Diagnostics: problems})
		return
	}
	v.diagnostics(problems)
}
