package config_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
)

func problemsOf(t *testing.T, content files, vars ...string) diag.List {
	t.Helper()
	source, inputs := project(t, content, vars...)
	_, problems := config.Load(t.Context(), source, inputs)
	return problems
}

func wantOne(t *testing.T, problems diag.List, want string) {
	t.Helper()
	if len(problems) != 1 || !strings.Contains(problems.Error(), want) {
		t.Errorf("want one problem with %q, got:\n%v", want, problems)
	}
}

func inSandbox(body string) string { return `sandbox "a" {; ` + body + `; }` }

func inDocker(body string) string {
	return inSandbox(`backend = "docker"; config "docker" {; image = "i"; ` + body + `; }`)
}

const withPort = `sandbox "b" {; count = 1; port "p" { port = 80 }; }; `

var mistakes = []struct{ src, want string }{
	{`sandbx "a" {}`, `Did you mean "sandbox"?`},
	{`sandbox "a" {}; sandbox "a" {}`, `Duplicate sandbox "a"`},
	{`sandbox "a b" {}`, "Invalid name"},
	{`sandbox "a" {`, "Unclosed"},
	{`variable "v" {}; sandbox "a" { count = var.v }`, `No value for variable "v"`},
	{`variable "v" {; type = number; default = "x"; }`, "not a valid number"},
	{`variable "v" {; default = 1; validation {; condition = var.v > 1; error_message = "Too few."; }; }`, "Too few."},
	{`locals {; a = local.b; b = local.a; }`, "local.a -> local.b -> local.a"},
	{`backend "localproc" { unconfined = sandbox.a.backend == "" }; sandbox "a" {}`, "Dependency cycle"},
	{`output "o" { value = [sensitive("x")] }`, "sensitive = true"},
	{`output "o" { value = timestamp() }`, "reads a clock"},
	{`output "o" { value = list("a") }`, "Write tolist"},
	{`output "o" { value = uper("a") }`, `Did you mean "upper"?`},
	{inSandbox("\u00a0\u00a0count\u00a0= 1"), "U+00A0, which comes with text from a web page or a word processor. Replace it with a plain space. The file has 2 more."},
	{inSandbox("count = \u200b1"), "sbx.hcl:2: Invisible character"},
	{`sandbox “a” {}`, `straight one ("). The file has 1 more.`},
	{inSandbox(`description = "“kept”"; command = "make”; path = ["–"]`), "sbx.hcl:3: Typographic quotation mark"},
	{`locals { a = –1 }`, "Replace it with a hyphen"},
	{"# “a”\u00a0; " + inSandbox(`description = "“a” – b"; count =`), "Invalid expression"},
	{`# a; sandbox:;   box:;     command: make`, "sbx.hcl:2: This looks like YAML"},
	{`---; services:`, "looks like YAML"},
	{inSandbox(`  command: "make"`), `name = "value"`},
	{inSandbox(`env = {; A: 1 2; }`), "Missing attribute separator"},
	{`{"sandbox": {"a": {}}}`, "NAME.sbx.json"},
	{`{\rtf1\ansi sandbox}`, "plain text"},
	{"```hcl; sandbox \"a\" {}; ```", "Markdown fence"},
	{inSandbox(`<<<<<<< HEAD; count = 1; =======; count = 2; >>>>>>> main`), "merge conflict"},
	{inSandbox("command = <<-EOT \t; make; make test; EOT"), "sbx.hcl:2: Space after a heredoc's marker"},
	{`output "o" { value = 1 / 0 }`, "cannot be written as JSON"},
	{`policy "p" { level = "ful" }`, `Did you mean "full"?`},
	{`policy "p" {; network { allow = ["example.com"] }; }`, `unless mode = "allowlist"`},
	{`policy "p" {; network {; mode = "allowlist"; allow = ["https://example.com/"]; }; }`, "Invalid allow"},
	{`policy "p" {; exec { timeout = 5 }; }`, "needs a unit"},
	{inSandbox(`workspace {; source = "."; mount = true; }; file "a" { content = "" }`), "your own folder"},
	{`policy "p" {; limits { memory = 512 }; }`, `"512MiB"`},
	{`policy "p" {; limits { memory = "9999999p" }; }`, "not a size"},
	{`policy "p" {; limits { cpu = 0 }; }`, "greater than zero"},
	{`policy "p" {}; ` + inSandbox(`policy = "p"`), "policy = policy.p"},
	{inSandbox(`comand = "x"`), `Did you mean "command"?`},
	{inSandbox(`env { A = 1 }`), "with an equals sign"},
	{inSandbox(`service "a" {; command = "x"; depends_on = [service.bd]; }; service "db" { command = "x" }`), `Unknown service "bd"`},
	{inSandbox(`service "a" {; command = "x"; depends_on = ["b"]; }; service "b" {; command = "x"; depends_on = ["a"]; }`), "a -> b -> a"},
	{inSandbox(`service "a" {; command = "x"; cwd = "../up"; }`), "Invalid cwd"},
	{inSandbox(`service "a" {; command = "x"; inputs = ["../*"]; }`), "not inside the workspace"},
	{inSandbox(`service "a" {; command = "x"; restart = "always"; }`), `"on_failure"`},
	{inSandbox(`service "a" {; command = "x"; user = "me"; }`), "only for a preset"},
	{inSandbox(`service "a" {; command = "x"; ready {; exec = "a"; command = "b"; }; }`), "Set only one"},
	{inSandbox(`service "a" {; command = "x"; file "../f" { content = "" }; }`), "Invalid file path"},
	{inSandbox(`service "a" {; command = "x"; file "/f" { content = sensitive("s") }; }`), "Sensitive value"},
	{inSandbox(`file "f" { content = "1" }; service "a" {; command = "x"; file "f" { content = "2" }; }`), "File declared twice"},
	{inSandbox(`service "a" {; preset = "redis"; cache "a" {}; cache "b" { path = "/data" }; }`), "Caches overlap"},
	{inSandbox(`service "a" {; preset = "postgres"; cache "a" { path = "/var/lib/postgresql" }; }`), "would not keep it"},
	{inSandbox(`service "a" {; preset = "postgres"; env = { POSTGRES_USER = "me" }; }`), "Set the service's user instead"},
	{inSandbox(`service "a" {; preset = "mysql"; env = { MARIADB_ROOT_PASSWORD = sensitive("hunter2") }; }`), "Set the service's password instead"},
	{inSandbox(`service "a" {; preset = "postgres"; database = "a b"; }`), "Invalid database"},
	{inSandbox(`service "a" {; preset = "mysql"; password = "it's"; }`), "quote"},
	{inSandbox(`service "a" {; preset = "redis"; database = "app"; }`), "from 0 to 15"},
	{inSandbox(`service "a" {; preset = "postgres"; init = ["absent.sql"]; }`), "Cannot use"},
	{inSandbox(`service "db" {}`), "Set preset or command"},
	{inSandbox(`service "db" { preset = "postgress" }`), `Did you mean "postgres"?`},
	{inSandbox(`service "db" {; preset = "redis"; extensions = ["a"]; }`), "only for preset"},
	{inSandbox(`service "a" {; command = "x"; ready { http = "http://example.com" }; }`), "Invalid http"},
	{inSandbox(`port "web" { port = 70000 }`), "1 to 65535"},
	{`sandbox "b" {; port "p" { port = 0 }; }; ` + inSandbox(`link "l" { to = sandbox.b.ports.p }`), "1 to 65535"},
	{inSandbox(`env = { A = "${self.services.s.url}/" }; service "s" {; command = "x"; port = 0; ready { tcp = true }; }`), "1 to 65535"},
	{withPort + inSandbox(`env = { A = one(sandbox.b).ports.p.url }`), "for the host"},
	{withPort + inSandbox(`env = { A = tolist(sandbox.b)[0].ports.p.url }`), "for the host"},
	{withPort + inSandbox(`count = tonumber(sandbox.b[0].backend)`), `cannot convert "localproc"`},
	{inSandbox(`service "a" { preset = "redis" }; service "b" { preset = "redis" }`), "Port used twice"},
	{inSandbox(`service "a" {; preset = "redis"; aliases = ["a b"]; }`), "not a host name"},
	{inSandbox(`service "a" {; preset = "redis"; aliases = ["10.0.0.1"]; }`), "not a host name"},
	{withPort + inSandbox(`link "a" { to = sandbox.b[0].ports.p }; link "c" {; to = sandbox.b[0].ports.p; aliases = ["A"]; }`), "Port used twice"},
	{withPort + inSandbox(`service "a" { preset = "redis" }; link "a" {; to = sandbox.b[0].ports.p; port = 6379; }`), "Name used twice"},
	{`sandbox "a" {; port "p" { port = 1 }; link "l" { to = sandbox.b.ports.p }; }; sandbox "b" {; port "p" { port = 2 }; link "l" { to = sandbox.a.ports.q }; }`, `named "q"`},
	{`sandbox "a" {; env = { B = sandbox.b.id }; link "l" { to = sandbox.b.ports.p }; }; sandbox "b" {; port "p" { port = 2 }; depends_on = [sandbox.a]; }`, "Dependency cycle"},
	{inSandbox(`port "p" {; port = 80; host_ip = "example.com"; }`), "Give an IP address"},
	{inSandbox(`port "p" {; port = 53; protocol = "udp"; }`), "Add a host_ip"},
	{inSandbox(`port "p" {; port = 80; host_ip = "::"; links_only = true; }`), "Remove host_ip or links_only"},
	{`sandbox "b" {; port "p" {; port = 80; host_ip = "0.0.0.0"; }; }; ` + inSandbox(`link "l" { to = sandbox.b.ports.p }`), "second port block"},
	{inSandbox(`service "-a" { preset = "redis" }`), "starts with a letter"},
	{inSandbox(`link "api" { to = "server:80" }`), "sandbox.server.ports.api"},
	{inSandbox(`cache "up" { path = "../x" }`), "Name a folder below"},

	{inSandbox(`workspace {; git {}; }`), "url"},
	{inSandbox(`workspace {}`), "exactly one"},
	{inSandbox(`workspace {; source = "."; git { url = "." }; }`), "exactly one"},
	{inSandbox(`workspace {; mount = true; git { url = "." }; }`), "Only a folder"},
	{inSandbox(`workspace {; history = false; git { url = "." }; }`), "depth = 1"},
	{inSandbox(`workspace {; source = "."; mount = true; history = true; }`), "its own .git"},
	{inSandbox(`workspace {; git { url = "https://me:word@example.com/a" }; }`), "credential helper"},
	{inSandbox(`workspace {; git { url = "https://me:100%^@example.com/a" }; }`), "credential helper"},
	{inSandbox(`workspace {; git {; url = "."; ref = "main~1"; }; }`), "full name"},
	{inSandbox(`lifecycle { snapshot = "after-setup" }`), "after_setup"},
	{inSandbox(`lifecycle { ignore_changes = [secrets] }`), "cannot keep an old one"},
	{inSandbox(`lifecycle { ttl = "0s" }`), "Invalid ttl"},
	{inSandbox(`hook "on_redy" { run = "true" }`), `Did you mean "on_ready"?`},
	{inSandbox(`read_paths = []`), `config "localproc"`},
	{inSandbox(`backend = "dokcer"`), `Did you mean "docker"?`},
	{inSandbox(`config "dokcer" {}`), `Did you mean "docker"?`},
	{inSandbox(`backend = "docker"`), `config "docker" { image`},
	{inSandbox(`count = -1`), "negative"},
	{inSandbox(`count = 1.5`), "whole number"},
	{inSandbox(`count = null`), "null"},
	{inSandbox(`count = count.index`), "not available"},
	{inSandbox(`count = 1e15`), "Too many"},
	{`sandbox "b" {}; ` + inSandbox(`count = 100000`), "Too many"},
	{inSandbox(`count = 1; for_each = {}`), "only one"},
	{inSandbox(`count = 50; env = { A = [count.index] }`), "Expected a string"},
	{inSandbox(`count = 2; file "x" { source = "no" }`), "no such file"},
	{inSandbox(`count = 2; backend = []`), "Expected a string"},
	{inSandbox(`for_each = ["x"]`), "toset"},
	{inSandbox(`for_each = toset([sensitive("x")])`), "Sensitive"},
	{inSandbox(`for_each = { a = 1 }; command = each.vaule`), `Did you mean "value"?`},
	{inSandbox(`env = { A = sandbox.a.id }`), "called self"},
	{inSandbox(`command = self.id`), "own env"},
	{inSandbox(`service "db" {; preset = "redis"; env = { A = self.id }; }`), "preset's env"},
	{inSandbox(`env = { "A-B" = 1 }`), "Invalid variable name"},
	{inSandbox(`secrets = { SBX_INSTANCE = 1 }`), "Reserved"},
	{inSandbox(`env = { A = 1 }; secrets = { A = 2 }`), "both env and secrets"},
	{inSandbox(`env = { A = "\u0000unknown" }`), "NUL"},
	{inSandbox(`secrets = { A = env("MISSING") }`), "MISSING is not set"},
	{inSandbox(`labels = { a = sensitive("x") }`), "Sensitive"},
	{inSandbox(`command = one(sensitive(["x"]))`), "Sensitive"},
	{inSandbox(`command = tolist([1, sensitive("x")])`), "Sensitive"},
	{inSandbox(`labels = tomap({ a = sensitive("x") })`), "Sensitive"},
	{inSandbox(`command = tolist([1, []])`), "cannot convert"},
	{inSandbox(`command = []`), "start with a program"},
	{inSandbox(`depends_on = ["b"]`), "Invalid depends_on"},
	{inSandbox(`workspace { source = "sbx.hcl" }`), "not a folder"},
	{inSandbox(`file "x" { source = "." }`), "not a regular file"},
	{inSandbox(`file "x" {}`), "exactly one"},
	{inSandbox(`file "x" { content = sensitive("x") }`), "Sensitive"},
	{inSandbox(`file "x" {; content = ""; mode = "999"; }`), "octal"},
	{inSandbox(`file "a/../../x" { content = "" }`), "inside the workspace"},
	{inSandbox(`file "/x" { content = "" }`), "inside the workspace"},
	{inSandbox(`file "x" { content = "" }; file "./x" { content = "" }`), "Duplicate"},
	{inSandbox(`file "x" { content = "" }; file "x/y" { content = "" }`), "needs a folder"},
	{inSandbox(`setup "s" {}`), `Missing setting "run"`},
	{inSandbox(`setup "s" {; run = "x"; timeout = 30; }`), `"30s"`},
	{inSandbox(`setup "s" {; run = "x"; timeout = "999999d"; }`), "not a duration"},
	{inSandbox(`dynamic "file" {; for_each = []; content {}; }`), "labels"},
	{inSandbox(`lifecycle { ignore_changes = [evn, ] }`), "It can name"},
	{inSandbox(`evn = {}`), `Did you mean "env"?`},
	{inDocker(`pull = "nevr"`), `Did you mean "never"?`},
	{inDocker(`args = [sensitive("x")]`), "Sensitive"},
	{inDocker(`volumes = [{ targt = "x" }]`), `Did you mean "target"?`},
	{inDocker(`dynamic "build" {; for_each = [1, 2]; content { context = "." }; }`), "only one"},
	{`sandbox "db" {}; ` + inSandbox(`command = sandbox.bd.id`), `Unknown sandbox "bd"`},
	{`sandbox "db" {}; ` + inSandbox(`count = length(sandbox.db.id)`), "known before apply"},
	{`sandbox "db" {}; ` + inSandbox(`for_each = toset([sandbox.db.id])`), "known before apply"},
	{`sandbox "db" {}; ` + inSandbox(`backend = sandbox.db.id`), "known before apply"},
	{`sandbox "db" {}; ` + inSandbox(`workspace { source = sandbox.db.workspace_path }`), "known before apply"},
	{`sandbox "db" {}; ` + inSandbox(`dynamic "file" {; for_each = [1]; labels = [sandbox.db.id]; content { content = "" }; }`), "known before apply"},
}

