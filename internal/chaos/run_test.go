//go:build linux

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const runConfiguration = `
variable "backend" {}
variable "image" { default = "" }
variable "base" { default = 0 }

sandbox "box" {
  backend = var.backend
  config "docker" { image = var.image }
  workspace { source = "src" }
}
`

// TestKillsOfARun kills a run while it makes a base, starts from one, or reverts what its command did.
func TestKillsOfARun(t *testing.T) {
	const (
		files  = 1100 // enough for a base
		damage = "mv many moved; echo run >word; rm moved/1*; touch left /tmp/left"
	)
	for backend, rounds := range map[string]int{"localproc": *localRounds / 3, "docker": *dockerRounds / 3} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			k := newKiller(newWorld(t, t.TempDir()), 0, "sbx", "plugin")
			if backend == "docker" {
				k.useDocker()
			}
			write := func(name, content string) {
				k.check(os.WriteFile(filepath.Join(k.project, name), []byte(content), 0o600))
			}
			k.check(os.MkdirAll(filepath.Join(k.project, "src", "many"), 0o700))
			write("sbx.hcl", runConfiguration)
			for i := range files {
				write("src/many/"+strconv.Itoa(i), "")
			}
			for round := 0; round < rounds; k.tries++ {
				k.doing = fmt.Sprintf("seed %d, round %d", *seed, round)
				op := operation{name: []string{"first run", "later run"}[round%2]}
				write("src/word", "old")
				if op.name == "later run" {
					k.must("run", "box", "-c", damage)
				}
				if k.interrupt(op, []string{"run", "box", "-c", damage}) {
					round++
				}
				write("src/word", "new")
				got := k.must("run", "box", "-c", "echo * $(cat word) $(ls many | wc -l) $(ls /tmp)")
				if want := fmt.Sprint("many word new ", files); strings.TrimSpace(got) != want {
					t.Fatalf("%s: the next run has %q, want %q", k.doing, got, want)
				}
				k.must("destroy", "--auto-approve", "--all-instances", "--caches")
				k.expectNothingLeft()
			}
			t.Logf("%d rounds, %d tries; killed: %v", rounds, k.tries, k.hits)
		})
	}
}
