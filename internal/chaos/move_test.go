//go:build linux

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// TestKillsOfAMove moves two sandboxes into a module and out again, and updates them each time.
func TestKillsOfAMove(t *testing.T) {
	const block = `
		variable "word" {}
		sandbox "box" {
		  count = 2
		  file "word" { content = var.word }
		}`
	const call = `
		variable "word" {}
		module "team" {
		  source = "./team"
		  word   = var.word
		}`
	places := []struct{ declaration, address, name string }{{block, "sandbox.box", "box"}, {call, "module.team.sandbox.box", "team/box"}}

	for stream, variant := range []string{"sqlite", "postgres"} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			k := newKiller(newWorld(t, t.TempDir()), stream, "sbx")
			if variant == "postgres" {
				k.env = append(k.env, "SBX_STATE="+rig.Postgres(t))
			}
			write := func(name, text string) { k.check(os.WriteFile(filepath.Join(k.project, name), []byte(text), 0o600)) }
			k.check(os.Mkdir(filepath.Join(k.project, "team"), 0o700))
			write("project.sbx.hcl", `project { name = "chaos" }`)
			write("team/sbx.hcl", block)
			write("sbx.hcl", block)
			k.must("apply", "--auto-approve", "--var", "word=first")
			id := k.must("exec", "box.1", "-c", "echo $SBX_SANDBOX_ID | tee mine")
			job := strings.TrimSpace(k.must("exec", "--detach", "box.1", "-c", "exec sleep 100000"))
			k.must("snapshot", "create", "box.1", "kept")

			killedAfterMoving := 0
			for round := 0; k.hits["sbx"] < (*localRounds+2)/3; round++ {
				from, to, word := places[round%2], places[1-round%2], fmt.Sprint("word=", round)
				k.doing = fmt.Sprintf("seed %d, round %d", *seed, round)
				write("sbx.hcl", fmt.Sprintf("%s\nmoved {\nfrom = %s\nto = %s\n}", to.declaration, from.address, to.address))
				hit := k.interrupt(operation{name: "move"}, []string{"apply", "--auto-approve", "--var", word})
				switch moved := strings.Count(k.must("ls", "--json")+k.must("snapshot", "ls", "--json"), `"`+to.address); {
				case moved != 0 && moved != 3:
					t.Fatalf("%s: %d of two sandboxes and a snapshot have moved", k.doing, moved)
				case moved == 3 && hit:
					killedAfterMoving++
				}

				k.must("apply", "--auto-approve", "--var", word)
				k.must("plan", "--detailed-exitcode", "--var", word)
				k.expectSandboxes(2)
				got := k.must("exec", to.name+".1", "-c", "echo $SBX_SANDBOX_ID; cat mine word")
				jobs, snapshots := k.must("ps", to.name+".1"), k.must("snapshot", "ls", to.name+".1")
				if got != fmt.Sprint(id, id, round) || !strings.Contains(jobs, job) || !strings.Contains(jobs, "running") || !strings.Contains(snapshots, "kept") {
					t.Fatalf("%s: the sandbox has\n%s\n%s%s", k.doing, got, jobs, snapshots)
				}
			}
			t.Logf("%d kills, %d of them after the move", k.hits["sbx"], killedAfterMoving)
			k.must("snapshot", "rm", "kept")
			k.must("destroy", "--auto-approve")
			k.expectNothingLeft()
		})
	}
}
