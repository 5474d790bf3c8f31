package guest

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestProgramLookup(t *testing.T) {
	g := startGuest(t, "")
	g.sh(`mkdir first second sub
		echo 'echo plain "$1"' > second/tool; echo 'echo shadow' > first/tool
		echo 'echo here' > sub/local; echo '#!/no/such/shell' > orphan; printf '\177ELF\0\0\0' > foreign
		chmod +x second/tool sub/local orphan foreign`)
	for _, c := range []struct {
		req  sdk.ExecRequest
		code int
		want string
	}{
		{sdk.ExecRequest{Argv: []string{"tool", "a b"}, Path: []string{"first", "second"}}, 0, "plain a b"},
		{sdk.ExecRequest{Argv: []string{"./local"}, Dir: "sub"}, 0, "here"},
		{sdk.ExecRequest{Argv: []string{"local"}, Dir: "sub", Env: map[string]string{"PATH": "."}}, 0, "here"},
		{sdk.ExecRequest{Argv: []string{"tool"}, Path: []string{"first"}}, 126, "permission denied"},
		{sdk.ExecRequest{Argv: []string{"./sub"}}, 126, "permission denied"},
		{sdk.ExecRequest{Argv: []string{"./foreign"}}, 126, "exec format"},
		{sdk.ExecRequest{Argv: []string{"tool"}}, 127, "tool: command not found"},
		{sdk.ExecRequest{Argv: []string{"./orphan"}}, 127, "interpreter"},
	} {
		if code, output := g.exec(c.req); code != c.code || !strings.Contains(output, c.want) {
			t.Errorf("%q: exit %d: %s\nwant %d and %q", c.req.Argv, code, output, c.code, c.want)
		}
	}
}

func TestWorkingDirectory(t *testing.T) {
	g := startGuest(t, "")
	g.sh("mkdir sub; touch file; ln -s .. out")
	if _, got := g.exec(sdk.ExecRequest{Argv: []string{"printenv", "PWD"}, Dir: "sub"}); got != g.config.Workspace+"/sub" {
		t.Errorf("PWD is %q", got)
	}
	for dir, want := range map[string]sdk.Code{"missing": sdk.CodeNotFound, "file": sdk.CodeInvalid, "out": sdk.CodeDenied, g.dir: ""} {
		_, err := g.Exec(t.Context(), sdk.ExecRequest{Line: "true", Dir: dir})
		wantCode(t, dir, err, want)
	}
}

func TestSecrets(t *testing.T) {
	g := startGuest(t, "")
	req := sdk.ExecRequest{Line: "echo $A $B $C", Secrets: []string{"A", "B"}, Env: map[string]string{"B": "call"}}
	_, err := g.Exec(t.Context(), req)
	wantCode(t, "before they are set", err, sdk.CodeNoSecret)
	check(t, g.SetSecrets(t.Context(), sdk.SetSecretsRequest{Secrets: map[string]string{"A": "a", "B": "b", "C": "c"}}))
	if _, got := g.exec(req); got != "a call" {
		t.Errorf("got %q", got)
	}
}

func TestBackgroundChildKeepsWriting(t *testing.T) {
	g := startGuest(t, "")
	// The child writes more than a pipe holds, and only after Exec has returned.
	if got := g.sh("mkfifo go done; (read _ < go; head -c 4000000 /dev/zero; echo $? > done) & echo first"); got != "first" {
		t.Errorf("got %q", got)
	}
	if got := g.sh("echo > go; cat done"); got != "0" {
		t.Errorf("the child's write ended with status %s", got)
	}
}

func TestChildThatNeverStopsWritingDoesNotHoldUpTheResult(t *testing.T) {
	if code, _ := startGuest(t, "").exec(sdk.ExecRequest{Line: "yes & exit 3"}); code != 3 {
		t.Errorf("exit %d", code)
	}
}

func TestTerminal(t *testing.T) {
	g := startGuest(t, "")
	size := &sdk.WindowSize{Columns: 100, Rows: 30}
	_, got := g.exec(sdk.ExecRequest{Line: "stty size < /dev/tty; wc -c", Terminal: size, Stdin: strings.NewReader("no newline")})
	if !strings.Contains(got, "30 100") || !strings.HasSuffix(got, "10") {
		t.Errorf("got %q", got)
	}
	if _, got := g.exec(sdk.ExecRequest{Line: "seq 20000", Terminal: size}); strings.Count(got, "\n") != 19999 {
		t.Errorf("got %d of 20000 lines", strings.Count(got, "\n")+1)
	}
}

func TestBrokenInputIsNotAnEndOfFile(t *testing.T) {
	g := startGuest(t, "")
	stdin := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errors.New("cut off")))
	if result, err := g.Exec(t.Context(), sdk.ExecRequest{Line: "cat", Stdin: stdin}); err == nil {
		t.Errorf("got %+v, want an error", result)
	}
}
