package starter_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/starter"
	"github.com/sbx-provisioner/sbx/sdk"
)

type files = map[string]string

type catalog struct{}

func (catalog) Names() []string                                    { return []string{model.DefaultBackend} }
func (catalog) CheckDigest(string, []string) error                 { return nil }
func (catalog) CheckVersion(context.Context, string, string) error { return nil }
func (catalog) Describe(context.Context, string) (sdk.Description, error) {
	return sdk.Description{
		BackendSchema: sdk.Schema{{Name: "unconfined", Type: sdk.TypeBool}},
		SandboxSchema: sdk.Schema{{Name: "read_paths", Type: sdk.TypePathList}},
	}, nil
}

func confining() sdk.Host {
	return sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{
		sdk.CapLevelWorkspaceWrite: sdk.Supported(""), sdk.CapNetworkNone: sdk.Supported(""), sdk.CapCaches: sdk.Supported(""),
	}}
}

// start writes a configuration for the files, which must load. Those below home are the user's.
func start(t *testing.T, host sdk.Host, content files, environ map[string]string) (starter.Starter, config.Sandbox) {
	t.Helper()
	dir := t.TempDir()
	put := func(name string, text []byte) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, text := range content {
		put(name, []byte(text))
	}
	written := starter.Write(dir, host, func(name string) string {
		if name == "HOME" {
			return dir + "/home"
		}
		return os.Expand(environ[name], func(string) string { return dir })
	})
	put("sbx.hcl", written.HCL)
	if formatted, _ := config.Format("sbx.hcl", written.HCL); string(formatted) != string(written.HCL) {
		t.Errorf("fmt would change:\n%s", written.HCL)
	}
	source, err := config.Discover(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	c, problems := config.Load(t.Context(), source, config.Inputs{Instance: "default", Environ: []string{"HOME=/home/me"}, Plugins: catalog{}})
	if len(problems) > 0 {
		t.Fatalf("%v\n%s", problems, written.HCL)
	}
	members, problems := c.Expand(t.Context(), "dev")
	if len(problems) > 0 {
		t.Fatalf("%v\n%s", problems, written.HCL)
	}
	return written, members[0]
}

// wantAll requires each text in got, and the absence of each that starts with "!".
func wantAll(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if bare, absent := strings.CutPrefix(text, "!"); strings.Contains(strings.Join(strings.Fields(got), " "), bare) == absent {
			t.Errorf("want %s in:\n%s", text, got)
		}
	}
}

func TestHosts(t *testing.T) {
	for _, project := range []files{nil, {"go.mod": ""}} {
		for confined, host := range map[bool]sdk.Host{true: confining(), false: {}} {
			if _, dev := start(t, host, project, nil); dev.Spec.Settings != nil {
				t.Errorf("nothing was suggested, but it has %s", dev.Spec.Settings)
			}
			host.Suggested = sdk.Settings{"read_paths": []byte(`["~/${go}"]`)}
			written, dev := start(t, host, project, nil)
			wantAll(t, string(dev.Spec.Settings["read_paths"]), `["/home/me/${go}"]`)
			if (dev.Spec.Policy.Level == sdk.LevelFull) == confined || (dev.Spec.Backend.Settings != nil) == confined {
				t.Errorf("on a host that confines: %v\n%s", confined, written.HCL)
			}
		}
	}
}

