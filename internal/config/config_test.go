package config_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const everything = `project { name = "shop" }
variable "token" {
  default   = "s3cr3t"
  sensitive = true
}
backend "builder" {
  plugin = "docker"
  host   = "ssh://builder.example.com"
  key    = var.token
}
policy "strict" {
  level = "readonly"
  network { mode = "open" }
  limits {
    cpu    = 1.5
    memory = "512m"
    pids   = 256
  }
}
sandbox "py" {
  for_each = toset(["3.13", "3.12"])
  backend  = "builder"
  policy   = policy.strict
  command  = ["pytest", "-q"]
  path     = [".venv/bin"]
  env      = { PY = each.key, AUTH = "Bearer ${var.token}", NONE = null, ON = self.backend }
  secrets  = { TOKEN = var.token }
  labels   = { instance = sbx.instance }
  config "localproc" { ignored = true }
  config "nomad" { ignored = true }
  config "docker" {
    image   = "python:${each.key}"
    pull    = null
    shm     = "1.5KiB"
    grace   = "1d1s"
    args    = []
    tags    = { n = 1 }
    volumes = [{ target = "/a", copies = 2 }]
    dynamic "build" {
      for_each = ["~/src"]
      content { context = build.value }
    }
  }
  workspace {
    source  = "."
    exclude = [".env*"]
  }
  file "./a/../b.txt" {
    source = "sbx.hcl"
    mode   = "0755"
  }
  dynamic "file" {
    for_each = { "c.txt" = "é" }
    iterator = it
    labels   = [it.key]
    content {
      content = <<-EOT
        ${it.value}
        ${each.value}
      EOT
    }
  }
  setup "deps" {
    run     = "make deps"
    env     = { A = "1", B = sensitive("bee") }
    inputs  = ["**/*.txt"]
  }
  lifecycle {
    prevent_destroy = true
    ignore_changes  = [env.A, env["B"], config.image, workspace, file["./x"]]
    reuse           = "none"
    snapshot        = "none"
  }
}
`

func raw(pairs ...string) sdk.Settings {
	settings := sdk.Settings{}
	for i := 0; i < len(pairs); i += 2 {
		settings[pairs[i]] = json.RawMessage(pairs[i+1])
	}
	return settings
}

func wantEverything(root string) config.Sandbox {
	return config.Sandbox{
		Address: model.Address{Block: "py", Kind: model.StringKey, Key: "3.12"},
		Spec: model.Spec{
			Backend: model.Backend{Name: "builder", Plugin: "docker", Settings: raw("host", `"ssh://builder.example.com"`), Sensitive: []string{"key"}},
			Settings: raw("image", `"python:3.12"`, "shm", "1536", "grace", "86401000000000", "args", "[]", "tags", `{"n":"1"}`,
				"volumes", `[{"copies":2,"target":"/a"}]`, "build", `{"context":"/home/me/src"}`),
			Policy: model.Policy{Policy: sdk.Policy{
				Level: sdk.LevelReadOnly, Network: sdk.Network{Mode: sdk.NetworkOpen}, Limits: sdk.Limits{CPU: 1.5, Memory: 512 << 20, PIDs: 256},
			}},
			Command:   model.Command{Argv: []string{"pytest", "-q"}},
			Path:      []string{".venv/bin"},
			Env:       map[string]string{"PY": "3.12", "ON": "builder"},
			Labels:    map[string]string{"instance": "default"},
			Workspace: model.Workspace{Source: root, Exclude: []string{".env*"}},
			Setup: []model.Step{{
				Name: "deps", Run: model.Command{Line: "make deps"}, Env: map[string]string{"A": "1"},
				Timeout: 30 * time.Minute, Inputs: []string{"**/*.txt"},
			}},
			Lifecycle: model.Lifecycle{PreventDestroy: true},
		},
		Secrets:        map[string]string{"AUTH": "Bearer s3cr3t", "TOKEN": "s3cr3t"},
		BackendSecrets: raw("key", `"s3cr3t"`),
		Files:          map[string]config.File{"b.txt": {Source: filepath.Join(root, "sbx.hcl"), Mode: 0o755}, "c.txt": {Content: "é\n3.12\n"}},
		Steps: []config.Step{{
			Secrets: map[string]string{"B": "bee"}, Dir: root,
			Location: &diag.Location{File: "sbx.hcl", Line: 63, Column: 3, EndColumn: 15, Snippet: `  setup "deps" {`},
		}},
		Ignore: []model.Ignored{
			{Field: "env", Key: "A"}, {Field: "env", Key: "B"}, {Field: "config", Key: "image"}, {Field: "workspace"}, {Field: "file", Key: "x"},
		},
	}
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func encodings(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"clean":        text,
		"CR":           strings.ReplaceAll(text, "\n", "\r"),
		"BOM CRLF":     "\ufeff" + crlf,
		"UTF-16LE":     asUTF16(crlf, binary.LittleEndian),
		"UTF-16BE":     asUTF16(text, binary.BigEndian),
		"UTF-16LE BOM": asUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE BOM": asUTF16("\ufeff"+text, binary.BigEndian),
	}
}

