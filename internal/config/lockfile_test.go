package config_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestLockFile(t *testing.T) {
	read := func(text string) (model.Lock, error) {
		return config.ReadLock(config.Source{Root: write(t, files{config.LockFile: text})})
	}
	commit := strings.Repeat("a", 40)
	lock := model.Lock{
		Modules: []model.LockedModule{{URL: "git@example.com:a.git", Commit: commit}, {URL: "https://example.com/${\"b\".git", Ref: "%{x}", Commit: commit}},
		Plugins: []model.Release{
			{Plugin: "a", Source: "example.com/a", Version: "1.0.0-rc.1", Digests: map[string]string{"all": "h1:" + strings.Repeat("A", 43) + "="}},
			{Plugin: "b", Source: "https://example.com/v{version}", Version: "2.0.0", Digests: map[string]string{"linux/arm64": "sha256:" + strings.Repeat("b", 64)}},
		},
	}
	text := string(config.FormatLock(lock))
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		got, err := read(saved)
		equal(t, err, nil)
		equal(t, got, lock)
	}
	start := 0
	for line := range strings.Lines(text) {
		conflicted := text[:start] + "<<<<<<< HEAD\n" + line + "=======\n" + line + ">>>>>>> theirs\n" + text[start+len(line):]
		start += len(line)
		for _, saved := range []string{conflicted, strings.ReplaceAll(conflicted, "\n", "\r\n")} {
			if _, err := read(saved); !strings.Contains(fmt.Sprint(err), "Unresolved merge conflict") {
				t.Errorf("got %v for:\n%s", err, saved)
			}
		}
	}
	for _, c := range [][3]string{
		{commit, "main", "full name"},
		{`"` + commit + `"`, `[for x in [1] : x][0]`, "plain string"},
		{`"2.0.0"`, `"../2.0.0"`, "not a version"},
		{`plugin "b"`, `plugin "../b"`, "plugin's name"},
		{"https://example.com/v", "http://example.com/v", "https://"},
		{"sha256:b", "md5:b", "digests of this source"},
		{"linux/arm64", "all", "digests of this source"},
		{"digests", "hashes", "can restore"},
		{"# Written", text + "#", "twice"},
	} {
		if _, err := read(strings.Replace(text, c[0], c[1], 1)); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("with %s: got %v, want %q", c[1], err, c[2])
		}
	}
}

// ownSource has a plugin that was installed by hand, with a setting named source.
type ownSource struct {
	catalog
	setting sdk.Attribute
}

func (c *ownSource) Describe(context.Context, string) (sdk.Description, error) {
	return sdk.Description{BackendSchema: sdk.Schema{c.setting}}, nil
}

func TestSourceMayBeAPluginsOwnSetting(t *testing.T) {
	text := sdk.Attribute{Name: "source", Type: sdk.TypeString}
	for _, c := range []struct {
		setting    sdk.Attribute
		body, want string
	}{
		{text, `source = "example.com/a"`, `{"source":"example.com/a"}`},
		{text, `source = upper(local.x)`, `{"source":"X"}`},
		{sdk.Attribute{Name: "source", Type: sdk.TypeStringList}, `source = ["a"]`, `{"source":["a"]}`},
		{sdk.Attribute{Name: "source", Type: sdk.TypeBlock}, `source {}`, `{"source":{}}`},
	} {
		source, inputs := project(t, files{"sbx.hcl": lines(`locals { x = "x" }; sandbox "box" {}; backend "localproc" {; ` + c.body + `; }`)})
		inputs.Plugins = &ownSource{setting: c.setting}
		equal(t, model.JSONText(expand(t, mustLoad(t, source, inputs), "box")[0].Spec.Backend.Settings), c.want)
		required, problems := config.Requirements(t.Context(), source, inputs)
		equal(t, len(required)+len(problems), 0)
	}
}

func TestSourceOfAMissingPluginIsNotShown(t *testing.T) {
	for _, file := range []files{
		{"sbx.hcl": lines(`sandbox "box" { backend = "gone" }; backend "gone" { source = "https://me:hunter2@example.com" }`)},
		{"a.sbx.json": `{"sandbox": {"box": {"backend": "gone"}}, "backend": {"gone": {"source": "https://me:hunter2@example.com"}}}`},
	} {
		source, inputs := project(t, file)
		_, problems := config.Load(t.Context(), source, inputs)
		if text := model.JSONText(problems); !strings.Contains(text, "sbx plugin install") || strings.Contains(text, "hunter2") {
			t.Error(text)
		}
	}
}
