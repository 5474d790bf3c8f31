package convert_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/template"
	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"golang.org/x/text/encoding/unicode"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/convert"
	"github.com/sbx-provisioner/sbx/plugins/docker"
	"github.com/sbx-provisioner/sbx/sdk"
)

var update = flag.Bool("update", false, "rewrite the conversions in testdata")

type catalog struct{}

func (catalog) Names() []string                                    { return []string{"docker"} }
func (catalog) CheckDigest(string, []string) error                 { return nil }
func (catalog) CheckVersion(context.Context, string, string) error { return nil }
func (catalog) Describe(ctx context.Context, _ string) (sdk.Description, error) {
	return docker.New("test").Describe(ctx)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nothingSet(string) (string, bool) { return "", false }

// enter changes to a new folder, shop, that has the files.
func enter(t *testing.T, files ...txtar.File) {
	dir := filepath.Join(t.TempDir(), "shop")
	check(t, txtar.Write(&txtar.Archive{Files: files}, dir))
	t.Chdir(dir)
}

func file(name, content string) txtar.File { return txtar.File{Name: name, Data: []byte(content)} }

// load returns the sandboxes of a conversion, which must be valid, and formatted.
func load(t *testing.T, result convert.Result, environ ...string) (sandboxes []config.Sandbox) {
	t.Helper()
	if formatted, _ := config.Format("sbx.hcl", result.HCL); string(formatted) != string(result.HCL) {
		t.Errorf("fmt would change:\n%s", result.HCL)
	}
	check(t, os.WriteFile("sbx.hcl", result.HCL, 0o600))
	dir, err := os.Getwd()
	check(t, err)
	source, err := config.Discover(dir, nil)
	check(t, err)
	c, problems := config.Load(t.Context(), source, config.Inputs{Instance: "default", Environ: environ, Plugins: catalog{}})
	if len(problems) > 0 {
		t.Fatalf("%v\n%s", problems, result.HCL)
	}
	for _, name := range c.Blocks() {
		members, problems := c.Expand(t.Context(), name)
		if len(problems) > 0 {
			t.Fatalf("%v\n%s", problems, result.HCL)
		}
		sandboxes = append(sandboxes, members...)
	}
	return sandboxes
}

// Each archive's comment names the file to convert, and its last file is the result.
func TestConversions(t *testing.T) {
	names, _ := filepath.Glob("testdata/*.txtar")
	if len(names) == 0 {
		t.Fatal("testdata is empty")
	}
	for _, name := range names {
		name, _ := filepath.Abs(name)
		t.Run(filepath.Base(name), func(t *testing.T) {
			archive, err := txtar.ParseFile(name)
			check(t, err)
			want := archive.Files[len(archive.Files)-1]
			archive.Files = slices.DeleteFunc(archive.Files, func(f txtar.File) bool { return f.Name == "sbx.hcl" })
			enter(t, archive.Files...)
			result, err := convert.Files(strings.Fields(string(archive.Comment)), nothingSet)
			check(t, err)
			if *update {
				want = file("sbx.hcl", string(result.HCL))
				check(t, os.WriteFile(name, txtar.Format(&txtar.Archive{Comment: archive.Comment, Files: append(archive.Files, want)}), 0o600))
			}
			if diff := cmp.Diff(string(want.Data), string(result.HCL)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if all := fmt.Sprint(string(result.HCL), result.LeftOut); strings.Contains(all, "sesame") || strings.Contains(all, "31337") {
				t.Error("it has a value of an env file")
			}
			load(t, result)
		})
	}
}

// A variable has the value that Compose would give it, whenever the configuration is read.
func TestVariablesStayVariables(t *testing.T) {
	forms := []string{"$A", "${A}", "${A-x}", "${A:-x}", "${A:-}", "${A+x}", "${A:+x}", "${A:-${B:-y}}", "${A:-$B}", "$$A", "$$${A}", "${B}%{x}\"$${", "a $ b", "${A:-{x}}"}
	environment := map[string]string{}
	for i, form := range forms {
		environment[fmt.Sprint("V", i)] = form
	}
	source, err := json.Marshal(map[string]any{"services": map[string]any{"app": map[string]any{"image": "x", "command": "sleep infinity", "environment": environment}}})
	check(t, err)
	enter(t, file("compose.json", string(source)))
	result, err := convert.Files([]string{"compose.json"}, nothingSet)
	check(t, err)

	for _, c := range []struct {
		dotenv  string
		environ []string
		values  map[string]string
	}{
		{},
		{"A=", nil, map[string]string{"A": ""}},
		{"\ufeffA='from file'\r\nB=${A}!\r\n", nil, map[string]string{"A": "from file", "B": "from file!"}},
		{"\xff\xfeA\x00=\x00w\x00\r\x00\n\x00", nil, map[string]string{"A": "w"}},
		{"A=\"two\r\nlines\"\r\n", nil, map[string]string{"A": "two\nlines"}},
		{"A=file", []string{"A=shell"}, map[string]string{"A": "shell"}},
		{"A=file", []string{"A=", "B=b"}, map[string]string{"A": "", "B": "b"}},
	} {
		check(t, os.WriteFile(".env", []byte(c.dotenv), 0o600))
		got := load(t, result, c.environ...)[0].Spec.Env
		for name, form := range environment {
			want, err := template.SubstituteWithOptions(form, func(name string) (string, bool) {
				value, set := c.values[name]
				return value, set
			}, template.WithoutLogging)
			if check(t, err); got[name] != want {
				t.Errorf("with %q and %q, %s is %q, want %q", c.dotenv, c.environ, form, got[name], want)
			}
		}
	}
}

func TestEnvFilesStayOutOfState(t *testing.T) {
	archive, err := txtar.ParseFile("testdata/shop.txtar")
	check(t, err)
	enter(t, archive.Files...)
	check(t, os.WriteFile(".env", []byte("DB_PASSWORD=sesame"), 0o600))
	result, err := convert.Files([]string{"compose.yaml"}, nothingSet)
	check(t, err)
	web := load(t, result)[0]
	stored, err := json.Marshal(web.Spec)
	if check(t, err); strings.Contains(string(stored), "sesame") || web.Secrets["TOKEN"] != "sesame" || web.Secrets["DATABASE_URL"] != "postgres://shop:sesame@db/shop" {
		t.Errorf("the secrets are %v, and this would be stored: %s", web.Secrets, stored)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for name, text := range map[string]string{"compose.yaml": "services:\n  é:\n    image: x\n", "devcontainer.json": "{\n// é\n\"image\": \"x\",\n}"} {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		check(t, err)
		var first string
		for _, saved := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), wide} {
			enter(t, file(name, saved))
			result, err := convert.Files([]string{name}, nothingSet)
			if check(t, err); first == "" {
				first = string(result.HCL)
				load(t, result)
			}
			if string(result.HCL) != first {
				t.Errorf("%q became:\n%s", saved, result.HCL)
			}
		}
	}
}

func TestBadInput(t *testing.T) {
	service := func(settings string) string { return "services: {a: {image: x, " + settings + "}}" }
	for _, c := range []struct{ name, content, want string }{
		{"compose.yaml", "", "it has no services"},
		{"compose.yaml", "- a", "not a Compose file"},
		{"compose.yaml", "services:\n\ta: 1", "line 2"},
		{"compose.yaml", "services: [a]", "services must be a mapping"},
		{"compose.yaml", "services: {a: }", "a service with an image"},
		{"compose.yaml", "services: {a: {user: b}}", "services.a must be a service with an image or a build"},
		{"compose.yaml", "services: {a.b: {image: x}, a-b: {image: x}}", "two services would be named a-b"},
		{"compose.yaml", "services: &a {a: *a}", "itself"},
		{"compose.yaml", "include: [compose.yaml]", "includes or extends itself"},
		{"compose.yaml", service("extends: a"), "includes or extends itself"},
		{"compose.yaml", service("extends: {file: gone.yaml, service: a}"), "cannot read gone.yaml"},
		{"compose.yaml", service("user: [a]"), "services.a.user must be a string"},
		{"compose.yaml", service("ports: [eighty]"), "eighty"},
		{"compose.yaml", service("depends_on: [1]"), "wrong type"},
		{"compose.yaml", service("depends_on: [b]"), "which b is not"},
		{"compose.yaml", service("network_mode: 'service:b'"), "which b is not"},
		{"compose.yaml", service("secrets: [b]"), "declared under secrets"},
		{"compose.yaml", service("extra_hosts: [db]"), "must be NAME=ADDRESS"},
		{"compose.yaml", service("extends: {file: ., service: a}"), "is a folder"},
		{"compose.yaml", service("shm_size: big"), "must be a size"},
		{"compose.yaml", service("command: echo 'a"), "quotes closed"},
		{"compose.yaml", service("user: '${A'"), "write $$"},
		{".env", "A=1\nB!sesame", ".env: line 2"},
		{".env", "A='sesame", "quotes closed"},
		{".env", "A=caf\xe9", "not UTF-8"},
		{"devcontainer.json", "{\n\"image\" 1}", "line 2"},
		{"devcontainer.json", "[]", "not a devcontainer.json"},
		{"devcontainer.json", "{}", "it has no image"},
		{"devcontainer.json", `{"image": "x", "forwardPorts": ["web"]}`, "forwardPorts[0] must be a port"},
		{"devcontainer.json", `{"dockerComposeFile": "compose.yaml", "service": "b"}`, `"b" is not`},
	} {
		files, from := []txtar.File{file(c.name, c.content)}, c.name
		if c.name != "compose.yaml" {
			files, from = append(files, file("compose.yaml", service(""))), strings.Replace(c.name, ".env", "compose.yaml", 1)
		}
		enter(t, files...)
		if _, err := convert.Files([]string{from}, nothingSet); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: got %v, want %q", c.content, err, c.want)
		}
	}
}

