package config_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// checkouts stands for git: the repository https://example.com/NAME is its folder NAME.
type checkouts string

func (dir checkouts) Checkout(_ context.Context, source config.GitSource) (string, error) {
	return filepath.Join(string(dir), strings.TrimPrefix(source.URL, "https://example.com/")), nil
}

const (
	fromGit    = "git::https://example.com/repo//m?ref=v1"
	fromFolder = "../repo/m"
	private    = "what-the-host-holds"
)

// callModule loads a project that calls one module. Beside the project and the repository is
// the folder host, for which HOST stands, and to which two of the repository's links lead.
func callModule(t *testing.T, source, root, arguments, module string) (*config.Config, diag.List) {
	t.Helper()
	dir := write(t, files{
		"host/key": private, "host/shared/note": "shared", "host/m/sbx.hcl": "", "project [1]/src/main": "",
		"host/.env": "A=b", "repo/.env": "A=${TOKEN:-no}", "repo/own": "own", "repo/linked/file": "", "repo/reads.tpl": `${file(name)}`, "repo/env.tpl": `${env("TOKEN")}`,
		"repo/inner/sbx.hcl": lines(`variable "name" {}; output "o" { value = file(var.name) }`),
		"other/sbx.hcl":      lines(`variable "name" {}; output "o" { value = file(var.name) }`), "repo/m/sbx.hcl": "",
	})
	host := filepath.Join(dir, "host")
	for name, text := range tree("project [1]", `module "m" {; source = "`+source+`"; `+arguments+`; }; `+root, "repo/m", module) {
		succeeds(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "HOST", host)), 0o600))
	}
	for link, target := range map[string]string{"repo/linked/key": "key", "repo/out": ".", "host/shared/up": "key"} {
		succeeds(t, os.Symlink(filepath.Join(host, target), filepath.Join(dir, link)))
	}
	found, err := config.Discover(filepath.Join(dir, "project [1]"), nil)
	succeeds(t, err)
	environ := []string{"HOME=" + host, "TOKEN=" + private, "SBX_VAR_v=" + private}
	return config.Load(t.Context(), found, config.Inputs{Instance: "default", Environ: environ, Plugins: &catalog{}, Repositories: checkouts(dir)})
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func giving(expression string) string { return `output "o" { value = ` + expression + ` }` }