func TestOneMistakeIsOneProblem(t *testing.T) {
	for _, test := range mistakes {
		t.Run(test.src, func(t *testing.T) {
			problems := problemsOf(t, files{"sbx.hcl": lines(test.src)})
			wantOne(t, problems, test.want)
			if len(problems) > 0 && (problems[0].Location == nil || problems[0].Location.Snippet == "") {
				t.Error("it has no snippet")
			}
		})
	}
}

func TestAllMistakesInOrder(t *testing.T) {
	var got []diag.Location
	for _, problem := range problemsOf(t, files{"sbx.hcl": lines(`sandbox "é" { comand = "x" }
sandbox "b" {; count = var.no; path = 1; }
policy "p" { level = 1 } # why`)}) {
		got = append(got, *problem.Location)
	}
	equal(t, got, []diag.Location{
		{File: "sbx.hcl", Line: 1, Column: 15, EndColumn: 21, Snippet: `sandbox "é" { comand = "x" }`},
		{File: "sbx.hcl", Line: 3, Column: 9, EndColumn: 15, Snippet: "count = var.no"},
		{File: "sbx.hcl", Line: 4, Column: 8, EndColumn: 9, Snippet: "path = 1"},
		{File: "sbx.hcl", Line: 6, Column: 22, EndColumn: 23, Snippet: `policy "p" { level = 1 } # why`},
	})
}

