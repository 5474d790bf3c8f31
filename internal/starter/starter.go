// Package starter writes a project's first configuration, from the files of its languages.
package starter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/starter/draft"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A Starter is a first configuration.
type Starter struct {
	HCL     []byte
	Command string   // what `sbx run` will run, if anything
	Notices []string // what the user may have to do first
}

// Write returns a configuration for the project in dir, with one sandbox on the default backend,
// which host describes. getenv reads the user's environment.
func Write(dir string, host sdk.Host, getenv func(name string) string) Starter {
	u := &user{getenv: getenv}
	found := recipes(folder(dir), u)
	confined := host.Require(sdk.CapLevelWorkspaceWrite, sdk.CapNetworkNone) == nil
	installs := slices.ContainsFunc(found, func(r recipe) bool { return r.install != "" })

	var all recipe
	var languages, tests []string
	for _, r := range found {
		languages = append(languages, r.language)
		if r.test != "" {
			tests = append(tests, r.test)
		}
		all.path, all.exclude = append(all.path, r.path...), append(all.exclude, r.exclude...)
		all.history, all.ci = all.history || r.history, all.ci || r.ci
		u.require(r.program)
	}
	all.test = strings.Join(tests, " && ")

	var file, sandbox draft.Body
	if len(found) == 0 {
		file.Preface(`Create it with "sbx apply", use it with "sbx exec dev -- COMMAND", and remove it with "sbx destroy".`)
	} else {
		file.Preface(fmt.Sprintf(`For a project in %s. "sbx run dev" runs its tests in a sandbox that is then removed. `+
			`"sbx apply" creates one that stays, for "sbx exec dev -- COMMAND", until "sbx destroy".`, strings.Join(languages, " and ")))
	}
	switch {
	case !confined:
		file.Comment("This host cannot confine processes, so commands are NOT isolated: they can read, write and reach whatever you can.")
		file.Block("backend", model.DefaultBackend).Set("unconfined", draft.True)
		file.Block("policy", "unconfined").Set("level", draft.Quote("full")).Block("network").Set("mode", draft.Quote("open"))
		sandbox.Set("policy", "policy.unconfined")
	case installs:
		file.Comment("Only setup has a network. Afterwards commands have none, and write only to the workspace. " +
			`To narrow it, set mode = "allowlist" and allow = ["*"], apply, and use what "sbx network log dev --hcl" prints.`)
		file.Block("policy", "install").Block("network").Set("mode", draft.Quote("open")).Set("ca_files", u.authorities())
		sandbox.Set("setup_policy", "policy.install")
	default:
		file.Comment("Commands write only to the workspace and have no network. To give them one, uncomment this block, and set " +
			"policy = policy.online in the sandbox.\npolicy \"online\" {\n  network { mode = \"open\" }\n}\n")
	}
	file.Add(&sandbox, "sandbox", "dev")

	if all.test != "" {
		sandbox.Set("command", draft.Quote(all.test))
	}
	sandbox.Set("path", draft.Strings(unique(all.path)...))
	if all.ci {
		sandbox.Comment("Keeps test runners from watching for changes.").Set("env", draft.Map(map[string]draft.Expr{"CI": draft.Quote("true")}))
	}
	workspace := sandbox.Comment("A copy of this folder, less what git ignores.").Block("workspace")
	workspace.Set("source", draft.Quote(".")).Set("exclude", draft.Strings(unique(append([]string{".env*"}, all.exclude...))...))
	if all.history {
		workspace.Comment("The package takes its version from git.").Set("history", draft.True)
	}
	suggest(&sandbox, host.Suggested)
	for _, r := range found {
		r.write(&sandbox, u, host.Require(sdk.CapCaches) == nil && confined)
	}
	if installs {
		sandbox.Comment("Setup runs again only when its inputs change.").Block("lifecycle").Set("snapshot", draft.Quote("after_setup"))
	}
	if len(found) == 0 {
		sandbox.Comment("What \"sbx run dev\" runs.\ncommand = \"make test\"\n\nRuns once, when the sandbox is created.\nsetup \"deps\" { run = \"make deps\" }")
	}
	return Starter{HCL: file.Bytes(), Command: all.test, Notices: u.notices}
}

func suggest(sandbox *draft.Body, suggested sdk.Settings) {
	var settings draft.Body
	for _, name := range slices.Sorted(maps.Keys(suggested)) {
		settings.Set(name, draft.JSON(suggested[name]))
	}
	if !settings.IsEmpty() {
		sandbox.Comment("Suggested for this machine.").Add(&settings, "config", model.DefaultBackend)
	}
}

func (r recipe) write(sandbox *draft.Body, u *user, canCache bool) {
	name := strings.ToLower(r.language)
	if r.install != "" {
		for _, path := range slices.Sorted(maps.Keys(r.mirror.files)) {
			sandbox.Comment("The mirrors that your own " + path + " names.")
			sandbox.Block("file", path).Set("content", draft.Lines(r.mirror.files[path]))
		}
		if r.why != "" {
			sandbox.Comment(r.why)
		}
		step := sandbox.Block("setup", name).Set("run", draft.Quote(r.install)).Set("inputs", draft.Strings(r.inputs...))
		secrets := u.proxies()
		maps.Copy(secrets, r.mirror.addresses)
		step.Set("env", draft.Map(r.mirror.options))
		step.Comment("Where you download from. An address can hold a password, so these are not stored.").Set("secrets", draft.Map(secrets))
	}
	if canCache && r.cache != "" {
		sandbox.Block("cache", name).Set("path", draft.Quote(r.cache))
	}
}

func unique(items []string) (kept []string) {
	for _, item := range items {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}