func TestEverySettingInEveryEncoding(t *testing.T) {
	for name, src := range encodings(everything) {
		t.Run(name, func(t *testing.T) {
			source, inputs := project(t, files{"sbx.hcl": src})
			c := mustLoad(t, source, inputs)
			members := expand(t, c, "py")
			equal(t, len(members), 2)
			equal(t, members[0], wantEverything(source.Root))
			equal(t, string(members[1].Spec.Settings["image"]), `"python:3.13"`)
			equal(t, c.Name(), "shop")
			equal(t, c.Backends(), []string{"builder"})
			equal(t, inputs.Plugins.(*catalog).described, []string{"docker"})
			for attribute, line := range map[string]int{"": 20, "policy": 23, "config": 31, "workspace": 44, "count": 20} {
				equal(t, c.Locate("py", attribute).Line, line)
			}
		})
	}
}

func TestDefaults(t *testing.T) {
	equal(t, expand(t, load(t, `sandbox "box" {}`), "box"), []config.Sandbox{{
		Address: model.Address{Block: "box"},
		Spec: model.Spec{
			Backend: model.Backend{Name: "localproc", Plugin: "localproc"},
			Policy:  model.Policy{Policy: sdk.Policy{Network: sdk.Network{Mode: sdk.NetworkNone}}},
		},
	}})
}

func TestJSON(t *testing.T) {
	source, inputs := project(t, files{"a.sbx.json": `{
		"//": "a comment",
		"variable": {"names": {"type": "list(string)", "default": ["${x}"]}},
		"policy": {"p": {"level": "full"}},
		"sandbox": {"db": {}, "app": {
			"count": 1, "backend": "docker", "policy": "${policy.p}", "depends_on": ["sandbox.db"],
			"config": {"docker": {"image": "i${count.index}", "build": {"context": "/c"}}},
			"dynamic": {"file": {"for_each": "${var.names}", "labels": ["f${file.key}"], "content": {"content": "${file.value}"}}},
			"lifecycle": {"ignore_changes": ["env.A"]}
		}}}`})
	app := expand(t, mustLoad(t, source, inputs), "app")[0]
	equal(t, app.Spec.Settings, raw("image", `"i0"`, "build", `{"context":"/c"}`))
	equal(t, app.Spec.Policy.Level, sdk.LevelFull)
	equal(t, app.Spec.DependsOn, []string{"db"})
	equal(t, app.Files, map[string]config.File{"f0": {Content: "${x}"}})
	equal(t, app.Ignore, []model.Ignored{{Field: "env", Key: "A"}})
}

func TestOrder(t *testing.T) {
	c := load(t, lines(`locals {; one = local.two; two = sandbox.z.id; }
backend "docker" { host = sandbox.y.backend }
policy "p" {; limits { pids = length(sandbox.x) }; }
sandbox "a" {; env = { A = local.one }; policy = policy.p; }
sandbox "b" {; backend = "docker"; config "docker" { image = sandbox.w.id }; }
sandbox "c" { depends_on = [sandbox.a] }
sandbox "z" {}; sandbox "y" {}; sandbox "x" { count = 2 }; sandbox "w" {}`))
	var got []string
	for _, block := range c.Blocks() {
		got = append(got, fmt.Sprint(block, c.DependsOn()[block]))
	}
	equal(t, got, []string{"w[]", "x[]", "y[]", "b[w y]", "z[]", "a[x z]", "c[a]"})
}