func TestBadVariableInputs(t *testing.T) {
	src := files{"sbx.hcl": lines(`variable "names" {; type = list(string); default = []; }`)}
	wantOne(t, problemsOf(t, src, "name=[]"), `Did you mean "names"?`)
	wantOne(t, problemsOf(t, src, "names"), "NAME=VALUE")
	wantOne(t, problemsOf(t, src, "names=[a]"), "strings in quotes")
	src["vars.hcl"] = "names:\n  - a\n"
	wantOne(t, problemsOf(t, src), "A variable file is HCL or JSON")
	src["vars.hcl"] = `{“names”: []}`
	wantOne(t, problemsOf(t, src), "Typographic quotation mark")
	src["vars.hcl"] = `{"names": [],}`
	wantOne(t, problemsOf(t, src), "Trailing comma")
	src["vars.hcl"] = "{\n  // none yet\n  \"names\": []\n}"
	wantOne(t, problemsOf(t, src), "vars.hcl:2: JSON has no comments")
	src["vars.hcl"] = "name = []"
	problems := problemsOf(t, src)
	wantOne(t, problems, `Did you mean "names"?`)
	equal(t, problems.HasErrors(), false)
}

func TestUnquotedSecretInAVariableFile(t *testing.T) {
	src := files{"sbx.hcl": `variable "token" { sensitive = true }`, "vars.hcl": "token=hunter2"}
	wantOne(t, problemsOf(t, src), "The value from vars.hcl is not valid; write a constant, with strings in quotes.")
}

