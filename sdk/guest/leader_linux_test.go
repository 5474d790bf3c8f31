package guest

import (
	"os"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestCommandOnATerminalStartsAsAnyOther(t *testing.T) {
	users := []string{""}
	if os.Geteuid() == 0 {
		users = append(users, "4242")
	}
	for _, user := range users {
		g := startGuest(t, user)
		g.sh(`mkdir first second; echo 'echo plain' >second/tool; touch first/tool; echo '#!/no/such/shell' >orphan; chmod +x second/tool orphan`)
		for _, req := range []sdk.ExecRequest{
			{Argv: []string{"tool"}, Path: []string{"first", "second"}},
			{Argv: []string{"tool"}, Path: []string{"first"}},
			{Argv: []string{"./orphan"}},
			{Argv: []string{"printf", "[%s]", "\xff", "", "a\nb", ""}},
			{Argv: []string{"env"}, Env: map[string]string{"TERM": "dumb", "odd-name": "\xff"}},
			{Argv: []string{"grep", "-E", "^(Sig[BI]|[UG]id|Groups|Umask|PPid)", "/proc/self/status"}},
			{Line: "pwd; ulimit -n; ls -1 /proc/self/fd; kill -TERM $$", Dir: "first"},
		} {
			wantCode, want := g.exec(req)
			req.Terminal = &sdk.WindowSize{Columns: 80, Rows: 24}
			if code, got := g.exec(req); code != wantCode || strings.ReplaceAll(got, "\r", "") != want {
				t.Errorf("%q%s: got %d and %q, want %d and %q", req.Argv, req.Line, code, got, wantCode, want)
			}
		}
	}
}

func TestTerminalsLeaderEndsWithTheCommand(t *testing.T) {
	g := startGuest(t, "")
	g.exec(sdk.ExecRequest{Line: `cut -d' ' -f6 /proc/$$/stat >session; echo $$ >pid; sleep 1000 &`, Terminal: &sdk.WindowSize{Columns: 80, Rows: 24}})
	g.sh(`! cmp -s session pid && timeout 60 sh -c 'while [ -e /proc/$(cat session) ]; do sleep 0.01; done'`)
}

func TestJobOfAShellThatDiesIsHungUpOn(t *testing.T) {
	g := startGuest(t, "")
	g.sh(`echo 'trap ": >hung-up; exit" HUP; kill -KILL $PPID; while :; do sleep 0.01; done' >job`)
	g.exec(sdk.ExecRequest{Line: "set -m; sh job; :", Terminal: &sdk.WindowSize{Columns: 80, Rows: 24}})
	g.sh(`timeout 60 sh -c 'until [ -e hung-up ]; do sleep 0.01; done'`)
}
