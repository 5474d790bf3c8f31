package starter

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

type pyproject struct {
	BuildSystem map[string]any `toml:"build-system"`
	Project     *struct {
		Dependencies []string
		Extras       map[string]any `toml:"optional-dependencies"`
	}
	Groups map[string]any `toml:"dependency-groups"`
	Tool   map[string]any
}

// forTests returns the extras or groups that tests need: those named for them, or else for development.
func forTests(names []string) []string {
	for _, wanted := range [][]string{{"test", "tests", "testing"}, {"dev", "develop", "development"}} {
		if found := slices.DeleteFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func pythonRecipe(f folder, u *user) recipe {
	requirements := f.existing("requirements.txt", "requirements/base.txt")
	for _, name := range slices.Concat(f.glob("*requirements*.txt"), f.glob("requirements/*.txt"), f.glob("test*/requirements.txt")) {
		if strings.Contains(name, "test") || strings.Contains(name, "dev") {
			requirements = append(requirements, name)
		}
	}
	manifests := f.existing("pyproject.toml", "setup.py", "Pipfile")
	if len(manifests)+len(requirements) == 0 {
		return recipe{}
	}
	r := recipe{language: "Python", program: "python3", test: "python -m pytest", path: []string{".venv/bin"}, exclude: []string{"/.venv", "__pycache__"}, mirror: u.pipMirror()}
	r.inputs = unique(slices.Concat(manifests, f.existing("setup.cfg", "uv.lock", "poetry.lock", "Pipfile.lock"), requirements, f.glob("requirements/*.txt")))
	var all strings.Builder
	for _, name := range r.inputs {
		all.WriteString(f.read(name))
	}
	declared := all.String()
	r.history = f.has(".git") && regexp.MustCompile(`setuptools[-_]scm|hatch-vcs|dynamic-versioning`).MatchString(declared)

	// pytest runs unittest's tests too, but not Django's.
	var runner []string
	if f.has("manage.py") && !strings.Contains(declared, "pytest") {
		r.test = "python manage.py test"
	} else {
		runner = []string{"pytest"}
	}

	var project pyproject
	_ = toml.Unmarshal([]byte(f.read("pyproject.toml")), &project) // pip says what is wrong with it
	var extras []string
	if project.Project != nil {
		extras = forTests(slices.Collect(maps.Keys(project.Project.Extras)))
	}
	steps := []string{"python3 -m venv .venv"}
	manage := func(manager, arguments string) {
		r.exclude = append(r.exclude, "/"+tools)
		steps = append(steps, "python3 -m venv "+tools, tools+"/bin/pip install "+manager, "VIRTUAL_ENV=$PWD/.venv "+tools+"/bin/"+manager+" "+arguments)
	}
	groups, packages := forTests(slices.Collect(maps.Keys(project.Groups))), each(" ", runner)
	switch {
	case f.has("uv.lock"):
		manage("uv", "sync --frozen --inexact"+each(" --extra ", extras)+each(" --group ", groups))
	case f.has("poetry.lock") || project.Tool["poetry"] != nil:
		manage("poetry", "install"+each(" --extras ", extras))
	case f.has("Pipfile"):
		manage("pipenv", "install --dev")
	default:
		packages = each(" -r ", requirements) + each(" ", unique(slices.Concat(project.itself(f, extras), project.members(groups), runner)))
	}
	if packages != "" {
		steps = append(steps, ".venv/bin/pip install"+packages)
	}
	r.install = strings.Join(steps, " && ")
	return r
}

func each(prefix string, items []string) (line string) {
	for _, item := range items {
		line += prefix + word(item)
	}
	return line
}

// itself returns pip's arguments for the project's own package. An application that is no package has only dependencies.
func (p pyproject) itself(f folder, extras []string) []string {
	if !f.has("setup.py") && (p.Project == nil || p.BuildSystem == nil && !f.has("src")) {
		if p.Project == nil {
			return nil
		}
		packages := p.Project.Dependencies
		for _, extra := range extras {
			items, _ := p.Project.Extras[extra].([]any)
			for _, item := range items {
				if requirement, ok := item.(string); ok {
					packages = append(packages, requirement)
				}
			}
		}
		return packages
	}
	if extras == nil {
		var named []string
		for _, match := range regexp.MustCompile(`(?m)["'](\w+)["']\s*:\s*[\[(\w]|^(\w+) *= *$`).FindAllStringSubmatch(f.read("setup.py")+f.read("setup.cfg"), -1) {
			named = append(named, match[1]+match[2])
		}
		extras = forTests(named) // pip only warns of one that does not exist
	}
	if extras == nil {
		return []string{"-e", "."}
	}
	return []string{"-e", ".[" + strings.Join(extras, ",") + "]"}
}

// members returns the requirements of dependency groups, which only recent releases of pip read by themselves.
func (p pyproject) members(groups []string) (packages []string) {
	for i := 0; i < len(groups); i++ {
		items, _ := p.Groups[groups[i]].([]any)
		for _, item := range items {
			switch item := item.(type) {
			case string:
				packages = append(packages, item)
			case map[string]any:
				if included, _ := item["include-group"].(string); !slices.Contains(groups, included) {
					groups = append(groups, included)
				}
			}
		}
	}
	return packages
}
