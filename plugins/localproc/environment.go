package localproc

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const sandboxUser = "sandbox"

// toolchain is a set of programs that is usually installed under the home.
type toolchain struct {
	// paths are the folders, relative to the home, that it needs to run. None holds credentials.
	paths []string

	// variable tells the tool where it is installed, by default dir in the user's home. The tool
	// cannot work that out, because a sandbox has a different home.
	variable, dir string
}

var toolchains = []toolchain{
	{paths: []string{".pyenv"}, variable: "PYENV_ROOT", dir: ".pyenv"},
	{paths: []string{".local/share/uv/python"}},
	{paths: []string{".nvm"}, variable: "NVM_DIR", dir: ".nvm"},
	{paths: []string{".volta"}, variable: "VOLTA_HOME", dir: ".volta"},
	{paths: []string{".bun/bin"}},
	{paths: []string{".deno/bin"}},
	{paths: []string{".cargo/bin", ".rustup"}, variable: "RUSTUP_HOME", dir: ".rustup"},
	{paths: []string{"go/bin"}},
	{paths: []string{"sdk/go*"}},
	{paths: []string{".goenv"}, variable: "GOENV_ROOT", dir: ".goenv"},
	{paths: []string{".rbenv"}, variable: "RBENV_ROOT", dir: ".rbenv"},
	{paths: []string{".sdkman/candidates"}, variable: "JAVA_HOME", dir: ".sdkman/candidates/java/current"},
	{paths: []string{".asdf"}, variable: "ASDF_DATA_DIR", dir: ".asdf"},
	{paths: []string{".local/share/mise", ".local/bin/mise"}, variable: "MISE_DATA_DIR", dir: ".local/share/mise"},
}

// installed returns the toolchain's paths that exist.
func (t toolchain) installed(home string) []string {
	var found []string
	for _, pattern := range t.paths {
		if home == "" {
			break
		}
		names, _ := fs.Glob(os.DirFS(home), pattern) // the patterns are well formed
		for _, name := range names {
			found = append(found, filepath.Join(home, name))
		}
	}
	return found
}

func suggestedPaths() []string {
	var paths []string
	for _, t := range toolchains {
		for _, path := range t.installed(userHome()) {
			paths = append(paths, abbreviate(path))
		}
	}
	slices.Sort(paths)
	return paths
}

// abbreviate writes a path as a configuration would.
func abbreviate(path string) string {
	if home := userHome(); home != "" && contains(home, path) {
		return "~" + strings.TrimPrefix(path, home)
	}
	return path
}

func confinedEnv(v view) map[string]string {
	env := hostEnv(v.shows)
	env["HOME"], env["TMPDIR"] = insideHome, v.tempPath()
	env["USER"], env["LOGNAME"] = sandboxUser, sandboxUser
	return env
}

// hostPathsEnv is for a sandbox with no mounts of its own.
func hostPathsEnv(x box, visible func(path string) bool) map[string]string {
	env := hostEnv(visible)
	env["HOME"], env["TMPDIR"] = x.path(homeDir), x.path(tmpDir)
	if user := os.Getenv("USER"); user != "" { // macOS does not list people in /etc/passwd
		env["USER"], env["LOGNAME"] = user, user
	}
	return env
}

// hostEnv returns the only host variables that a sandbox gets.
func hostEnv(visible func(path string) bool) map[string]string {
	var path []string
	for _, dir := range append(hostPath(), "/usr/local/bin", "/usr/bin", "/bin") {
		if !slices.Contains(path, dir) && visible(dir) {
			path = append(path, dir)
		}
	}
	env := map[string]string{"PATH": strings.Join(path, ":"), "LANG": cmp.Or(os.Getenv("LANG"), defaultLang)}
	for _, t := range toolchains {
		if t.variable == "" {
			continue
		}
		if dir := cmp.Or(os.Getenv(t.variable), filepath.Join(userHome(), t.dir)); filepath.IsAbs(dir) && visible(dir) {
			env[t.variable] = dir
		}
	}
	return env
}

// hostPath leaves out relative entries, which would mean the workspace.
func hostPath() []string {
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}