func TestFacts(t *testing.T) {
	c := load(t, lines(`locals {; id = local.raw; raw = sandbox.db["k"].id; }
sandbox "db" {; for_each = toset(["k"]); env = { ME = self.workspace_path }; }
sandbox "app" {
for_each = sandbox.db
backend = "docker"
env = { A = local.id, B = each.value.id, C = each.value.backend, S = sensitive(local.id) }
labels = { (local.id) = "x" }
path = split(",", local.id)
config "docker" {; image = "i"; args = ["a", local.id]; }
}
output "id" { value = local.id }`))
	db := model.Address{Block: "db", Kind: model.StringKey, Key: "k"}
	const u = model.Unknown
	for _, id := range []string{u, "one", "two", u} {
		facts, self, output, args := config.Facts{}, u, "", `"\u0000unknown"`
		if id != u {
			facts, self, output, args = config.Facts{ID: id, WorkspacePath: "/w"}, "/w", `"`+id+`"`, `["a","`+id+`"]`
		}
		c.SetFacts(db, facts)
		app := expand(t, c, "app")[0]
		equal(t, app.Pending, id == u)
		equal(t, app.UsesSelf, false)
		equal(t, app.Spec.Env, map[string]string{"A": id, "B": id, "C": "localproc"})
		equal(t, app.Secrets, map[string]string{"S": id})
		equal(t, app.Spec.Path, []string{id})
		equal(t, len(app.Spec.Labels[id]) > 0, true)
		equal(t, app.Spec.Settings, raw("image", `"i"`, "args", args))
		equal(t, outputs(t, c)["id"], output)

		member, problems := c.Evaluate(t.Context(), db)
		equal(t, problems, nil)
		equal(t, member.UsesSelf, true)
		equal(t, member.Spec.Env["ME"], self)
	}
}

func TestOnlyAPortsAddressIsForTheHost(t *testing.T) {
	c := load(t, lines(withPort+inSandbox(`env = { A = one(sandbox.b).id, B = tolist(sandbox.b)[0].id, C = tomap({ k = sandbox.b[0] }).k.id }`)))
	c.SetFacts(model.Address{Block: "b", Kind: model.IndexKey}, config.Facts{ID: "b"})
	equal(t, expand(t, c, "a")[0].Spec.Env, map[string]string{"A": "b", "B": "b", "C": "b"})
}

func TestEachCallerHearsOfALateFailure(t *testing.T) {
	c := load(t, lines(`sandbox "db" {}; locals { n = tonumber(sandbox.db.id) }
sandbox "app" {; count = 2; env = { N = local.n }; }`))
	c.SetFacts(model.Address{Block: "db"}, config.Facts{ID: "word"})
	for index := range 2 {
		_, problems := c.Evaluate(t.Context(), model.Address{Block: "app", Kind: model.IndexKey, Index: index})
		equal(t, len(problems), 1)
	}
	c.SetFacts(model.Address{Block: "db"}, config.Facts{ID: "7"})
	equal(t, expand(t, c, "app")[1].Spec.Env["N"], "7")
}

func TestConcurrentUse(t *testing.T) {
	c := load(t, lines(`sandbox "a" { count = 20 }; sandbox "b" {; count = 20; env = { A = sandbox.a[count.index].id }; }`))
	var workers sync.WaitGroup
	for i := range 20 {
		workers.Go(func() {
			c.SetFacts(model.Address{Block: "a", Kind: model.IndexKey, Index: i}, config.Facts{ID: fmt.Sprint(i)})
			b, _ := c.Evaluate(t.Context(), model.Address{Block: "b", Kind: model.IndexKey, Index: i})
			equal(t, b.Spec.Env["A"], fmt.Sprint(i))
		})
	}
	workers.Wait()
}

func TestBackendNotInUse(t *testing.T) {
	c := load(t, lines(`backend "docker" { key = "k" }; backend "bad" { plugin = "nomad" }; sandbox "a" {}`))
	equal(t, c.Backends(), []string{"bad", "docker", "localproc"})
	backend, secrets, problems := c.Backend(t.Context(), "docker")
	equal(t, problems, nil)
	equal(t, backend, model.Backend{Name: "docker", Plugin: "docker", Sensitive: []string{"key"}})
	equal(t, secrets, raw("key", `"k"`))
	for range 2 {
		_, _, problems = c.Backend(t.Context(), "bad")
		equal(t, problems[0].Code, sdk.CodeNotFound)
	}
}

