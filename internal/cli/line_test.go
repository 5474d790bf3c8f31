package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/sbx-provisioner/sbx/internal/cli/view"
)

func newRoot() *cobra.Command { return (&app{view: &view.View{}}).rootCommand() }

func TestReadLine(t *testing.T) {
	for _, c := range []struct {
		given, want string
		json        bool
	}{
		{"apply -auto-approve -var a=b -var-file=x", "apply --auto-approve --var a=b --var-file=x", false},
		{"-chdir=x plan -json", "--chdir=x plan --json", true},
		{"plan --json --json=false", "plan --json --json=false", false},
		{"plan -var -json -f -target", "plan --var -json -f -target", false},
		{"-C exec plan -fx.hcl", "-C exec plan -fx.hcl", false},
		{"exec box -tc -json", "exec box -tc -json", false},
		{"exec box -cwd d -- x -var --json", "exec box --cwd d -- x -var --json", false},
		{"exec box --json tail -f log", "exec box --json -- tail -f log", true},
		{"cp - box:x", "cp - box:x", false},
		{"ls -é", "ls --é", false},
	} {
		line := readLine(newRoot(), strings.Fields(c.given))
		if got := strings.Join(line.args, " "); got != c.want || line.json != c.json {
			t.Errorf("%s: got %q with json %v, want %q with json %v", c.given, got, line.json, c.want, c.json)
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, member := range cmd.Commands() {
			check(member)
		}
	}
	check(newRoot())
}

func TestParsePlace(t *testing.T) {
	for given, want := range map[string]place{
		"box:a:b":         {"box", "a:b"},
		"box:":            {"box", "."},
		"py.3.12:/tmp":    {"py.3.12", "/tmp"},
		`img["a/b:1"]:x`:  {`img["a/b:1"]`, "x"},
		"./a:b":           {"", "./a:b"},
		"site.d/12:30.md": {"", "site.d/12:30.md"},
		"plain":           {"", "plain"},
	} {
		if got := parsePlace(given); got != want {
			t.Errorf("%s: got %q, want %q", given, got, want)
		}
	}
}

func TestUnits(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1d12h": 36 * time.Hour, "7d": 168 * time.Hour, "0": 0,
		"5": refused, "1d5": refused, "-1s": refused, "d": refused, "999999d": refused,
	} {
		got := time.Duration(refused)
		if err := (durationFlag{&got}).Set(text); got != want || (err != nil) != (want == refused) {
			t.Errorf("duration %s: got %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]int64{"2k": 2048, "1MB": 1 << 20, "1MiB": 1 << 20, "512": refused, "lots": refused} {
		got := int64(refused)
		if err := (sizeFlag{&got}).Set(text); got != want || (err != nil) != (want == refused) {
			t.Errorf("size %s: got %v, %v; want %v", text, got, err, want)
		}
	}
}
