package starter

import (
	"cmp"
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"mvdan.cc/sh/v3/syntax"
)

// A recipe says how one language's dependencies are installed, and how its tests then run with no network.
type recipe struct {
	language string
	program  string // what the host must have

	install string
	why     string // explains install
	inputs  []string
	mirror  mirror

	test    string
	path    []string
	exclude []string // what install and test make
	cache   string   // a folder that concurrent runs can share
	history bool
	ci      bool
}

// tools holds a package manager that setup installs, since the user's own is usually in the hidden home.
const tools = ".sbx-tools"

func recipes(f folder, u *user) (found []recipe) {
	for _, detect := range []func(folder, *user) recipe{goRecipe, nodeRecipe, pythonRecipe, rustRecipe, javaRecipe} {
		if r := detect(f, u); r.language != "" {
			found = append(found, r)
		}
	}
	return found
}

// word quotes a text for the shell, where it needs that.
func word(text string) string {
	quoted, _ := syntax.Quote(strings.ToValidUTF8(text, ""), syntax.LangPOSIX) // what it refuses is no name of a package or a folder
	return quoted
}

func goRecipe(f folder, u *user) recipe {
	r := recipe{language: "Go", program: "go", test: "go test ./...", inputs: f.existing("go.mod", "go.sum", "go.work", "go.work.sum"), cache: "~/.cache/go-build"}
	if !f.has("go.mod") && !f.has("go.work") {
		return recipe{}
	}
	if work, err := modfile.ParseWork("go.work", []byte(f.read("go.work")), nil); err == nil && len(work.Use) > 0 {
		r.test = "go test"
		for _, use := range work.Use {
			r.test += " " + word("./"+path.Join(use.Path, "..."))
			r.inputs = unique(append(r.inputs, f.existing(path.Join(use.Path, "go.mod"), path.Join(use.Path, "go.sum"))...))
		}
	}
	if !f.has("vendor/modules.txt") {
		r.install, r.mirror = "go mod download", u.goMirror()
	}
	return r
}

func nodeRecipe(f folder, u *user) recipe {
	if !f.has("package.json") {
		return recipe{}
	}
	var manifest struct {
		Scripts        map[string]string
		PackageManager string
		Workspaces     any
	}
	_ = json.Unmarshal([]byte(f.read("package.json")), &manifest) // npm says what is wrong with it
	manifests := []string{"package.json"}
	if manifest.Workspaces != nil || f.has("pnpm-workspace.yaml") {
		manifests = append(manifests, f.members("package.json")...)
	}
	r := recipe{language: "Node", program: "npm", ci: true, path: []string{"node_modules/.bin"}, exclude: beside(manifests, "node_modules"), mirror: u.npmMirror()}
	r.inputs = slices.Concat(manifests, f.existing("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock", ".yarnrc.yml", "bun.lock", "bun.lockb", "patches"))

	manager, pkg, install := nodeManager(f, manifest.PackageManager)
	r.install = manager + " " + install
	if pkg != "" {
		r.install = "npm install --global --prefix " + tools + " " + word(pkg) + " && " + r.install
		r.path, r.exclude = append(r.path, tools+"/bin"), append(r.exclude, "/"+tools)
	}
	switch script := manifest.Scripts["test"]; {
	case script != "" && !strings.Contains(script, "no test specified"):
		r.test = manager + " run test"
	case manager == "pnpm" && len(manifests) > 1:
		r.test = "pnpm --recursive run test"
	case manager == "npm" && len(manifests) > 1:
		r.test = "npm run test --workspaces --if-present"
	case len(f.glob("test/*.*js"))+len(f.glob("*.test.*js")) > 0:
		r.test = "node --test"
	}
	return r
}

