package scaffold

import (
	"bytes"
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeCheckout has a space in its path, which go.mod must quote.
func fakeCheckout(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "my sbx")
	must(t, os.MkdirAll(filepath.Join(dir, "sdk"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "go.mod"), fmt.Appendf(nil, "module %s\ngo 1.26.0\n", sdkModule), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "go.sum"), nil, 0o600))
	return dir
}

func TestPluginIsShortAndFormatted(t *testing.T) {
	source := fakeCheckout(t)
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("sbx-plugin-my-cloud2", 0o700)) // an empty folder is no obstacle
	module, err := Write(t.Context(), "my-cloud2", "", source)
	must(t, err)
	lines := 0
	for _, name := range module.Files {
		content, err := os.ReadFile(filepath.Join(module.Dir, name))
		must(t, err)
		switch {
		case bytes.Contains(bytes.ToLower(content), []byte(placeholder)):
			t.Errorf("%s has the placeholder", name)
		case name == "go.mod":
			if mod, err := modfile.Parse(name, content, nil); err != nil || len(mod.Replace) > 0 || mod.Module.Mod.Path != "example.com/sbx-plugin-my-cloud2" {
				t.Errorf("%v in:\n%s", err, content)
			}
		case name == "go.work":
			if work, err := modfile.ParseWork(name, content, nil); err != nil || work.Replace[0].New.Path != source {
				t.Errorf("%v in:\n%s", err, content)
			}
		case strings.HasSuffix(name, ".go"):
			if formatted, err := format.Source(content); err != nil || !bytes.Equal(formatted, content) {
				t.Errorf("%s is not formatted: %v", name, err)
			}
			if !strings.HasSuffix(name, "_test.go") {
				lines += bytes.Count(content, []byte("\n"))
			}
		}
	}
	if lines == 0 || lines > 150 {
		t.Errorf("the plugin has %d lines", lines)
	}
}

func TestFindCheckout(t *testing.T) {
	given, current, built, elsewhere := fakeCheckout(t), fakeCheckout(t), fakeCheckout(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(elsewhere, "go.mod"), []byte("module example.com/other\ngo 1.26.0\n"), 0o600))
	for _, c := range []struct{ name, in, given, fallback, want, problem string }{
		{name: "given", in: current, given: given, fallback: built, want: given},
		{name: "given as a relative path inside it", in: given, given: "sdk", want: given},
		{name: "current", in: filepath.Join(current, "sdk"), fallback: built, want: current},
		{name: "built from", in: elsewhere, fallback: built, want: built},
		{name: "another module", in: current, given: elsewhere, problem: "not a checkout"},
		{name: "a typo", in: current, given: "skd", problem: "not a checkout"},
		{name: "source removed", in: elsewhere, fallback: filepath.Join(built, "gone"), problem: "none was found"},
		{name: "paths trimmed", in: elsewhere, problem: "none was found"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Chdir(c.in)
			found, err := findCheckout(c.given, c.fallback)
			if found.dir != c.want || !strings.Contains(fmt.Sprint(err), c.problem) {
				t.Errorf("got %q and %v", found.dir, err)
			}
		})
	}
}
