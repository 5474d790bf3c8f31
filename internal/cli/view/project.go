package view

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/sbx-provisioner/sbx/internal/convert"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/scaffold"
	"github.com/sbx-provisioner/sbx/internal/termtext"
	"github.com/sbx-provisioner/sbx/sdk"
)

type pathsJSON struct {
	Files       []string  `json:"files"`
	Diagnostics diag.List `json:"diagnostics,omitempty"`
}

// Initialized reports a new configuration, and the command that it has for tests, if any.
func (v *View) Initialized(file, test string) {
	if v.JSON {
		v.emit(pathsJSON{Files: []string{file}})
		return
	}
	if test != "" {
		v.say("Wrote %s. `sbx run dev` runs: %s\n", termtext.Escape(file), termtext.Escape(test))
		return
	}
	v.say("Wrote %s. Edit it, then run `sbx apply`.\n", termtext.Escape(file))
}

// Converted reports a configuration that was made from another tool's, and what that had beyond it.
func (v *View) Converted(file string, leftOut []convert.Omission) {
	for _, essential := range []bool{false, true} {
		if list := convert.Describe(leftOut, essential); list != "" {
			v.Notice(list)
		}
	}
	if !v.JSON {
		v.Initialized(file, "")
		return
	}
	v.emit(struct {
		Files   []string           `json:"files"`
		LeftOut []convert.Omission `json:"left_out"`
	}{[]string{file}, jsonout.OrEmpty(leftOut)})
}

// Formatted lists the files whose layout was, or would be, changed.
func (v *View) Formatted(files []string, problems diag.List) {
	if v.JSON {
		v.emitWith(problems, pathsJSON{jsonout.OrEmpty(files), problems})
		return
	}
	for _, file := range files {
		fmt.Fprintln(v.Out, termtext.Escape(file))
	}
	v.diagnostics(problems)
}

// Version reports the build.
func (v *View) Version(version string) {
	build := struct {
		Version     string `json:"version"`
		Commit      string `json:"commit,omitempty"`
		CommittedAt string `json:"committed_at,omitempty"`
		Modified    bool   `json:"modified,omitempty"`
		Platform    string `json:"platform"`
		Go          string `json:"go"`
		Protocol    int    `json:"plugin_protocol"`
	}{Version: version, Platform: runtime.GOOS + "/" + runtime.GOARCH, Go: runtime.Version(), Protocol: sdk.ProtocolVersion}
	if info, ok := debug.ReadBuildInfo(); ok {
		settings := map[string]string{}
		for _, setting := range info.Settings {
			settings[setting.Key] = setting.Value
		}
		build.Commit, build.CommittedAt, build.Modified = settings["vcs.revision"], settings["vcs.time"], settings["vcs.modified"] == "true"
	}
	if v.JSON {
		v.emit(build)
		return
	}
	fmt.Fprintf(v.Out, "sbx %s (%s, %s, plugin protocol %d)\n", version, build.Platform, build.Go, build.Protocol)
	if build.Commit != "" {
		fmt.Fprintf(v.Out, "commit %.12s of %s%s\n", build.Commit, build.CommittedAt, map[bool]string{true: ", with changes"}[build.Modified])
	}
}

// Script prints a completion script.
func (v *View) Script(script string) {
	if !v.JSON {
		fmt.Fprint(v.Out, script)
		return
	}
	v.emit(jsonout.Field("script", script))
}

// Scaffolded reports a new plugin's module.
func (v *View) Scaffolded(module scaffold.Module) {
	if !v.JSON {
		fmt.Fprintf(v.Out, "Wrote %s, with the SDK in %s.\nNext: cd %[1]s && go test && go install\n", module.Dir, termtext.Escape(module.SDK))
		return
	}
	v.emit(struct {
		Path  string   `json:"path"`
		Files []string `json:"files"`
		SDK   string   `json:"sdk"`
	}{module.Dir, module.Files, module.SDK})
}