// The control of each case is the same module as a folder, which is trusted.
func TestAModuleFromGitCannotReachTheHost(t *testing.T) {
	const reads, variables, notAllowed = "reads only its own repository", "cannot read the host's variables", "Not allowed in a module from git"
	const root = `policy "all" { level = "full" }; sandbox "db" {; port "p" { port = 80 }; }`
	for module, want := range map[string]string{
		giving(`env("TOKEN")`):                                        variables,
		giving(`env("TOKEN", "")`):                                    variables,
		giving(`pathexpand("~")`):                                     variables,
		giving(`file("~/key")`):                                       variables,
		giving(`templatefile("../env.tpl", {})`):                      variables,
		giving(`templatestring("$${env(\"TOKEN\")}", {})`):            variables,
		giving(`path.root`):                                           "not path.root",
		giving(`path["root"]`):                                        "not path.root",
		giving(`file("HOST/key")`):                                    reads,
		giving(`file("../../host/key")`):                              reads,
		giving(`file("../linked/key")`):                               reads,
		giving(`file("../out/key")`):                                  reads,
		giving(`envfile("HOST/.env")`):                                reads,
		giving(`filebase64("HOST/key")`):                              reads,
		giving(`filesha256("HOST/key")`):                              reads,
		giving(`filebase64sha512("HOST/key")`):                        reads,
		giving(`fileexists("HOST/key")`):                              reads,
		giving(`fileexists("../out/missing")`):                        reads,
		giving(`fileset("HOST", "*")`):                                reads,
		giving(`fileset(".", "../../host/*")`):                        reads,
		giving(`templatefile("HOST/key", {})`):                        reads,
		giving(`templatefile("../reads.tpl", { name = "HOST/key" })`): reads,
		`module "i" {; source = "../inner"; name = "HOST/key"; }`:     reads,
		`module "i" { source = "HOST/m" }`:                            "leads out of the repository",
		`module "i" { source = "../out/m" }`:                          "leads out of the repository",
		`backend "localproc" {}`:                                      "cannot declare a backend",
		`policy "p" { level = "full" }`:                               notAllowed,
		inSandbox(`policy = { name = "all" }`):                        notAllowed,
		giving(`{ name = "all" }`):                                    notAllowed,
		inSandbox(`file "f" { source = "HOST/key" }`):                 reads,
		inSandbox(`file "f" { source = "../linked/key" }`):            reads,
		inSandbox(`workspace { source = "HOST" }`):                    reads,
		inSandbox(`workspace { source = "../linked" }`):               reads,
		inSandbox(`workspace {; source = "."; mount = true; }`):       notAllowed,
		inSandbox(`workspace {; git { url = "HOST" }; }`):             reads,
		inSandbox(`workspace {; git { url = "file://HOST" }; }`):      "must pass the URL",
		inSandbox(`setup "s" {; run = "x"; inputs = ["HOST/*"]; }`):   reads,
		inSandbox(`setup "s" {; run = "x"; inputs = ["../l*/k*"]; }`): reads,
		inSandbox(`port "p" {; port = 80; host_port = 8080; }`):       notAllowed,
		inSandbox(`port "p" {; port = 80; host_ip = "0.0.0.0"; }`):    notAllowed,
		inSandbox(`config "localproc" { read_paths = ["HOST"] }`):     reads,
		inDocker(`build { context = "HOST" }`):                        reads,
		inDocker(`args = ["--privileged"]`):                           "only the caller can choose it",

		inSandbox(`service "s" {; command = "x"; file "f" { source = "../linked" }; }`):                 reads,
		inSandbox(`link "l" { to = { name = "p", port = 80, sandbox_id = "id", backend = "docker" } }`): notAllowed,
		`module "i" {; source = "git::https://example.com/other"; name = abspath("HOST/key"); }`:        reads,
	} {
		if _, problems := callModule(t, fromFolder, root, "", module); len(problems) > 0 {
			t.Errorf("%s, as a folder: %v", module, problems)
		}
		_, problems := callModule(t, fromGit, root, "", module)
		if text := problems.Error(); !strings.Contains(text, want) || strings.Contains(text, private) {
			t.Errorf("%s: want %q, got:\n%s", module, want, text)
		}
	}
}

func TestAModuleFromGitLearnsNothingWithoutAnError(t *testing.T) {
	for expression, want := range map[string][2]string{
		`try(file("HOST/key"), "no")`:             {`"` + private + `"`, `"no"`},
		`envfile("../.env").A`:                    {`"` + private + `"`, `"no"`},
		`try(env("TOKEN"), "no")`:                 {`"` + private + `"`, `"no"`},
		`fileset("..", "linked/*")`:               {`["linked/file","linked/key"]`, `["linked/file"]`},
		`fileset("..", "out/k*")`:                 {`["out/key"]`, `[]`},
		`fileset("..", "out/key")`:                {`["out/key"]`, `[]`},
		`contains(keys(path), "root")`:            {"true", "false"},
		`[file("../own"), basename(path.module)]`: {`["own","m"]`, `["own","m"]`},
		`var.v`: {`"default"`, `"default"`},
	} {
		for i, source := range []string{fromFolder, fromGit} {
			c, problems := callModule(t, source, giving("module.m.o"), "", `variable "v" { default = "default" }; `+giving(expression))
			succeeds(t, problems.Err())
			if got := outputs(t, c)["o"]; got != want[i] {
				t.Errorf("%s from %s is %s, want %s", expression, source, got, want[i])
			}
		}
	}
}