func TestValidate(t *testing.T) {
	validate := func(src string) diag.List {
		source, inputs := project(t, files{"sbx.hcl": lines(src)})
		return config.Validate(t.Context(), source, inputs)
	}
	equal(t, validate(`variable "v" {}; backend "nomad" { any = 1 }
sandbox "a" {; for_each = var.v; backend = each.value; file "x" { source = each.key }; config "docker" { image = each.key }; }
sandbox "b" {; count = length(sandbox.a); workspace { source = var.v }; }
sandbox "c" {; for_each = { k = var.v }; backend = each.value; }
sandbox "d" {; dynamic "setup" {; for_each = var.v; labels = [setup.key]; content { run = setup.value }; }; }`), nil)
	for src, want := range map[string]string{
		inSandbox(`service "s" {; command = "x"; config "docker" { imag = 1 }; }`): `Did you mean "image"?`,
		`backend "docker" { hots = "x" }`:                                          `Did you mean "host"?`,
		inSandbox(`backend = "localproc"; config "docker" { imag = 1 }`):           `Did you mean "image"?`,
	} {
		wantOne(t, validate(src), want)
		load(t, lines(src))
	}
	wantOne(t, validate(inSandbox(`image = "x"`)), `config "docker"`)

	const unset = `variable "v" {}; sandbox "b" {; port "p" { port = 80 }; }; `
	either := func(kind, content string) string {
		return strings.Repeat(`dynamic "`+kind+`" {; for_each = var.v; labels = ["x"]; content { `+content+` }; }; `, 2)
	}
	for _, src := range []string{
		inSandbox(`service "s" {; command = "x"; port = var.v; ready { http = "/" }; }`),
		inSandbox(`service "s" {; command = "x"; port = var.v; ready { tcp = true }; }`),
		inSandbox(`service "s" {; preset = "redis"; port = var.v; }; service "t" { preset = "redis" }`),
		inSandbox(`env = { A = "${self.services.s.url}/" }; service "s" { preset = var.v }`),
		inSandbox(`env = { A = self.services.s.url }; dynamic "service" {; for_each = var.v; labels = [service.key]; content { preset = "redis" }; }`),
		inSandbox(`port "p" { port = var.v }`) + `; sandbox "c" {; link "l" { to = sandbox.a.ports.p }; }`,
		inSandbox(`link "l" { to = sandbox.b.ports.p }; link "m" {; to = sandbox.b.ports.p; port = var.v; }`),
		inSandbox(`dynamic "file" {; for_each = [var.v]; labels = [file.value]; content { source = file.value }; }`),
		inSandbox(either("service", `preset = "redis"`) + either("cache", `path = "x"`) + either("file", `content = ""`)),
		inDocker(`dynamic "build" {; for_each = var.v; content { context = "." }; }; build { context = "." }`),
		`output "o" {; value = sensitive("x"); sensitive = var.v; }`,
	} {
		if problems := validate(unset + src); problems != nil {
			t.Errorf("with no value for the variable, %s has:\n%v", src, problems)
		}
	}
	wantOne(t, validate(unset+inSandbox(`dynamic "service" {; for_each = var.v; labels = [service.key]; content { preset = "reddis" }; }`)), `"redis"?`)
}

