package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// tree takes pairs of a folder and its sbx.hcl, written for [lines].
func tree(pairs ...string) files {
	content := files{}
	for i := 0; i < len(pairs); i += 2 {
		content[filepath.Join(pairs[i], "sbx.hcl")] = lines(pairs[i+1])
	}
	return content
}

func loadTree(t *testing.T, pairs ...string) *config.Config {
	t.Helper()
	source, inputs := project(t, tree(pairs...))
	return mustLoad(t, source, inputs)
}

func TestEachInstanceOfAModuleHasItsOwnValues(t *testing.T) {
	c := loadTree(t,
		".", `module "team" {; source = "./team"; for_each = { a = 1, b = 2 }; size = each.value; }
			module "none" {; source = "./team"; count = 0; }
			module "one" {; source = "./team"; count = 1; size = count.index + 5; }
			output "sizes" { value = { for key, m in module.team : key => m.size } }
			output "splat" { value = module.one[*].size }
			output "none" { value = module.none }`,
		"team", `variable "size" {; type = number; default = 9; }
			module "inner" {; source = "../leaf"; text = "size ${var.size}"; }
			output "size" { value = var.size }`,
		"leaf", `variable "text" {}; sandbox "box" { env = { TEXT = var.text, DIR = basename(path.module), SAME = path.module == abspath(".") } }`)
	equal(t, outputs(t, c), map[string]string{"sizes": `{"a":1,"b":2}`, "splat": "[5]", "none": "[]"})
	equal(t, c.Blocks(), []string{"one[0]/inner/box", `team["a"]/inner/box`, `team["b"]/inner/box`})
	box := expand(t, c, `team["b"]/inner/box`)[0]
	equal(t, box.Address.String(), `module.team["b"].module.inner.sandbox.box`)
	equal(t, box.Spec.Env, map[string]string{"TEXT": "size 2", "DIR": "leaf", "SAME": "true"})
}

func TestPoliciesAndPortsCrossModules(t *testing.T) {
	c := loadTree(t,
		".", `policy "strict" { level = "full" }
			module "team" { source = "./team" }
			sandbox "app" {; policy = module.team.strict; link "db" { to = module.team.port }; env = { DB = module.team.id }; }
			sandbox "apart" { policy = module.team.strict }`,
		"team", `policy "strict" { level = "readonly" }
			sandbox "db" {; port "sql" { port = 5432 }; }
			output "strict" { value = policy.strict }
			output "port" { value = sandbox.db.ports.sql }
			output "id" { value = sandbox.db.id }`)
	equal(t, expand(t, c, "app")[0].Spec.Env["DB"], model.Unknown)
	c.SetFacts(model.Address{Block: "team/db"}, config.Facts{ID: "the-id"})
	app := expand(t, c, "app")[0].Spec
	equal(t, app.Policy.Level, sdk.LevelReadOnly)
	equal(t, []string{app.Env["DB"], app.Links[0].Sandbox, app.Links[0].To}, []string{"the-id", "the-id", "sql"})
	equal(t, app.DependsOn, []string{"team/db"})
	equal(t, len(expand(t, c, "apart")[0].Spec.DependsOn), 0)
}

func TestDependsOnCoversAllOfAModule(t *testing.T) {
	c := loadTree(t,
		".", `sandbox "last" { depends_on = [module.team] }; module "team" {; source = "./team"; depends_on = [sandbox.first]; }; sandbox "first" {}`,
		"team", `sandbox "box" {}; module "inner" { source = "../leaf" }`,
		"leaf", `sandbox "box" {}`)
	needs := c.DependsOn()
	equal(t, needs["team/box"], []string{"first"})
	equal(t, needs["team/inner/box"], []string{"first"})
	equal(t, needs["last"], []string{"team/box", "team/inner/box"})
}

func TestModulesMayUseEachOthersOutputs(t *testing.T) {
	c := loadTree(t,
		".", `module "a" {; source = "./m"; text = module.b.fixed; }; module "b" {; source = "./m"; text = module.a.echo; }
			output "o" { value = module.b.echo }`,
		"m", `variable "text" {}; output "fixed" { value = "x" }; output "echo" { value = "${var.text}!" }`)
	equal(t, outputs(t, c)["o"], `"x!!"`)
}

