package starter

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/textfile"
)

// A folder is a project's. What cannot be read there counts as missing: setup will report it.
type folder string

func (f folder) has(name string) bool {
	_, err := os.Stat(filepath.Join(string(f), name))
	return err == nil
}

// existing returns those of the names that it has.
func (f folder) existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !f.has(name) })
}

func (f folder) read(name string) string { return readText(filepath.Join(string(f), name)) }

func readText(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := os.ReadFile(name)
	return string(textfile.Clean(content))
}

func (f folder) glob(pattern string) []string {
	names, _ := fs.Glob(os.DirFS(string(f)), pattern) // the patterns are well formed
	return names
}

// members returns globs for the files with these names in subfolders, such as crates/*/Cargo.toml.
// They cover the next member too, and unlike ** they do not search what was installed or built.
func (f folder) members(names ...string) (globs []string) {
	const deepest = 4
	skipped := []string{"node_modules", "target", "build", "dist", "vendor", "testdata", "fixtures", "venv"}
	_ = fs.WalkDir(os.DirFS(string(f)), ".", func(at string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || at == ".":
		case entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || slices.Contains(skipped, entry.Name()) || strings.Count(at, "/") >= deepest):
			return fs.SkipDir
		case slices.Contains(names, entry.Name()) && path.Dir(at) != "." && !strings.ContainsAny(at, `*?[]{}\`):
			globs = append(globs, path.Join(path.Dir(path.Dir(at)), "*", entry.Name()))
		}
		return nil
	})
	return unique(globs)
}

// beside returns patterns for a folder with this name beside each of the manifests.
func beside(manifests []string, name string) (patterns []string) {
	for _, manifest := range manifests {
		patterns = append(patterns, path.Join("/", path.Dir(manifest), name))
	}
	return patterns
}