func TestNoSecretLeaks(t *testing.T) {
	const sensitive = `variable "t" {; sensitive = true; default = "hunter2"; }; `
	tests := []files{
		{"a.sbx.json": `{"sandbox": {"a": {"count": -1, "secrets": {"A": "hunter2"}}}}`},
		{"a.sbx.json": `{"sandbox": {"a": {"secrets": {"A": hunter2}}}}`},
		{"a.sbx.json": `{"sandbox": {"a": {"workspace": {"git": {"url": "https://me:hunter2@example.com/a"}}}}}`},
		{"a.sbx.json": `{"backend": {"docker": {"key": "hunter2"}}, "bad": 1}`},
		{"sbx.hcl": `variable "t" { type = number }`, "vars.hcl": `t = "hunter2"`},
		{"sbx.hcl": `variable "t" {}`, "vars.hcl": `t = hunter2`},
		{"sbx.hcl": `variable "t" {}`, "vars.hcl": `t = "hunter2`},
	}
	for _, src := range []string{
		inSandbox(`secrets = { "A-" = "hunter2" }`),
		inSandbox(`secrets = { A = hunter2 }`),
		inSandbox(`secrets = { A = “hunter2” }`),
		`secrets:;   A: hunter2`,
		inSandbox(`secrets = { A = "hunter2 }`),
		inSandbox(`secrets = { A = tonumber("hunter2") } # was hunter2`),
		inSandbox(`secret = { A = "hunter2" }`),
		inSandbox(`api_key = "hunter2"`),
		inSandbox(`environment = { DB_PASSWORD = "hunter2" }`),
		inSandbox(`database = "postgres://me:hunter2@example.com"`),
		inSandbox(`lables = { a = sensitive("hunter2") }`),
		`variable "t" {; sensitive = true; default = ""; value = "hunter2"; }`,
		`variable "t" {; sensitive = true; default = ""; dafault = "hunter2"; }`,
		`backend "docker" { login = "hunter2" }; ` + inDocker(""),
		inSandbox(`secrets = { A = <<E; hunter2 ${var.no}; E; }`),
		inSandbox(`labels = { a = sensitive("hunter2") }`),
		`variable "t" {; sensitive = true; type = number; default = "hunter2"; }`,
		`variable "t" {; sensitve = true; type = number; default = "hunter2"; }`,
		`backend "docker" { key = ["hunter2"] }; ` + inDocker(""),
		`backend "docker" { kye = "hunter2" }; ` + inDocker(""),
		sensitive + `locals { n = tonumber(upper(var.t)) }`,
		sensitive + `locals { n = file(var.t) }`,
		sensitive + `locals { n = { for v in [1, 2] : upper(var.t) => v } }`,
		sensitive + inSandbox(`env = { "-${upper(var.t)}" = 1 }`),
		`variable "t" {; sensitive = true; default = "hunter2"; validation {; condition = var.t == ""; error_message = upper(var.t); }; }`,
	} {
		tests = append(tests, files{"sbx.hcl": lines(src)})
	}
	shows := func(content files) bool {
		problems := problemsOf(t, content)
		if !problems.HasErrors() {
			t.Errorf("no error in %v", content)
		}
		text, _ := json.Marshal(problems)
		return strings.Contains(strings.ToLower(string(text)), "hunter")
	}
	for _, content := range tests {
		if shows(content) {
			t.Errorf("%v leaks: %v", content, problemsOf(t, content))
		}
	}
	if !shows(files{"sbx.hcl": `locals { n = tonumber("hunter2") }`}) {
		t.Error("a value that is no secret is hidden too")
	}
}

