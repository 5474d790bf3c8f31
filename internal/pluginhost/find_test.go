package pluginhost_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestLookupOrderAndNeverTheCurrentFolder(t *testing.T) {
	base := t.TempDir()
	for _, program := range []string{"first/a", "home/plugins/a", "home/plugins/b", "path/b", "path/cloud", "project/local"} {
		path := filepath.Join(base, filepath.Dir(program), "sbx-plugin-"+filepath.Base(program))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(filepath.Join(base, "project"))
	t.Setenv("SBX_PLUGIN_PATH", ".:"+filepath.Join(base, "first"))
	t.Setenv("PATH", ":.:"+filepath.Join(base, "path"))
	manager := pluginhost.New(pluginhost.Options{Home: filepath.Join(base, "home")})
	defer manager.Close()

	if names := manager.Names(); !slices.Equal(names, []string{"a", "b", "cloud"}) {
		t.Errorf("names: %v", names)
	}
	for name, folder := range map[string]string{"a": "first", "b": "home/plugins", "cloud": "path"} {
		if got := manager.Path(name); filepath.Dir(got) != filepath.Join(base, folder) {
			t.Errorf("%s is %s, want it from %s", name, got, folder)
		}
	}
	if got := manager.Path("x/../../project/sbx-plugin-local"); got != "" {
		t.Errorf("a name led to %s", got)
	}
	if _, err := manager.Describe(t.Context(), "clouds"); sdk.CodeOf(err) != sdk.CodeNotFound || !strings.Contains(err.Error(), `Did you mean "cloud"?`) {
		t.Errorf("got %v", err)
	}
}