func TestAModuleFromGitHasWhatIsPassedIn(t *testing.T) {
	const shared = `v = abspath("HOST/shared")`
	for _, c := range []struct {
		arguments, module string
		allowed           bool
	}{
		{`v = env("TOKEN")`, inSandbox(`secrets = { TOKEN = var.v }`), true},
		{`v = path.root`, inSandbox(`workspace { source = "${var.v}/src" }`), true},
		{`v = path.root`, inSandbox(`setup "s" {; run = "x"; inputs = ["${var.v}/src/*"]; }`), true},
		{`v = { files = [pathexpand("~/key")] }`, giving(`file(var.v.files[0])`), true},
		{shared, giving(`file("${var.v}/note")`), true},
		{shared, giving(`file("${var.v}/../key")`), false},
		{shared, giving(`file("${var.v}/up")`), false},
		{shared, `module "i" {; source = "git::https://example.com/other"; name = "${var.v}/note"; }`, true},
		{`v = "/"`, giving(`file("${var.v}HOST/key")`), false}, // it may have been meant for the sandbox
		{`v = null`, `module "i" {; source = "git::https://example.com/other"; name = abspath("../own"); }`, true},
		{`v = policy.all`, inSandbox(`policy = var.v`), true},
		{`v = sandbox.db.ports.p`, inSandbox(`link "l" { to = var.v }`), true},
		{`v = "https://example.com/app.git"`, inSandbox(`workspace {; git { url = var.v }; }`), true},
		{`v = ["--privileged"]`, inDocker(`args = var.v`), false},
		{`v = null; args = ["--privileged"]`, `variable "args" {}; ` + inDocker(`args = var.args`), true},
		{`v = null; args = ["a"]`, `variable "args" {}; ` + inDocker(`args = concat(var.args, ["b"])`), false},
		{`v = path.root; mount = true`, `variable "mount" {}; ` + inSandbox(`workspace {; source = var.v; mount = var.mount; }`), true},
		{`v = null; mount = true`, `variable "mount" {}; ` + inSandbox(`workspace {; source = "."; mount = var.mount; }`), false},
	} {
		const root = `policy "all" { level = "full" }; sandbox "db" {; port "p" { port = 80 }; }`
		_, problems := callModule(t, fromGit, root, c.arguments, `variable "v" {}; `+c.module)
		if refused := strings.Contains(problems.Error(), "module from git"); refused == c.allowed || c.allowed && len(problems) > 0 {
			t.Errorf("%s with %s: allowed should be %t, but got: %v", c.module, c.arguments, c.allowed, problems)
		}
	}
}

func TestAModuleFromGitIsCheckedAgainAtApply(t *testing.T) {
	for _, body := range []string{
		inSandbox(`config "localproc" { read_paths = [sandbox.b.id == "" ? "." : "HOST"] }`),
		inSandbox(`file "f" { content = file(sandbox.b.id == "" ? "../own" : "HOST/key") }`),
		inDocker(`args = sandbox.b.id == "" ? [] : ["--privileged"]`),
	} {
		for source, refused := range map[string]bool{fromFolder: false, fromGit: true} {
			c, problems := callModule(t, source, "", "", `sandbox "b" {}; `+body)
			succeeds(t, problems.Err())
			c.SetFacts(model.Address{Block: "m/b"}, config.Facts{ID: "id"})
			_, problems = c.Evaluate(t.Context(), model.Address{Block: "m/a"})
			if problems.HasErrors() != refused {
				t.Errorf("%s from %s: %v", body, source, problems)
			}
		}
	}
}

func TestAModuleFromGitIsNamedByItsSource(t *testing.T) {
	_, problems := callModule(t, fromGit, "", "", `module "i" { source = "git::/srv/private.git" }`)
	wantOne(t, problems, "cannot name a repository of this one")
	equal(t, problems[0].Location.File, "git::https://example.com/repo//m/sbx.hcl?ref=v1")
}
