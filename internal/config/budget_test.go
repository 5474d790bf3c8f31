package config_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/config"
)

// doubling is locals that each hold the one before twice.
func doubling(first, twice string) string {
	lines := []string{"locals {", "  a0 = " + first}
	for i := range 60 {
		lines = append(lines, fmt.Sprintf("  a%d = %s", i+1, strings.ReplaceAll(twice, "X", fmt.Sprint("local.a", i))))
	}
	return strings.Join(lines, "\n") + "\n}\n"
}

// laughs is YAML whose anchors each hold the one before twice.
func laughs(twice string) string {
	lines := []string{"a0: &a0 {k: 1}"}
	for i := range 60 {
		lines = append(lines, fmt.Sprintf("a%d: &a%[1]d %s", i+1, strings.ReplaceAll(twice, "X", fmt.Sprint("a", i))))
	}
	return strings.Join(lines, "\n")
}

func withYAML(text string) files {
	return files{"sbx.hcl": `locals { a = yamldecode(file("y")) }`, "y": text}
}

func gzipped(zeros int) string {
	var packed strings.Builder
	writer := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	must(writer.Write(make([]byte, zeros)))
	must(0, writer.Close())
	return packed.String()
}

func TestBudget(t *testing.T) {
	if testing.Short() {
		t.Skip("evaluates millions of steps")
	}
	const (
		steps, elements, text, number = "10,000,000 steps", "1,000,000 elements", "32 MiB", "exponent"

		cube     = `[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : c]]]`
		megabyte = `format("%1000000s", "")`
	)
	local := func(value string) files { return files{"sbx.hcl": "locals {\n  a = " + value + "\n}\n"} }
	thousand := "[" + strings.Repeat("0,", 1000) + "]"
	constant := strings.ReplaceAll(cube, "range(1000)", thousand)
	for name, test := range map[string]struct {
		content files
		want    string
	}{
		"loops":             {local(cube), steps},
		"swallowed":         {local(`try(` + cube + `, can(` + cube + `))`), steps},
		"failing loops":     {local(strings.Replace(cube, ": c]", ": c.no]", 1)), steps},
		"objects":           {local(strings.Replace(cube, ": c]", ": { a = c }]", 1)), steps},
		"numerals":          {local(strings.Replace(cube, ": c]", `: "${c / 3}."]`, 1)), steps},
		"fractions":         {local(strings.Replace(cube, ": c]", `: 1e-900 == 1e-901]`, 1)), steps},
		"directives":        {local(`"%{for a in range(1000)}%{for b in range(1000)}%{for c in range(1000)}x%{endfor}%{endfor}%{endfor}"`), steps},
		"sets":              {local(`[for a in range(1000) : setproduct(toset(range(100)), toset(range(100)))]`), steps},
		"common type":       {local(`true ? split("", format("%100000s", "")) : [for c in split("", format("%100000s", "")) : 1]`), steps},
		"pattern":           {local(`regexall("( ?){1000}x", ` + megabyte + `)`), steps},
		"JSON":              {files{"a.sbx.json": `{"locals": {"a": {"b": ["${` + cube + `}"]}}}`}, steps},
		"template":          {files{"sbx.hcl": `locals { a = templatefile("t", {}) }`, "t": "${length(" + cube + ")}"}, steps},
		"variable":          {files{"sbx.hcl": `variable "v" {}`, "vars.hcl": "v = " + constant}, steps},
		"type":              {files{"sbx.hcl": lines(`variable "v" {; default = null; type = object({ a = optional(any, ` + constant + `) }); }`)}, steps},
		"members":           {files{"sbx.hcl": lines(inSandbox(`count = 1000; env = { A = format("%9000000d", count.index) }`))}, steps},
		"doubled lists":     {files{"sbx.hcl": doubling("1", "[X, X]")}, elements},
		"doubled text":      {files{"sbx.hcl": doubling(`"ab"`, `"${X}${X}"`)}, text},
		"squares":           {files{"sbx.hcl": doubling("10", "X * X")}, number},
		"setproduct":        {local(`setproduct(range(1000), range(1000), range(1000))`), elements},
		"expanded":          {local(`setproduct([for a in range(9) : range(1000)]...)`), elements},
		"split":             {local(`split("", format("%30000000s", ""))`), elements},
		"format":            {local(`format("%2000000000s", "a")`), text},
		"repeated":          {local(`format(join("", [for a in range(1000) : "%[1]s"]), ` + megabyte + `)`), text},
		"formatlist":        {local(`formatlist("%s%s", range(1000), ` + megabyte + `)`), text},
		"escaped":           {local(`length(jsonencode(replace(format("%1000s", ""), " ", replace(format("%9000s", ""), " ", "<"))))`), text},
		"indent":            {local(`indent(2000000000, "a\nb")`), text},
		"join":              {local(`join(` + megabyte + `, range(1000))`), text},
		"replace":           {local(`replace(` + megabyte + `, " ", ` + megabyte + `)`), text},
		"replace pattern":   {local(`replace(format("%1000s", ""), "/ /", ` + megabyte + `)`), text},
		"YAML aliases":      {withYAML(laughs("[*X, *X]")), elements},
		"YAML merges":       {withYAML(laughs("{<<: [*X, *X]}")), elements},
		"YAML key":          {withYAML("1e600000000: a"), number},
		"YAML indentation":  {local(`yamlencode(` + strings.Repeat("{ a = ", 100) + `replace(` + megabyte + `, " ", "a\n")` + strings.Repeat("}", 100) + `)`), text},
		"gunzip":            {files{"sbx.hcl": `locals { a = length(base64gunzip(filebase64("z"))) }`, "z": gzipped(40 << 20)}, text},
		"gzip in a loop":    {local(`[for a in range(1000) : base64gzip("")]`), steps},
		"keys in a loop":    {local(`[for a in range(1000) : can(rsadecrypt("", format("%2000s", "")))]`), steps},
		"template loop":     {local(`templatestring("$${` + cube + `}", {})`), steps},
		"template branches": {files{"sbx.hcl": `locals { a = templatefile("t", {}) }`, "t": `${can(templatefile("t", {}))}${can(templatefile("t", {}))}`}, steps},
		"namespace":         {local(`core::indent(2000000000, "a\nb")`), text},
		"default":           {local(`lookup(tomap({ a = 1 }), "b", "1e600000000")`), number},
		"exponent":          {local(`"a${1e600000000}"`), number},
		"tiny":              {local(`1 + 1e-600000000`), number},
		"as text":           {local(`"1e600000000" + 1`), number},
		"as an argument":    {local(`format("%d", "1e600000000")`), number},
		"in a sum":          {local(`sum([1, "1e600000000"])`), number},
		"as a key":          {local(`{ a = 1 }[1e600000000]`), number},
		"decoded":           {local(`jsondecode("[1e600000000]")`), number},
		"converted":         {files{"sbx.hcl": lines(`variable "v" {; type = number; default = "1e600000000"; }`)}, number},
	} {
		t.Run(name, func(t *testing.T) {
			if test.want == steps && name != "loops" {
				config.LowerBudget(t)
			}
			problems := problemsOf(t, test.content)
			wantOne(t, problems, test.want)
			if len(problems) > 0 && problems[0].Location == nil {
				t.Error("it has no line")
			}
		})
	}
}

