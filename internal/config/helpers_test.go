package config_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/sdk"
)

var descriptions = map[string]sdk.Description{
	"localproc": {
		BackendSchema: sdk.Schema{{Name: "unconfined", Type: sdk.TypeBool}},
		SandboxSchema: sdk.Schema{{Name: "read_paths", Type: sdk.TypePathList, Confined: true}},
	},
	"docker": {
		BackendSchema: sdk.Schema{{Name: "host", Type: sdk.TypeString}, {Name: "key", Type: sdk.TypeString, Sensitive: true}},
		ServiceSchema: sdk.Schema{{Name: "image", Type: sdk.TypeString}},
		SandboxSchema: sdk.Schema{
			{Name: "image", Type: sdk.TypeString, Required: true, Confined: true},
			{Name: "pull", Type: sdk.TypeString, OneOf: []string{"always", "never"}},
			{Name: "shm", Type: sdk.TypeSize},
			{Name: "grace", Type: sdk.TypeDuration},
			{Name: "args", Type: sdk.TypeStringList},
			{Name: "tags", Type: sdk.TypeStringMap},
			{Name: "build", Type: sdk.TypeBlock, Confined: true, Attributes: sdk.Schema{{Name: "context", Type: sdk.TypePath, Required: true, Confined: true}}},
			{Name: "volumes", Type: sdk.TypeObjectList, Attributes: sdk.Schema{
				{Name: "target", Type: sdk.TypeString, Required: true}, {Name: "copies", Type: sdk.TypeInt},
			}},
		},
	},
}

// catalog records which plugins were started.
type catalog struct{ described []string }

func (*catalog) Names() []string { return slices.Sorted(maps.Keys(descriptions)) }

func (*catalog) CheckDigest(string, []string) error                 { return nil }
func (*catalog) CheckVersion(context.Context, string, string) error { return nil }

func (c *catalog) Describe(_ context.Context, name string) (sdk.Description, error) {
	description, found := descriptions[name]
	if !found {
		return description, sdk.Errorf(sdk.CodeNotFound, "no plugin %q", name)
	}
	c.described = append(c.described, name)
	return description, nil
}

type files = map[string]string

func write(t testing.TB, content files) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range content {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// project passes the files named vars.* as variable files.
func project(t testing.TB, content files, vars ...string) (config.Source, config.Inputs) {
	t.Helper()
	dir := write(t, content)
	source, err := config.Discover(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	inputs := config.Inputs{Instance: "default", Environ: []string{"HOME=/home/me"}, Vars: vars, Plugins: &catalog{}}
	for _, name := range slices.Sorted(maps.Keys(content)) {
		if strings.HasPrefix(name, "vars.") {
			inputs.VarFiles = append(inputs.VarFiles, filepath.Join(dir, name))
		}
	}
	return source, inputs
}

func mustLoad(t testing.TB, source config.Source, inputs config.Inputs) *config.Config {
	t.Helper()
	c, problems := config.Load(t.Context(), source, inputs)
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return c
}

func load(t testing.TB, src string) *config.Config {
	t.Helper()
	source, inputs := project(t, files{"sbx.hcl": src})
	return mustLoad(t, source, inputs)
}

func expand(t testing.TB, c *config.Config, block string) []config.Sandbox {
	t.Helper()
	members, problems := c.Expand(t.Context(), block)
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	return members
}

// outputs returns each output's JSON, which is empty if it is unknown.
func outputs(t testing.TB, c *config.Config) map[string]string {
	t.Helper()
	all, problems := c.Outputs()
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	values := map[string]string{}
	for name, output := range all {
		values[name] = string(output.Value)
	}
	return values
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// lines lets a table write a file on one line, with ; for a line break.
func lines(src string) string { return strings.ReplaceAll(src, "; ", "\n") + "\n" }