func TestRecipes(t *testing.T) {
	const script = `"scripts": {"test": "jest"}`
	for name, c := range map[string]struct {
		project files
		want    []string
	}{
		"vendored":     {files{"go.mod": "", "vendor/modules.txt": ""}, []string{`"go test ./..."`, "!setup"}},
		"go workspace": {files{"go.work": "use (\n./a\n\"./b c\"\n)", "a/go.mod": ""}, []string{`go test ./a/... './b c/...'`, `["go.work", "a/go.mod"]`}},
		"no lock":      {files{"package.json": "\ufeff{" + script + "}"}, []string{"npm install --no-audit --no-package-lock", `"npm run test"`}},
		"no script":    {files{"package.json": `{"scripts": {"test": "echo no test specified"}}`}, []string{"!command ="}},
		"broken":       {files{"package.json": "{", "pyproject.toml": "[", "go.work": "("}, []string{`setup "node"`, `setup "python"`, `setup "go"`}},
		"npm members": {
			files{"package.json": `{"workspaces": ["lib/*"]}`, "lib/a/package.json": "", "lib/b/package.json": "", "node_modules/x/package.json": ""},
			[]string{`["package.json", "lib/*/package.json"]`, `"/lib/*/node_modules"`, "--workspaces"},
		},
		"pnpm":  {files{"package.json": "{" + script + "}", "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, []string{"pnpm@8 && pnpm install --frozen-lockfile", ".sbx-tools/bin"}},
		"yarn":  {files{"package.json": "{" + script + "}", "yarn.lock": ""}, []string{"yarn@1 && yarn install --frozen-lockfile", `"yarn run test"`}},
		"berry": {files{"package.json": `{"packageManager": "yarn@4.1.0+sha256.ab"}`, "yarn.lock": ""}, []string{"cli-dist@4.1.0 && yarn install"}},
		"shell": {files{"package.json": `{"packageManager": "pnpm@9; touch ${x}"}`}, []string{`'pnpm@9; touch $${x}'`}},
		"requirements": {
			files{"requirements.txt": "", "requirements-dev.txt": "", "docs-requirements.txt": ""},
			[]string{"pip install -r requirements.txt -r requirements-dev.txt pytest", "!docs-"},
		},
		"UTF-16": {files{"requirements.txt": "\xff\xfep\x00y\x00t\x00e\x00s\x00t\x00", "manage.py": ""}, []string{"pytest", "!manage.py test"}},
		"django": {files{"requirements.txt": "django", "manage.py": ""}, []string{"python manage.py test", "!pytest"}},
		"package": {
			files{".git/HEAD": "", "pyproject.toml": "[build-system]\nrequires = ['hatch-vcs']\n[project.optional-dependencies]\ntests = []\ndev = []"},
			[]string{"pip install -e '.[tests]' pytest", "history = true"},
		},
		"setup.py": {files{"setup.py": `setup(extras_require={"testing": ["x"]})`}, []string{"-e '.[testing]'"}},
		"groups": {
			files{"pyproject.toml": "[dependency-groups]\ntest = ['a', {include-group = 'base'}]\nbase = ['b', {include-group = 'test'}]"},
			[]string{"pip install a b pytest"},
		},
		"uv":      {files{"pyproject.toml": "[dependency-groups]\ntest = []", "uv.lock": ""}, []string{"uv sync --frozen --inexact --group test"}},
		"poetry":  {files{"pyproject.toml": "[tool.poetry]"}, []string{"poetry install"}},
		"crates":  {files{"Cargo.toml": "[workspace]\r\n", "crates/a/Cargo.toml": "", "target/x/Cargo.toml": ""}, []string{"--workspace", `["Cargo.toml", "crates/*/Cargo.toml"]`}},
		"modules": {files{"pom.xml": "", "mvnw": "", "core/pom.xml": ""}, []string{"sh mvnw --batch-mode --offline test", `"/*/target"`}},
		"gradle":  {files{"build.gradle.kts": ""}, []string{"gradle --no-daemon --offline test"}},
		"two":     {files{"go.mod": "", "package.json": "{" + script + "}"}, []string{"go test ./... && npm run test"}},
	} {
		t.Run(name, func(t *testing.T) {
			written, _ := start(t, confining(), c.project, nil)
			wantAll(t, string(written.HCL), c.want...)
		})
	}
}

func TestMirrorsAreWrittenWithoutLogins(t *testing.T) {
	written, _ := start(t, confining(), files{
		"go.mod": "", "package.json": "", "requirements.txt": "", "Cargo.toml": "", "pom.xml": "", "ca.pem": "text",
		"goenv":                   "GOPROXY=https://me:sesame@go.example.com,direct\n",
		"home/.npmrc":             "@shop:registry=https://npm.example.com/\r\n//npm.example.com/:_authToken=sesame\r\n",
		"home/.pip/pip.conf":      "[global]\nextra-index-url =\n  https://a.example.com\n  https://me:se@sesame@b.example.com\n",
		"home/.cargo/config.toml": "[registries.shop]\nindex = 'sparse+https://crates.example.com/'\ntoken = 'sesame'\n",
		"home/.m2/settings.xml":   "<settings><mirrors><mirror><id>a</id><url>https://me:sesame@maven.example.com</url></mirror></mirrors></settings>",
	}, map[string]string{"GOENV": "$dir/goenv", "PIP_INDEX_URL": "https://me:sesame@example.com", "HTTPS_PROXY": "me:sesame@example.com", "SSL_CERT_FILE": "$dir/ca.pem"})
	wantAll(t, string(written.HCL), "!sesame", "https://go.example.com,direct", "@shop:registry=https://npm.example.com/", "https://a.example.com https://b.example.com",
		"sparse+https://crates.example.com/", "https://maven.example.com", `env("PIP_INDEX_URL", null)`, `env("HTTPS_PROXY", null)`, `env("SSL_CERT_FILE", "")`)
	wantAll(t, strings.Join(written.Notices, "\n"), "!sesame", "goenv has a login", ".npmrc has", "pip.conf has", "config.toml has", "settings.xml has", "cargo is not on PATH")
}