func TestASecretStaysOneThroughAModule(t *testing.T) {
	c := loadTree(t,
		".", `module "m" {; source = "./m"; token = sensitive("hunter2"); }; sandbox "box" { env = { BACK = module.m.token } }`,
		"m", `variable "token" {}; sandbox "box" { env = { TOKEN = var.token } }; output "token" {; value = var.token; sensitive = true; }`)
	for block, name := range map[string]string{"m/box": "TOKEN", "box": "BACK"} {
		box := expand(t, c, block)[0]
		equal(t, box.Secrets, map[string]string{name: "hunter2"})
		equal(t, len(box.Spec.Env), 0)
	}
}

func TestASandboxTakesTheNearestBackend(t *testing.T) {
	c := loadTree(t,
		".", `backend "here" { plugin = "localproc" }; module "own" { source = "./own" }; module "bare" { source = "./bare" }`,
		"own", `backend "here" { plugin = "localproc" }; sandbox "box" { backend = "here" }`,
		"bare", `sandbox "box" { backend = "here" }`)
	equal(t, expand(t, c, "own/box")[0].Spec.Backend.Name, "own/here")
	equal(t, expand(t, c, "bare/box")[0].Spec.Backend.Name, "here")
}

func TestTheConsoleReadsAModulesOutputs(t *testing.T) {
	c := loadTree(t, ".", `module "m" {; source = "./m"; count = 2; n = count.index; }`,
		"m", `variable "n" {}; sandbox "box" {}; output "n" { value = var.n }; output "id" { value = sandbox.box.id }`)
	ask := func(text string) string {
		answer, problems := c.Ask(t.Context(), text)
		if len(problems) > 0 {
			return problems.Error()
		}
		return answer.Text
	}
	equal(t, ask("module.m[1].n"), "1")
	equal(t, ask("module.m[1].id"), "(known after apply)")
	c.SetFacts(model.Address{Block: "m[1]/box"}, config.Facts{ID: "the-id"})
	equal(t, ask("module.m[1].id"), `"the-id"`)
	equal(t, ask("length(module.m[0])"), "2")
	equal(t, ask("path.module == path.root"), "true")
	equal(t, strings.Contains(ask("module.m[0].m"), `Unknown output "m"`), true)
}

func TestAProblemInAModuleShowsTheCalls(t *testing.T) {
	problems := problemsOf(t, tree(
		".", `# first; module "team" {; source = "./team"; for_each = toset(["a"]); }`,
		"team", `module "inner" { source = "../leaf" }`,
		"leaf", `sandbox "box" {; # second; workdir = "../up"; }`))
	wantOne(t, problems, "Invalid workdir")
	var trail []string
	for at := problems[0].Location; at != nil; at = at.CalledFrom {
		trail = append(trail, fmt.Sprintf("%s:%d %s", at.File, at.Line, at.Module))
	}
	equal(t, trail, []string{`leaf/sbx.hcl:3 module.team["a"].module.inner`, `team/sbx.hcl:1 module.team["a"]`, "sbx.hcl:2 "})
}

