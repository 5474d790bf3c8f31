package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
)

func ask(t *testing.T, c *config.Config, expression string) config.Answer {
	t.Helper()
	answer, problems := c.Ask(t.Context(), expression)
	if len(problems) > 0 {
		t.Errorf("%s: %v", expression, problems)
	}
	return answer
}

func TestAskSeesTheConfigurationAndFacts(t *testing.T) {
	c := load(t, lines(`variable "n" { default = 2 }; locals { id = "<${sandbox.a.id}>" }; sandbox "a" {}`))
	equal(t, ask(t, c, "local.id"), config.Answer{Text: "(known after apply)", Output: model.Output{Type: []byte(`"string"`)}})
	c.SetFacts(model.Address{Block: "a"}, config.Facts{ID: "x"})
	equal(t, ask(t, c, "local.id").Text, `"<x>"`)
	equal(t, string(ask(t, c, "[var.n, sbx.instance]").Value), `[2,"default"]`)
	equal(t, ask(t, c, "<<E\na\nE").Text, "<<EOT\na\n\nEOT")

	_, problems := c.Ask(t.Context(), "var.m")
	wantOne(t, problems, `Unknown variable "m"`)
	_, problems = c.Ask(t.Context(), strings.Repeat("[", 100_000))
	wantOne(t, problems, "200 deep")
	_, problems = c.Ask(t.Context(), `format("%2000000000s", "")`)
	wantOne(t, problems, "32 MiB")
	equal(t, ask(t, c, "var.n").Text, "2") // each answer has a budget of its own
}

func TestAskHidesSecrets(t *testing.T) {
	c := load(t, lines(`variable "s" {; default = "hunter2"; sensitive = true; }`))
	equal(t, ask(t, c, "[var.s]"), config.Answer{Text: "[\n  (sensitive value),\n]", Output: model.Output{Sensitive: true}})
	equal(t, ask(t, c, "nonsensitive(var.s)").Text, `"hunter2"`)
	for _, expression := range []string{
		`cidrhost(upper(var.s), 1)`, `timecmp(upper(var.s), "")`, `yamldecode("*${upper(var.s)}")`, `templatestring("$${${upper(var.s)}}", {})`,
		`transpose({ (upper(var.s)) = null })`, `textencodebase64("", upper(var.s))`, `templatestring("$${tonumber(upper(s))}", { s = var.s })`,
	} {
		_, problems := c.Ask(t.Context(), expression)
		if !problems.HasErrors() || strings.Contains(strings.ToLower(problems.Error()), "hunter2") {
			t.Errorf("%s: want an error without the secret, got %v", expression, problems)
		}
	}
}

func TestFunctionsWaitForWhatIsUnknown(t *testing.T) {
	c := load(t, `sandbox "a" {}`)
	for _, expression := range []string{
		`alltrue([X == "", true])`, `anytrue([X == "", false])`, `sum([1, length(X)])`, `transpose({ a = [X] })`, `matchkeys([1], ["a"], [X])`,
		`yamlencode([X])`, `yamldecode(X)`, `templatestring("a$${x}", { x = X })`, `cidrsubnets(X, 1)`, `issensitive(X)`, `lookup(tomap({ a = "" }), "b", X)`,
	} {
		equal(t, ask(t, c, strings.ReplaceAll(expression, "X", "sandbox.a.id")).Text, "(known after apply)")
	}
	equal(t, ask(t, c, `anytrue([sandbox.a.id == "", true])`).Text, "true")
}

func TestUnfinished(t *testing.T) {
	for text, want := range map[string]bool{
		"": false, "[1,": true, `"["`: false, `"a`: false, "1 # (": false, "<<E\na": true, "<<E\na\nE": false, `"${f(`: true, "1)": false,
	} {
		if config.Unfinished(text) != want {
			t.Errorf("Unfinished(%q) is not %t", text, want)
		}
	}
}

func TestFunctionsThatNestTooDeep(t *testing.T) {
	wantOne(t, problemsOf(t, withYAML(strings.Repeat("[", 300)+strings.Repeat("]", 300))), "200 deep")
	wantOne(t, problemsOf(t, withYAML(strings.Repeat(`["]", `, 100_000))), "depth")
	wantOne(t, problemsOf(t, withYAML(strings.Repeat("- ", 100_000))), "depth")
	problems := problemsOf(t, files{"sbx.hcl": `locals { a = templatefile("t", {}) }`, "t": `${templatefile("t", {})}`})
	wantOne(t, problems, "more than 100 deep")
	equal(t, strings.Count(problems.Error(), "templatefile"), 1)
}

// Each folder has two links to the next, so there are 2^30 routes to the last.
func TestFilesetEndsInAMazeOfLinks(t *testing.T) {
	config.LowerBudget(t)
	source, inputs := project(t, files{"sbx.hcl": `locals { a = fileset("0", "**/x") }`})
	for i := range 30 {
		folder := filepath.Join(source.Root, fmt.Sprint(i))
		must(0, os.Mkdir(folder, 0o700))
		for _, name := range []string{"a", "b"} {
			must(0, os.Symlink(fmt.Sprint("../", i+1), filepath.Join(folder, name)))
		}
	}
	_, problems := config.Load(t.Context(), source, inputs)
	wantOne(t, problems, "10,000,000 steps")
}
