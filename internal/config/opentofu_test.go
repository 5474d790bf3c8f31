package config_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/config/funcs"
	"github.com/sbx-provisioner/sbx/internal/rig"
)

// failure stands for the output of an expression that has an error.
const failure = "error"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// functionFiles makes the folder that the expressions read. Its home/ is HOME.
func functionFiles(t *testing.T) string {
	t.Helper()
	key := must(rsa.GenerateKey(rand.Reader, 1024))
	inPEM := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	dir := write(t, files{
		"a.txt": "abc\n", "empty": "", "crlf.txt": "a\r\nb\r\n", "bom.txt": "\ufeffa", "binary": "\x80\xff\x01",
		"d/b.txt": "b", "d/.hidden": "", "d/e/c.txt": "c", "d/e/é f.md": "", "home/in-home": "home",
		"links/plain": "", "broken/fine.txt": "", "ring/f": "",

		"t/hello":     "Hello, ${n}!\n",
		"t/bare":      "${n}",
		"t/outer":     `<${templatefile("t/hello", { n = "inner" })}>`,
		"t/countdown": `${n}%{for m in range(n - 1, n) }%{for k in (m < 0 ? [] : [m])}${templatefile("t/countdown", { n = k })}%{endfor}%{endfor}`,
		"t/untaken":   "%{if false}${missing}%{endif}",
		"t/wrong":     "${1 +}",

		"keys/message": string(must(rsa.EncryptPKCS1v15(rand.Reader, &key.PublicKey, []byte("héllo")))), //nolint:staticcheck // rsadecrypt's padding
		"keys/pkcs1":   inPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)),
		"keys/pkcs8":   inPEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
		"keys/openssh": string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, "")))),
		"keys/cut":     inPEM("OPENSSH PRIVATE KEY", must(ssh.MarshalPrivateKey(key, "")).Bytes[:400]),
		"keys/ed25519": inPEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))),
	})
	for link, target := range map[string]string{
		"links/file": "../a.txt", "links/twice": "file", "links/folder": "../d", "links/template": filepath.Join(dir, "t/hello"),
		"links/device": os.DevNull, "broken/dangling": "nowhere", "broken/self": "self", "ring/again": ".",
	} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// tofu is OpenTofu, in a folder.
type tofu struct{ program, dir string }

func findTofu(t *testing.T) tofu {
	t.Helper()
	if testing.Short() {
		t.Skip("runs OpenTofu")
	}
	for _, name := range []string{"/opt/sbx-opentofu/bin/tofu", "tofu"} {
		if program, err := exec.LookPath(name); err == nil {
			if found := (tofu{program, functionFiles(t)}); strings.HasPrefix(found.run(t, "", "version"), "OpenTofu v1.11.") {
				return found
			}
		}
	}
	rig.Skip(t, "OpenTofu", "tofu 1.11 is not installed")
	return tofu{}
}

func (o tofu) environ() []string { return []string{"HOME=" + filepath.Join(o.dir, "home")} }

func (o tofu) run(t *testing.T, input string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), o.program, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = o.dir, append(o.environ(), "TF_CLI_CONFIG_FILE="+os.DevNull), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("tofu %s: %v\n%s", args[0], err, &stderr)
	}
	return string(out)
}

// console gives every expression to one process, which would stop at an error.
func (o tofu) console(t *testing.T, expressions []string) []string {
	t.Helper()
	const separator = "\n\"next answer\"\n"
	answers := strings.Split(o.run(t, strings.Join(expressions, separator)+separator, "console", "-no-color"), separator)
	if len(answers) != len(expressions)+1 {
		t.Fatalf("tofu gave %d answers to %d expressions", len(answers)-1, len(expressions))
	}
	return answers
}

// answers first asks which expressions have a value, and then for those values.
func (o tofu) answers(t *testing.T, expressions []string) map[string]string {
	t.Helper()
	var probes, valid []string
	for _, e := range expressions {
		probes = append(probes, `nonsensitive(can(`+e+`))`)
	}
	answers := map[string]string{}
	for i, can := range o.console(t, probes)[:len(probes)] {
		if answers[expressions[i]] = failure; can != "false" {
			valid = append(valid, expressions[i])
		}
	}
	for i, answer := range o.console(t, valid)[:len(valid)] {
		answers[valid[i]] = answer
	}
	return answers
}