func TestMistakesWithModules(t *testing.T) {
	call := func(body string) string { return `module "m" {; source = "./m"; ` + body + `; }; ` }
	from := func(source string) string { return `module "m" { source = "` + source + `" }` }
	for _, c := range []struct{ root, module, want string }{
		{`module "m" {}`, "", `Missing setting "source"`},
		{from("./n"), "", "Cannot read the module"},
		{from("${local.a}"), "", "It cannot be computed"},
		{from("https://example.com/m.git"), "", "git::URL//DIR?ref=REF"},
		{from("git::https://me:hunter2@example.com/m.git"), "", "Password in a git URL"},
		{from("git::ext::sh"), "", "the repository must be"},
		{from("git::-oProxyCommand=x"), "", "the repository must be"},
		{from("git::https://example.com/m.git?ref=-x"), "", "the ref must be"},
		{from("git::https://example.com/m.git?ref=v1//dir"), "", "comes after any //DIR"},
		{from("git::https://example.com/m.git?depth=1"), "", "one ref=REF"},
		{from("git::https://example.com/m.git//../up"), "", "inside the repository"},
		{from("."), "", "A module calls itself"},
		{call(""), `module "back" { source = "../m" }`, "the folder of module.m, so"},
		{call("") + call(""), "", `Duplicate module "m"`},
		{call("sise = 1"), `variable "size" {}`, `Did you mean "size"?`},
		{call(`version = "1"`), "", "?ref=TAG"},
		{call(""), `variable "size" {}`, "Add size = … to this block"},
		{call(`size = "x"`), `variable "size" { type = number }`, "not a valid number"},
		{call("size = 0"), `variable "size" {; validation {; condition = var.size > 0; error_message = "Too few."; }; }`, "Too few."},
		{call(""), `variable "count" { default = 1 }`, `cannot be named "count"`},
		{call(""), `project { name = "x" }`, "cannot name the project"},
		{call(""), `backend "docker" { version = "1.0.0" }`, "cannot set a plugin's version"},
		{call("") + `locals { a = 1 }`, `output "o" { value = local.a }`, `Unknown local "a"`},
		{call("") + `output "o" { value = module.m.box }`, `sandbox "box" {}`, "Only its output blocks"},
		{call("") + `output "o" { value = module.n.o }`, "", `Unknown module "n"`},
		{call("") + `output "o" { value = module.m.o }`, `output "o" {; value = "x"; sensitive = true; }`, "sensitive = true"},
		{call("v = module.m.o"), `variable "v" {}; output "o" { value = var.v }`, "Dependency cycle"},
		{call("count = 1; for_each = {}"), "", "Both count and for_each"},
		{call("count = length(sandbox.a.id)") + `sandbox "a" {}`, "", "known before apply"},
		{call("count = 10001"), "", "Too many modules"},
		{call("url = sandbox.a.ports.p.url") + inSandbox(`port "p" { port = 80 }`), `variable "url" {}; sandbox "b" { env = { URL = var.url } }`, "link"},

		{`moved {; from = "sandbox.a"; to = sandbox.b; }`, "", "without quotes"},
		{`moved {; from = sandbox.a; to = module.b; }`, "", "both be sandboxes"},
		{`moved {; from = sandbox.a; to = sandbox.a; }`, "", "are the same"},
		{`moved {; from = sandbox.a.id; to = sandbox.b; }`, "", "Invalid from"},
		{`moved { from = sandbox.a }`, "", `"to"`},
		{`moved {; from = sandbox.a; to = sandbox.b; }; sandbox "a" {}`, "", "sandbox.a is still declared"},
		{`moved {; from = module.m; to = module.n; }; ` + call(""), "", "module.m is still declared"},
		{`moved {; from = sandbox.a; to = sandbox.b; }; moved {; from = sandbox.a; to = sandbox.c; }`, "", "Moved twice"},
		{`moved {; from = module.a; to = module.a.module.b; }`, "", "Moves form a cycle"},
	} {
		t.Run(c.want, func(t *testing.T) {
			problems := problemsOf(t, tree(".", c.root, "m", c.module))
			if len(problems) != 1 || !strings.Contains(strings.ToLower(problems.Error()), strings.ToLower(c.want)) || strings.Contains(problems.Error(), "hunter2") {
				t.Errorf("got:\n%v", problems)
			}
		})
	}
}

func TestModulesNestSixteenDeep(t *testing.T) {
	chain := func(depth int) files {
		content := tree(".", `module "m" { source = "./1" }`, fmt.Sprint(depth), `sandbox "box" {}`)
		for i := 1; i < depth; i++ {
			content[fmt.Sprintf("%d/sbx.hcl", i)] = fmt.Sprintf(`module "m" { source = "../%d" }`, i+1)
		}
		return content
	}
	equal(t, len(problemsOf(t, chain(16))), 0)
	wantOne(t, problemsOf(t, chain(17)), "nested too deep")
}

func TestWhereMovedBlocksLead(t *testing.T) {
	c := loadTree(t, ".", `module "new" {; source = "./m"; count = 2; }
		moved {; from = sandbox.a; to = sandbox.b; }
		moved {; from = sandbox.b; to = sandbox.c; }
		moved {; from = sandbox.b[1]; to = sandbox.d["one"]; }
		moved {; from = sandbox.single; to = sandbox.single[0]; }
		moved {; from = module.old; to = module.new; }
		moved {; from = module.gone.sandbox.box; to = sandbox.out; }`,
		"m", `sandbox "now" {}; moved {; from = sandbox.then; to = sandbox.now; }`)
	for from, to := range map[string]string{
		"sandbox.a":                  "sandbox.c",
		"sandbox.a[0]":               "sandbox.c[0]",
		"sandbox.a[1]":               `sandbox.d["one"]`,
		"sandbox.single":             "sandbox.single[0]",
		"sandbox.single[1]":          "sandbox.single[1]",
		"module.old[1].sandbox.then": "module.new[1].sandbox.now",
		"module.gone.sandbox.box":    "sandbox.out",
		"sandbox.then":               "sandbox.then",
	} {
		var address model.Address
		if err := address.UnmarshalText([]byte(from)); err != nil {
			t.Fatal(err)
		}
		equal(t, c.Destination(address).String(), to)
	}
}
