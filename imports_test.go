package sbx_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/sbx-provisioner/sbx/"

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") })
}

// engineLayers has the engine's packages from the bottom up. Each imports only lower layers.
var engineLayers = [][]string{{"."}, {"project"}, {"sandbox"}, {"work", "snapshot"}, {"provision"}, {"run", "gc", "relocate", "install"}, {"doctor"}}

// engineLayer is -1 for a package that engineLayers does not have.
func engineLayer(pkg string) int {
	return slices.IndexFunc(engineLayers, func(names []string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return pkg == filepath.Join("internal/engine", name) })
	})
}

// forbidden says which rule of docs/architecture.md an import breaks, if any.
func forbidden(pkg, imported string) string {
	local, ours := strings.CutPrefix(imported, module)
	switch {
	case under(imported, "github.com/hashicorp/hcl") && !under(pkg, "internal/config", "internal/starter/draft"):
		return "only internal/config reads HCL, and only draft writes it"
	case under(pkg, "internal/plan", "internal/model") && under(imported, "os", "net", "syscall", "context", "database/sql"):
		return "the planner does no I/O"
	case under(imported, "k8s.io", "sigs.k8s.io") && !under(pkg, "plugins/kubernetes"):
		return "only its plugin knows Kubernetes"
	case !ours:
		return ""
	case under(pkg, "sdk") && !under(local, "sdk"):
		return "the SDK stands alone"
	case under(pkg, "plugins") && !under(local, "sdk", strings.Join(strings.Split(pkg, "/")[:2], "/")):
		return "a plugin has only the SDK, as a stranger's would"
	case under(pkg, "conformance") && !under(local, "sdk", "conformance"):
		return "the suite tests from outside"
	case under(local, "plugins") && !under(pkg, "plugins", "cmd"):
		return "only cmd/sbx knows the built-in plugins"
	case under(local, "internal/engine") && engineLayer(local) < 0:
		return "only tests may use a package of the engine that has no layer"
	case under(local, "internal/engine") && under(pkg, "internal/engine") && engineLayer(local) >= engineLayer(pkg):
		return "the engine's packages import only lower layers"
	case under(local, "internal/engine") && !under(pkg, "internal/engine", "internal/cli", "internal/mcp", "internal/jsonout", "internal/plugintest"):
		return "the engine is above it"
	case under(pkg, "internal/engine") && under(local, "conformance"):
		return "the engine does not run the suite"
	case under(pkg, "internal/plan") && !under(local, "internal/model", "sdk"):
		return "the planner works on plain values"
	case under(pkg, "internal/hostpath", "internal/termtext"):
		return "it is a leaf"
	case under(pkg, "internal/gitignore", "internal/hostgit") && !under(local, "internal/hostgit", "internal/hostpath"):
		return "git's rules are below the workspace"
	case under(local, "internal/workspace/changes", "internal/workspace/mount") && under(pkg, "internal/workspace"):
		return "changes and mount build on workspace, and not on each other"
	case under(local, "internal/cli") && !under(pkg, "internal/cli", "cmd"):
		return "only the commands print; what MCP shares is in jsonout"
	case strings.HasPrefix(local, "internal/config/") && !under(pkg, "internal/config"):
		return "only internal/config uses its parts"
	case under(pkg, "internal/cli") && under(local, "internal/state"):
		return "commands reach state through the engine"
	default:
		return ""
	}
}

func TestImportRules(t *testing.T) {
	for _, bad := range [][2]string{
		{"plugins/a", "internal/state"},
		{"plugins/a", "plugins/b"},
		{"internal/engine/sandbox", "internal/engine/provision"},
		{"internal/engine/run", "internal/engine/gc"},
		{"internal/engine/run", "internal/engine/enginetest"},
		{"internal/state", "internal/engine"},
	} {
		if forbidden(bad[0], module+bad[1]) == "" {
			t.Errorf("no rule keeps %s from importing %s", bad[0], bad[1])
		}
	}
	checked := 0
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return filepath.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			checked++
			imported, _ := strconv.Unquote(spec.Path.Value)
			if rule := forbidden(filepath.Dir(path), imported); rule != "" {
				t.Errorf("%s imports %s, but %s", path, imported, rule)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

// Tests' imports are here too, and so is whatever a dependency brings.
func TestModuleCarriesNoKubernetes(t *testing.T) {
	requirements, err := os.ReadFile("go.mod")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(requirements)) {
		if strings.Contains(line, "k8s.io/") || strings.Contains(line, module+"plugins/kubernetes") {
			t.Errorf("go.mod has %s, which belongs in plugins/kubernetes", strings.TrimSpace(line))
		}
	}
}