func TestVariables(t *testing.T) {
	var src strings.Builder
	want := map[string]string{}
	for _, v := range []struct{ name, body, want string }{
		{"env", "", `"env"`},
		{"file", "", `"file\n"`},
		{"json", "", `"${json}"`},
		{"flag", "", `"[a=b]"`},
		{"number", "type = number", "3"},
		{"any", "type = any", `[1]`},
		{"object", `type = object({ a = optional(string, "x") })`, `{"a":"x"}`},
		{"strict", "default = 1\nnullable = false", "1"},
	} {
		fmt.Fprintf(&src, "variable %q {\n%s\n}\noutput %[1]q { value = var.%[1]s }\n", v.name, v.body)
		want[v.name] = v.want
	}
	for name, vars := range encodings("file = <<E\nfile\nE\nflag = 1\nstrict = null\n") {
		t.Run(name, func(t *testing.T) {
			source, inputs := project(t, files{"sbx.hcl": src.String(), "vars.hcl": vars, "vars.json": `{"json": "${json}"}`},
				"flag=first", "flag=[a=b]", "number=3", "any=[1]", "object={}")
			inputs.Environ = []string{"SBX_VAR_env=env", "SBX_VAR_file=env", "SBX_VAR_undeclared=1"}
			equal(t, outputs(t, mustLoad(t, source, inputs)), want)
		})
	}
}

func TestVariablesThatMakeSecretsAreNotSaved(t *testing.T) {
	saved, withheld := load(t, lines(`variable "plain" { default = "open" }
variable "encoded" { default = "aHVudGVyMg==" }
variable "copy" { default = "hunter&3" }
variable "item" { default = "hunter4" }
backend "docker" { key = base64decode(var.encoded) }
sandbox "a" {
backend = "docker"
secrets = { A = "hunter&3" }
config "docker" { image = var.plain }
dynamic "setup" {; for_each = [sensitive(upper(var.item))]; labels = ["s"]; content {; run = "x"; env = { B = setup.value }; }; }
}`)).Variables()
	equal(t, withheld, []string{"encoded", "copy", "item"})
	equal(t, len(saved), 1)
}

func TestFunctions(t *testing.T) {
	for call, want := range map[string]string{
		`[length("héé"), length({ a = 1 }), length([sensitive(1)])]`:                            `[3,1,1]`,
		`[coalesce(null, "", "a"), lookup({ a = 1 }, "b", null), lookup({ a = 1 }, "a")]`:       `["a",null,1]`,
		`[sum([1, 2]), alltrue([true, false]), anytrue([true, false]), index(["a"], "a")]`:      `[3,false,true,0]`,
		`[one([]), one(["a"]), replace("a.b", ".", "-"), replace("ab", "/(a)/", "$1$1")]`:       `[null,"a","a-b","aab"]`,
		`[env("HOME"), env("NO", "d"), env("NO", null), pathexpand("~/x")]`:                     `["/home/me","d",null,"/home/me/x"]`,
		`[file("d/a.txt"), fileexists("d/a.txt"), fileexists("no"), fileset("d", "*.txt")]`:     `["abc",true,false,["a.txt"]]`,
		`[filemd5("d/a.txt"), filesha256("d/a.txt") == sha256("abc")]`:                          `["900150983cd24fb0d6963f7d28e17f72",true]`,
		`[templatefile("t.tpl", { n = "x" }), base64decode(filebase64("d/a.txt"))]`:             `["X\n","abc"]`,
		`[nonsensitive(sensitive("a")), try(tonumber("x"), 0), abspath(".") == path.root]`:      `["a",0,true]`,
		`[toset(["b", "a", "b"]), tolist([1, "a"]), tomap({ a = 1 }), toset([])]`:               `[["a","b"],["1","a"],{"a":1},[]]`,
		`[distinct(["b", "a", "b"]), distinct([]), distinct([[1], [1.0]]), element([1], 3)]`:    `[["b","a"],[],[[1]],1]`,
		`[contains(["a"], "a"), contains(["a"], "b"), contains([1, "a"], "1"), max([1, 2]...)]`: `[true,false,false,2]`,
		`[jsondecode("[1]"), startswith("ab", "a"), urlencode("a b"), basename("a/b")]`:         `[[1],true,"a+b","b"]`,
	} {
		source, inputs := project(t, files{"sbx.hcl": `output "o" { value = ` + call + ` }`, "d/a.txt": "abc", "t.tpl": "\ufeff${upper(n)}\r\n"})
		equal(t, outputs(t, mustLoad(t, source, inputs))["o"], want)
	}
}

