package guardrail

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless -rapid.seed asks for others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var (
	noPush   = model.ExecRules{Deny: []string{"git push *", "rm -rf /"}}
	onlyPnpm = model.ExecRules{Restricted: true, Allow: []string{"pnpm *", "cd *", "sh -c *"}, Deny: []string{"pnpm publish *"}}
)

var lines = []struct {
	rules         model.ExecRules
	line, refusal string
}{
	{noPush, `git status; echo "git push" # git push`, ""},
	{noPush, `git pushy; git commit -m "$MESSAGE" $FILES; "$HOME/bin/tool" x; [ -f x ]; find . -exec ls {} +`, ""},
	{noPush, `git push`, "refused by"},
	{noPush, "git \\\n  push\torigin", "refused by"},
	{noPush, `A=1 /usr/bin/g'i't "pu"\sh >log`, "refused by"},
	{noPush, "echo `git push`", "refused by"},
	{noPush, "cat <<END\n$(git push)\nEND", "refused by"},
	{noPush, `export A=${B:-$(git push)}`, "refused by"},
	{noPush, `env A=1 timeout 5 git push`, "refused by"},
	{noPush, `nohup bash -eo pipefail -c 'true && git push'`, "refused by"},
	{noPush, `timeout 5 ls $F`, ""},
	{noPush, `env A=1 timeout 5 $F`, "could expand"},
	{noPush, `bash --rcfile /dev/null -c "git push"`, "refused by"},
	{noPush, `eval git push`, "refused by"},
	{noPush, `git $VERB`, "could expand"},
	{noPush, `"$GIT" push`, "could expand"},
	{noPush, `git pus?`, "could expand"},
	{noPush, `git {push,origin}`, "could expand"},
	{noPush, `git $'\x70ush'`, "could expand"},
	{noPush, `rm $NOTHING -rf /`, "could expand"},
	{noPush, `"$@"`, "could expand"},
	{noPush, `sh -c "$LINE"`, "could expand"},
	{noPush, `echo 'unclosed`, "cannot be parsed"},
	{noPush, strings.Repeat("(", 1<<20), "cannot be parsed"},
	{noPush, strings.Repeat("eval ", 20) + "true", "deep"},
	{onlyPnpm, `cd web && CI=1 pnpm test "$FILE"`, ""},
	{onlyPnpm, `pnpm`, ""},
	{onlyPnpm, `pnpm test; anything`, "`anything` is not in exec.allow"},
	{onlyPnpm, `pnpm test $(anything)`, "not in exec.allow"},
	{onlyPnpm, `pnpm test <(anything)`, "not in exec.allow"},
	{onlyPnpm, `./pnpm test`, "not in exec.allow"},
	{onlyPnpm, `"pnpm /../evil"`, "not in exec.allow"},
	{onlyPnpm, `sh -c anything`, "not in exec.allow"},
	{onlyPnpm, `export PATH=.; pnpm test`, "not in exec.allow"},
	{onlyPnpm, `pnpm publish`, "refused by"},
	{model.ExecRules{Restricted: true}, `true`, "not in exec.allow"},
	{model.ExecRules{}, `echo 'unclosed`, ""},
}

func TestLines(t *testing.T) {
	for _, test := range lines {
		err := Check(test.rules, model.Command{Line: test.line})
		if (err == nil) != (test.refusal == "") || !strings.Contains(fmt.Sprint(err), test.refusal) {
			t.Errorf("%.60s: got %v, want %q", test.line, err, test.refusal)
		}
	}
}

func TestArgvIsNotShell(t *testing.T) {
	if err := Check(noPush, model.Command{Argv: []string{"echo", "$(git push)"}}); err != nil {
		t.Error(err)
	}
	for _, argv := range [][]string{{"git", "push"}, {"/bin/sh", "-c", "git push"}} {
		if Check(noPush, model.Command{Argv: argv}) == nil {
			t.Errorf("%q passed", argv)
		}
	}
}

// oracle is the meaning of a pattern, said another way.
func oracle(pattern, text string) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
	if bare, ok := strings.CutSuffix(expression, " .*"); ok {
		expression = bare + "( .*)?"
	}
	return regexp.MustCompile("^" + expression + "$").MatchString(text)
}

var (
	words    = rapid.SliceOfN(rapid.StringMatching(`[ab]{1,2}`), 1, 3)
	patterns = rapid.Map(rapid.SliceOfN(rapid.StringMatching(`[ab*?]{1,2}`), 1, 3), func(parts []string) string { return strings.Join(parts, " ") })
)

func TestVerdictOnALineIsThatOnItsCommands(t *testing.T) {
	spellings := rapid.SampledFrom([]string{"%s", "'%s'", `"%s"`, `\%s`, `%s""`})
	joins := rapid.SampledFrom([]string{
		"%s; %s", "%s && %s", "{ %s; } | { %s; }", "%s\n%s", "( %s ) & %s", "X=$( %s ); %s", "if %s; then %s; fi", "f() { %s; }; { %s; } 2>&1",
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := model.ExecRules{Deny: rapid.SliceOfN(patterns, 0, 1).Draw(t, "deny"), Allow: rapid.SliceOfN(patterns, 0, 3).Draw(t, "allow")}
		rules.Restricted = len(rules.Allow) > 0
		line, want := "", true
		for _, argv := range rapid.SliceOfN(words, 1, 3).Draw(t, "commands") {
			hit := func(pattern string) bool { return oracle(pattern, strings.Join(argv, " ")) }
			want = want && !slices.ContainsFunc(rules.Deny, hit) && (!rules.Restricted || slices.ContainsFunc(rules.Allow, hit))
			var spelled string
			for _, word := range argv {
				spelled += "  " + fmt.Sprintf(spellings.Draw(t, "spelling"), word)
			}
			if line != "" {
				spelled = fmt.Sprintf(joins.Draw(t, "join"), line, spelled)
			}
			line = spelled
		}
		if err := Check(rules, model.Command{Line: line}); (err == nil) != want {
			t.Fatalf("%s: got %v, want it to pass: %v", line, err, want)
		}
	})
}

func TestVariablesNeverGetARefusedCommandThrough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := model.ExecRules{Deny: rapid.SliceOfN(patterns, 0, 1).Draw(t, "deny"), Allow: rapid.SliceOfN(patterns, 0, 2).Draw(t, "allow")}
		rules.Restricted = len(rules.Allow) > 0
		argv := words.Draw(t, "argv")
		from := rapid.IntRange(0, len(argv)-1).Draw(t, "from")
		to := rapid.IntRange(from+1, len(argv)).Draw(t, "to")
		variable := "$x"
		if to == from+1 && rapid.Bool().Draw(t, "quoted") {
			variable = `"$x"`
		}
		line := strings.Join(slices.Concat(argv[:from], []string{variable}, argv[to:]), " ")
		if Check(rules, model.Command{Argv: argv}) != nil && Check(rules, model.Command{Line: line}) == nil {
			t.Fatalf("%q is refused, but %s passes", argv, line)
		}
	})
}

// Whatever a line is, a denied command in front of it is never let through.
func FuzzCheck(f *testing.F) {
	for _, test := range lines {
		f.Add(test.line[:min(len(test.line), 200)])
	}
	f.Fuzz(func(t *testing.T, line string) {
		_ = Check(onlyPnpm, model.Command{Line: line}) // it must only not panic
		if Check(noPush, model.Command{Line: "git push\n" + line}) == nil {
			t.Errorf("passed after %q", line)
		}
	})
}