func TestComposeAsComposeReadsIt(t *testing.T) {
	const job = "services: {job: {build: .}, app: {image: x, command: sleep infinity, depends_on: {job: {condition: service_completed_successfully}}}}"
	for _, c := range []struct{ compose, name, content, want string }{
		{"services: {a: {image: x}}", "docker-compose.override.yml", "services: {a: {image: other}}", `"other"`},
		{"services: {a: {image: x, cpus: '.5'}}", ".env", "", "cpu = 0.5"},
		{"services: {a: {image: x, cpus: '0.0', pids_limit: 9}}", ".env", "", "limits { pids = 9 }"},
		{job, "Dockerfile", "FROM x\nCMD [\"up\"]\nENTRYPOINT [\"migrate\"]\n", `["migrate", "up"]`},
		{job, "Dockerfile", "FROM x AS base\nCMD [\"up\"]\nFROM base\nENTRYPOINT [\"migrate\"]\n", `["migrate"]`},
		{job, "Dockerfile", "FROM x\nCMD [\"migrate\"]\nRUN python <<-'EOF'\n\tfrom a import b\n\tEOF\nENTRYPOINT [\"env\"]\n", `["env", "migrate"]`},
		{job, "Dockerfile", "FROM x\nRUN echo $((1<<N))\nCMD [\"migrate\"]\n", `["migrate"]`},
	} {
		enter(t, file("compose.yaml", c.compose), file(c.name, c.content))
		result, err := convert.Files([]string{"compose.yaml"}, nothingSet)
		check(t, err)
		if !strings.Contains(strings.Join(strings.Fields(string(result.HCL)), " "), c.want) {
			t.Errorf("%s with %q lacks %s:\n%s", c.compose, c.content, c.want, result.HCL)
			continue
		}
		load(t, result)
	}
}

func TestDevcontainerOfABrokenComposeFile(t *testing.T) {
	enter(t, file("compose.yaml", "services: {a: {image: x, network_mode: 'service:b'}}"),
		file("devcontainer.json", `{"dockerComposeFile": "compose.yaml", "service": "a", "forwardPorts": [80]}`))
	if _, err := convert.Files([]string{"devcontainer.json"}, nothingSet); err == nil || !strings.Contains(err.Error(), "which b is not") {
		t.Errorf("got %v", err)
	}
}