func TestNesting(t *testing.T) {
	repeat := strings.Repeat
	for name, nest := range map[string]func(int) string{
		"brackets":     func(n int) string { return repeat("[", n) + repeat("]", n) },
		"calls":        func(n int) string { return repeat("abs(", n) + "1" + repeat(")", n) },
		"unary":        func(n int) string { return repeat("!", n) + "true" },
		"binary":       func(n int) string { return "1e1" + repeat("-1", n) },
		"across lines": func(n int) string { return "{\nfor x in [] : x => 1" + repeat("\n+ 1", n) + "}" },
		"conditional":  func(n int) string { return repeat("true ? 1 : ", n) + "1" },
		"splat":        func(n int) string { return "[]" + repeat("[*]", n) },
		"templates":    func(n int) string { return repeat(`"${`, n/2) + "1" + repeat(`}"`, n/2) },
		"directives":   func(n int) string { return `"` + repeat("%{if true}", n) + repeat("%{endif}", n) + `"` },
	} {
		t.Run(name, func(t *testing.T) {
			local := func(n int) string { return "locals {\n  a = " + nest(n) + "\n}\n" }
			load(t, local(190))
			deep := nest(100_000)
			quoted, _ := json.Marshal("${" + deep + "}")
			_, formatting := config.Format("sbx.hcl", []byte(local(210)))
			for _, problems := range []diag.List{
				formatting,
				problemsOf(t, files{"sbx.hcl": local(100_000)}),
				problemsOf(t, files{"a.sbx.json": `{"locals": {"a": ` + string(quoted) + `}}`}),
				problemsOf(t, files{"sbx.hcl": `variable "v" { type = any }`}, "v="+deep),
				problemsOf(t, files{"sbx.hcl": `variable "v" {}`, "vars.hcl": "v = " + deep}),
				problemsOf(t, files{"sbx.hcl": `locals { a = templatefile("t", {}) }`, "t": "${" + deep + "}"}),
			} {
				wantOne(t, problems, "200 deep")
			}
		})
	}
	deep := repeat("[", 100_000)
	wantOne(t, problemsOf(t, files{"a.sbx.json": deep}), "200 deep")
	wantOne(t, problemsOf(t, files{"a.sbx.json": `{"variable": {"v": {"default": 1, "type": "` + deep + `"}}}`}), "200 deep")
	wantOne(t, problemsOf(t, files{"sbx.hcl": `locals { a = jsondecode("` + deep + `") }`}), "200 deep")

	// Long is not deep.
	load(t, "locals {\n a = ["+repeat("-1, ", 500)+"]\n b = \""+repeat("%{if true}(${1}$${%{endif}", 500)+"\"\n c = <<E\n"+
		repeat("([", 500)+"\nE\n # "+repeat("-", 500)+"\n d = {\n"+repeat("k = 1 + 1\n", 500)+"}\n}\n")
}