// nodeManager returns the project's package manager, the package that has it, and its arguments.
func nodeManager(f folder, declared string) (manager, pkg, install string) {
	declared, _, _ = strings.Cut(declared, "+") // a digest
	manager, version, _ := strings.Cut(declared, "@")
	uses := func(name string, locks ...string) bool {
		return manager == name || manager == "" && len(f.existing(locks...)) > 0
	}
	frozen := func(flag string, locks ...string) string {
		if len(f.existing(locks...)) == 0 {
			return "install"
		}
		return "install " + flag
	}
	switch {
	case uses("pnpm", "pnpm-lock.yaml"):
		// A release refuses the lock files of older ones.
		byLock := map[string]string{"5": "7", "6": "8"}[firstGroup(`lockfileVersion: '?(\d+)`, f.read("pnpm-lock.yaml"))]
		return "pnpm", "pnpm@" + cmp.Or(version, byLock, "10"), frozen("--frozen-lockfile", "pnpm-lock.yaml")
	case uses("yarn", "yarn.lock") && (f.has(".yarnrc.yml") || version != "" && !strings.HasPrefix(version, "1.")):
		return "yarn", "@yarnpkg/cli-dist@" + cmp.Or(version, "4"), "install" // with CI set, it keeps to the lock file
	case uses("yarn", "yarn.lock"):
		return "yarn", "yarn@" + cmp.Or(version, "1"), frozen("--frozen-lockfile", "yarn.lock")
	case uses("bun", "bun.lock", "bun.lockb"):
		return "bun", "bun@" + cmp.Or(version, "1"), frozen("--frozen-lockfile", "bun.lock", "bun.lockb")
	case f.has("package-lock.json") || f.has("npm-shrinkwrap.json"):
		return "npm", "", "ci --no-audit"
	default:
		return "npm", "", "install --no-audit --no-package-lock"
	}
}

func firstGroup(pattern, text string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

func rustRecipe(f folder, u *user) recipe {
	if !f.has("Cargo.toml") {
		return recipe{}
	}
	r := recipe{language: "Rust", program: "cargo", test: "cargo test --offline", exclude: []string{"/target"}, mirror: u.cargoMirror()}
	r.inputs = slices.Concat(f.existing("Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "rust-toolchain"), f.members("Cargo.toml"))
	if firstGroup(`(?m)^\s*\[(workspace)[].]`, f.read("Cargo.toml")) != "" {
		r.test += " --workspace"
	}
	r.install = "cargo fetch && { " + r.test + " --no-run || true; }"
	r.why = "Also compiles the dependencies, so that runs need not. An error in your own code is left for the run to show."
	return r
}

func javaRecipe(f folder, u *user) recipe {
	const why = "Runs no test, but gets far enough to download what runs them."
	wrapped := func(wrapper, program string) (command, needs string) {
		if f.has(wrapper) {
			return "sh " + wrapper, "java" // it is often committed without its mode
		}
		return program, program
	}
	if f.has("pom.xml") {
		mvn, program := wrapped("mvnw", "mvn")
		poms := append([]string{"pom.xml"}, f.members("pom.xml")...)
		return recipe{
			language: "Java", program: program, why: why, mirror: u.mavenMirror(),
			install: mvn + " --batch-mode test '-Dtest=*#none' -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false -Dmaven.test.failure.ignore",
			test:    mvn + " --batch-mode --offline test",
			inputs:  slices.Concat(poms, f.existing(".mvn")), exclude: beside(poms, "target"),
		}
	}
	scripts := f.existing("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
	if len(scripts) == 0 {
		return recipe{}
	}
	scripts = append(scripts, f.members("build.gradle", "build.gradle.kts")...)
	gradle, program := wrapped("gradlew", "gradle")
	u.gradleMirror()
	return recipe{
		language: "Java", program: program, why: why + " Gradle counts that as a failure.",
		install: gradle + " --no-daemon testClasses && { " + gradle + " --no-daemon --continue test --tests none >/dev/null 2>&1 || true; }",
		test:    gradle + " --no-daemon --offline test",
		inputs:  slices.Concat(scripts, f.existing("gradle", "gradle.properties")), exclude: append(beside(scripts, "build"), "/.gradle"),
	}
}
