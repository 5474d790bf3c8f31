package termtext

import (
	"strings"
	"testing"
)

func TestWrapKeepsACommandWhole(t *testing.T) {
	check(t, Wrap("Follow it with `sbx logs box` now", 24), "Follow it with\n`sbx logs box` now")
	check(t, Wrap("Run `sbx logs box -F` now", 12), "Run `sbx\nlogs box -F`\nnow")
	check(t, Wrap("\x1b[31mError:\x1b[0m it fits not", 14), "\x1b[31mError:\x1b[0m it fits\nnot")
}

func TestFold(t *testing.T) {
	const plan = `  # sandbox.web["a long key"] will be updated in place
      ~ id                  = "abc"
      ~ env.A               = "one" -> "two"
      ~ policy.network.mode = "none" -> "open" # widens the policy
      #   level.full    user, mount and PID namespaces
`
	check(t, Fold(plan, 0), plan)
	check(t, Fold(plan, 40), `  # sandbox.web["a long key"] will be
  #   updated in place
      ~ id                  = "abc"
      ~ env.A = "one" -> "two"
      ~ policy.network.mode = "none" ->
          "open" # widens the policy
      #   level.full
      #   user, mount and PID namespaces
`)
}

func TestFoldLeavesNoPartOfACommentBare(t *testing.T) {
	check(t, Fold("      #   level.full  user, mount, PID and IPC namespaces", 50),
		"      #   level.full  user, mount, PID and IPC\n      #               namespaces")
	check(t, Fold("  \x1b[33m# Warning: set a = true, or else\x1b[0m", 26), "  \x1b[33m# Warning: set a = true,\n  #   or else\x1b[0m")
	check(t, Fold(`  ~ a = "one" -> "two" # forces replacement # widens the policy`, 32),
		`  ~ a = "one" -> "two"
      # forces replacement
      # widens the policy`)
}

func TestFoldIndentsEveryFlagsTextAlike(t *testing.T) {
	check(t, Fold(`  -t, --tty           give the command a terminal
      --user USER     run as USER, if it can
`, 40), `  -t, --tty
          give the command a terminal
      --user USER
          run as USER, if it can
`)
}

func TestTable(t *testing.T) {
	rows := [][]string{
		{"NAME", "STATUS", "ID", "COMMAND"},
		{"web", "running", "abcdefghijkl", "make test lint build && ./serve --port 80"},
	}
	for width, want := range map[int]string{
		0: `
NAME  STATUS   ID            COMMAND
web   running  abcdefghijkl  make test lint build && ./serve --port 80
`, 60: `
NAME  STATUS   ID            COMMAND
web   running  abcdefghijkl  make test lint build && ./serve
                             --port 80
`, 26: `
NAME  STATUS
    ID            COMMAND
web   running
    abcdefghijkl
    make test lint build
    && ./serve --port 80
`,
	} {
		check(t, "\n"+formatTable("", rows, width), want)
	}
}

func TestPrefixedWritesWholeLines(t *testing.T) {
	var out strings.Builder
	w := Prefixed(&out, "a")
	for _, part := range []string{"o", "ne\n\ntw", "o"} {
		if _, err := w.Write([]byte(part)); err != nil {
			t.Fatal(err)
		}
	}
	check(t, out.String(), "a | one\na | \n")
	w.Flush()
	check(t, out.String(), "a | one\na | \na | two\n")
}

func check(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