func TestBudgetLeavesRoomForLargeConfigurations(t *testing.T) {
	if testing.Short() {
		t.Skip("evaluates millions of steps")
	}
	const members = 10_000
	names := make([]string, members)
	for i := range names {
		names[i] = fmt.Sprint("n", i)
	}
	list, _ := json.Marshal(names)
	source, inputs := project(t, files{"names.json": string(list), "large": strings.Repeat("0123456789abcde\n", 1<<20), "sbx.hcl": `
locals {
  names = distinct(jsondecode(file("names.json")))
  ports = { for i, name in local.names : name => i }
  some  = slice(local.names, 0, 1000)
  both  = [for name in local.some : name if contains(local.some, name)]
  large = sha256("${file("large")}.")
}
sandbox "a" {
  for_each = local.ports
  env      = { A = "${lookup(local.ports, each.key, 0)} ${lookup(local.ports, "no", "-")} ${element(local.names, each.value + 1)} ${length(local.ports)}" }
}`})
	// Going through the map for each member would be a hundred million steps.
	equal(t, expand(t, mustLoad(t, source, inputs), "a")[1].Spec.Env["A"], "1 - n2 10000")
}

func TestNothingStaysUnknown(t *testing.T) {
	const flavor = `variable "v" { default = null }; `
	wantOne(t, problemsOf(t, files{"sbx.hcl": lines(flavor + inSandbox(`env = { A = contains(["a"], var.v) }`))}), "contains() has no result for null")
	guarded := load(t, lines(flavor+`output "o" { value = [var.v != null && contains(["a"], var.v), var.v == null ? false : contains(["a"], var.v)] }`))
	equal(t, outputs(t, guarded)["o"], "[false,false]")
}

func TestNonsensitiveKeepsWhatIsSensitiveInside(t *testing.T) {
	member := expand(t, load(t, lines(inSandbox(
		`for_each = nonsensitive({ for t in sensitive(["red"]) : t => { token = sensitive("hunter2"), team = "r" } }); `+
			`env = { TOKEN = each.value.token, TEAM = each.value.team }`))), "a")[0]
	equal(t, member.Secrets, map[string]string{"TOKEN": "hunter2"})
	equal(t, member.Spec.Env, map[string]string{"TEAM": "r"})
}

func TestHarmlessTextIsShown(t *testing.T) {
	for _, line := range []string{
		`colour = "red"`, `comand = "make test"`, `workspace = "."`, `environment = { MODE = "fast" }`, `count = nonsensitive("many")`,
	} {
		problems := problemsOf(t, files{"sbx.hcl": lines(inSandbox(line))})
		if len(problems) != 1 || problems[0].Location.Snippet != line {
			t.Errorf("want one problem that shows %s, got %v at %+v", line, problems, problems[0].Location)
		}
	}
}

func TestJSONRefusesARepeatedKey(t *testing.T) {
	wantOne(t, problemsOf(t, files{"a.sbx.json": `{"locals": {"a": {"b": 1, "${\"b\"}": 2}}}`}), "Duplicate object attribute")
}