// sbx returns a function that answers as sbx does in the same folder.
func (o tofu) sbx(t *testing.T) func(expression string) string {
	t.Helper()
	c := mustLoad(t, config.Source{Root: o.dir}, config.Inputs{Environ: o.environ(), Plugins: &catalog{}})
	return func(expression string) string {
		answer, problems := c.Ask(t.Context(), expression)
		if !problems.HasErrors() {
			return answer.Text
		}
		if text := problems.Error(); strings.Contains(text, "goroutine ") || strings.Contains(text, "report this") {
			t.Errorf("%s has a crash for its error: %s", expression, text)
		}
		return failure
	}
}

func sharedExpressions() (expressions []string) {
	for line := range strings.Lines(string(must(os.ReadFile("testdata/expressions.txt")))) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			expressions = append(expressions, line)
		}
	}
	return expressions
}

func functionsManual() string { return string(must(os.ReadFile("../../docs/functions.md"))) }

func TestSameAnswersAsOpenTofu(t *testing.T) {
	o, expressions := findTofu(t), sharedExpressions()
	want, ask := o.answers(t, expressions), o.sbx(t)
	failures := 0
	for _, e := range expressions {
		if got := ask(e); got != want[e] {
			t.Errorf("%s\nOpenTofu: %s\nsbx:      %s", e, want[e], got)
		} else if got == failure {
			failures++
		}
	}
	t.Logf("%d expressions, of which %d fail in both", len(want), failures)
	if len(want) <= 700 || failures > len(want)/3 {
		t.Error("the manual promises more than 700 expressions, and most must have a value")
	}
}

func TestDifferencesFromOpenTofuAreAsTheManualSays(t *testing.T) {
	o := findTofu(t)
	_, table, _ := strings.Cut(functionsManual(), "## Differences from OpenTofu")
	rows := regexp.MustCompile("(?m)^\\| `(.+?)` \\| `?(.+?)`? \\| `?(.+?)`? \\| ").FindAllStringSubmatch(table, -1)
	equal(t, len(rows), strings.Count(table, "\n| ")-1)
	var expressions []string
	for _, row := range rows {
		expressions = append(expressions, row[1])
	}
	theirs, ask := o.answers(t, expressions), o.sbx(t)
	for _, row := range rows {
		e := row[1]
		equal(t, []string{e, strings.Join(strings.Fields(theirs[e]), " "), ask(e)}, row[1:])
		if row[2] == row[3] {
			t.Errorf("%s is no difference", e)
		}
	}
}

func TestEveryFunctionOfOpenTofu(t *testing.T) {
	var metadata struct {
		Signatures map[string]any `json:"function_signatures"`
	}
	if err := json.Unmarshal([]byte(findTofu(t).run(t, "", "metadata", "functions", "-json")), &metadata); err != nil {
		t.Fatal(err)
	}
	leftOut := []string{"timestamp", "plantimestamp", "uuid", "bcrypt", "list", "map", "type"}
	want := []string{"env", "envfile"}
	for name := range metadata.Signatures {
		if !strings.HasPrefix(name, "core::") && !slices.Contains(leftOut, name) {
			want = append(want, name)
		}
	}
	equal(t, slices.Sorted(maps.Keys(funcs.Host{}.Functions())), slices.Sorted(slices.Values(want)))
}

func TestEveryFunctionIsListedAndCompared(t *testing.T) {
	own := []string{"env", "envfile"}
	listed := slices.Clone(own)
	kinds, _, _ := strings.Cut(functionsManual(), "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\| .+ \\| `(.+)` \\|$").FindAllStringSubmatch(kinds, -1) {
		listed = append(listed, strings.Fields(row[1])...)
	}
	equal(t, slices.Sorted(slices.Values(listed)), slices.Sorted(maps.Keys(funcs.Host{}.Functions())))
	expressions := sharedExpressions()
	for _, name := range listed[len(own):] {
		if !slices.ContainsFunc(expressions, func(e string) bool { return strings.HasPrefix(e, name+"(") }) {
			t.Errorf("testdata/expressions.txt has no line for %s", name)
		}
	}
}