func TestPathsStartAtTheirFile(t *testing.T) {
	dir := write(t, files{"sbx.hcl": "", "sub/x": "sub", "sub/b.hcl": lines(`sandbox "a" {; workspace { source = "." }; command = file("x"); }`)})
	source, err := config.Discover(dir, []string{"sbx.hcl", "sub/b.hcl"})
	equal(t, err, nil)
	spec := expand(t, mustLoad(t, source, config.Inputs{Plugins: &catalog{}}), "a")[0].Spec
	equal(t, spec.Workspace.Source, filepath.Join(dir, "sub"))
	equal(t, spec.Command.Line, "sub")
}

func TestDiscover(t *testing.T) {
	dir := write(t, files{"sbx.hcl": "", "a.sbx.json": "", ".#b.sbx.hcl": "", "x.hcl": "", "sub/deep/y.hcl": ""})
	for _, test := range []struct{ from, chosen, files, suffix string }{
		{"sub/deep", "", "a.sbx.json sbx.hcl", ""},
		{"sub", "..", "a.sbx.json sbx.hcl", ""},
		{".", "sbx.hcl ./sbx.hcl", "sbx.hcl", ""},
		{".", "x.hcl sbx.hcl sub/deep/y.hcl", "x.hcl sbx.hcl sub/deep/y.hcl", "#sub/deep/y.hcl,x.hcl"},
	} {
		want := config.Source{Root: dir, Project: dir + test.suffix}
		for name := range strings.FieldsSeq(test.files) {
			want.Files = append(want.Files, filepath.Join(dir, name))
		}
		got, err := config.Discover(filepath.Join(dir, test.from), strings.Fields(test.chosen))
		equal(t, err, nil)
		equal(t, got, want)
	}
	for chosen, want := range map[string]string{"sub": "sbx init", "no.hcl": "no.hcl"} {
		_, err := config.Discover(dir, []string{chosen})
		equal(t, diag.From(err)[0].Code, sdk.CodeNotFound)
		equal(t, strings.Contains(err.Error(), want), true)
	}
}

func TestFormat(t *testing.T) {
	for _, src := range encodings("sandbox \"a\" {\ncount=1\n}\n") {
		got, problems := config.Format("sbx.hcl", []byte(src))
		equal(t, problems, nil)
		equal(t, string(got), "sandbox \"a\" {\n  count = 1\n}\n")
	}
	_, problems := config.Format("sbx.hcl", []byte("a = "))
	equal(t, problems[0].Location.Line, 1)
}

func BenchmarkLoadAndExpand(b *testing.B) {
	const size = 10_000
	var chain, keys strings.Builder
	chain.WriteString("sandbox \"s0\" {}\n")
	for i := 1; i < size; i++ {
		fmt.Fprintf(&chain, "sandbox \"s%d\" {\n  env = { UP = sandbox.s%d.id }\n}\n", i, i-1)
		fmt.Fprintf(&keys, "\"k%d\",", i)
	}
	for name, src := range map[string]string{
		"count":    lines(`sandbox "s" {; count = 10000; env = { N = count.index }; labels = { a = "b" }; workspace { source = "." }; }`),
		"pairs":    lines(`sandbox "a" { count = 5000 }; sandbox "b" {; count = 5000; env = { A = sandbox.a[count.index].id }; }`),
		"for_each": lines(`sandbox "s" {; for_each = toset([` + keys.String() + `]); env = { K = each.key }; }`),
		"chain":    chain.String(),
	} {
		b.Run(name, func(b *testing.B) {
			source, inputs := project(b, files{"sbx.hcl": src})
			for b.Loop() {
				c := mustLoad(b, source, inputs)
				for _, block := range c.Blocks() {
					expand(b, c, block)
				}
			}
		})
	}
}
