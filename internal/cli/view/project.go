package view

import (
	"fmt"
	"runtime"

	"github.com/sbx-provisioner/sbx/internal/diag"
)

type pathsJSON struct {
	header
	Files       []string  `json:"files"`
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// Initialized reports a new configuration.
func (v *View) Initialized(file string) {
	if v.JSON {
		v.emit(pathsJSON{header: newHeader(), Files: []string{file}})
		return
	}
	fmt.Fprintf(v.Out, "Wrote %s. Edit it, then run `sbx apply`.\n", escape(file))
}

// Formatted lists the files whose layout was, or would be, changed.
func (v *View) Formatted(files []string, problems diag.List) {
	if v.JSON {
		v.emit(pathsJSON{newHeader(), orEmpty(files), problems})
		return
	}
	for _, file := range files {
		fmt.Fprintln(v.Out, escape(file))
	}
	v.diagnostics(problems)
}

// Version reports the build.
func (v *View) Version(version string) {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if !v.JSON {
		fmt.Fprintf(v.Out, "sbx %s (%s, %s)\n", version, platform, runtime.Version())
		return
	}
	v.emit(struct {
		header
		Version  string `json:"version"`
		Platform string `json:"platform"`
		Go       string `json:"go"`
	}{newHeader(), version, platform, runtime.Version()})
}

// Script prints a completion script.
func (v *View) Script(script string) {
	if !v.JSON {
		fmt.Fprint(v.Out, script)
		return
	}
	v.emit(struct {
		header
		Script string `json:"script"`
	}{newHeader(), script})
}
