package guest

import (
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestPathSurvivesALoginShell(t *testing.T) {
	g := startGuest(t, "")
	g.sh(`mkdir "it's"; echo 'echo found' >"it's/tool"; chmod +x "it's/tool"; echo 'PATH=/usr/bin:/bin:/from-profile' >.profile`)
	for _, shell := range [][]string{{"sh", "-lc"}, {"/bin/sh", "-l", "-c"}, {"bash", "--login", "-euo", "pipefail", "-c"}} {
		req := sdk.ExecRequest{Argv: append(shell, `tool; echo "${PATH##*:} $1"`, "name", "argument"), Path: []string{"it's"}, Env: map[string]string{"HOME": g.config.Workspace}}
		if _, got := g.exec(req); !strings.HasSuffix(got, "found\n/from-profile argument") { // the machine's profile may print too
			t.Errorf("%q: got %q", shell, got)
		}
	}
}
