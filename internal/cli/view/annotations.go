package view

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

// annotate repeats problems as GitHub Actions' workflow commands. The runner
// reads those from stderr too, which leaves stdout to the results.
func (v *View) annotate(problems diag.List) {
	if !v.Annotate {
		return
	}
	inData := strings.NewReplacer("%", "%25", "\n", "%0A")
	inProperty := strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C")
	var text strings.Builder
	for _, d := range problems {
		fmt.Fprintf(&text, "::%s title=%s", d.Severity, inProperty.Replace(termtext.Escape(d.Summary)))
		if at := d.Location; at != nil {
			fmt.Fprintf(&text, ",file=%s,line=%d", inProperty.Replace(termtext.Escape(v.inRepository(at.File))), at.Line)
			if at.Column > 0 {
				fmt.Fprintf(&text, ",col=%d,endColumn=%d", at.Column, max(at.Column, at.EndColumn-1))
			}
		}
		// The log shows the message alone, so it repeats the title.
		fmt.Fprintf(&text, "::%s\n", inData.Replace(termtext.EscapeLines(strings.TrimSpace(d.Summary+"\n"+d.Detail))))
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.printAbove(text.String())
}

// inRepository makes a path relative to the repository, as GitHub needs it, whichever folder sbx runs in.
func (v *View) inRepository(file string) string {
	absolute, err := filepath.Abs(file)
	if err != nil {
		return file
	}
	if relative, err := filepath.Rel(v.Repository, absolute); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return file
}