func TestUnreadableFiles(t *testing.T) {
	wantOne(t, problemsOf(t, files{"sbx.hcl": strings.Repeat(" ", 16<<20+1)}), "It is larger than the limit of 16 MiB")
	wantOne(t, problemsOf(t, files{"sbx.hcl": "# a\n# \xe9\n"}), "Line 2")
}

func FuzzValidate(f *testing.F) {
	f.Add(everything, false)
	f.Add(`{"sandbox": {"a": {"count": 2, "env": {"A": "${count.index}"}}}}`, true)
	for _, mistake := range mistakes {
		f.Add(lines(mistake.src), false)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, src string, isJSON bool) {
		path := dir + "/sbx.hcl"
		if isJSON {
			path = dir + "/a.sbx.json"
		}
		if err := os.WriteFile(path, []byte(src), 0o600); err != nil {
			t.Fatal(err)
		}
		source := config.Source{Root: dir, Files: []string{path}}
		for _, problem := range config.Validate(t.Context(), source, config.Inputs{Plugins: &catalog{}}) {
			if at := problem.Location; problem.Summary == "" || at != nil && (at.Line < 1 || at.Column < 1 || at.EndColumn <= at.Column) {
				t.Errorf("malformed problem %+v at %+v", problem, at)
			}
		}
	})
}
