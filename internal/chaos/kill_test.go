//go:build linux

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

var (
	seed         = flag.Uint64("chaos.seed", 1, "chooses the operations, the victims and the moments")
	localRounds  = flag.Int("chaos.localproc", 12, "rounds on localproc, for each variant")
	dockerRounds = flag.Int("chaos.docker", 6, "rounds on Docker, for each variant")
	engineRounds = flag.Int("chaos.engine", 1, "rounds that kill the Docker engine, for each variant")
)

// The second sandbox depends on the first, has files and a secret, and is sealed
// after its setup.
const configuration = `
project { name = "chaos" }
variable "backend" {}
variable "image" { default = "" }
variable "word" { default = "one" }
variable "step" { default = "first" }
variable "level" { default = "workspace-write" }
variable "mode" { default = "none" }
variable "snapshot" { default = "none" }
variable "base" { default = 1 }
variable "served" {
  type    = list(number)
  default = []
}
variable "servers" {
  type    = list(string)
  default = []
}

policy "setup" {
  network { mode = "open" }
}
policy "final" {
  level = var.level
  network {
    mode     = var.mode
    allow    = var.servers
    ca_files = fileset(".", "*.pem")
  }
}
sandbox "base" {
  count   = var.base
  backend = var.backend
  config "docker" { image = var.image }
}
sandbox "box" {
  backend      = var.backend
  depends_on   = [sandbox.base]
  policy       = policy.final
  setup_policy = policy.setup
  secrets      = { WORD = var.word }
  config "docker" { image = var.image }
  file "word" { content = var.word }
  setup "step" { run = "echo ${var.step} > step" }
  lifecycle { snapshot = var.snapshot }

  dynamic "service" {
    for_each = var.served
    labels   = ["web"]
    content {
      command = "cd $${SBX_SERVICE_DATA:-/tmp}; echo ${var.word} > index.html; exec busybox httpd -f -p 8000"
      port    = 8000
      config "docker" { image = var.image }
    }
  }
  dynamic "port" {
    for_each = var.served
    labels   = ["web"]
    content { port = 8000 }
  }
  dynamic "credential" {
    for_each = var.servers
    labels   = ["KEY"]
    content {
      value = "chaos-${var.word}-credential"
      hosts = var.servers
    }
  }
}
`

// An operation is what gets killed.
type operation struct {
	name    string
	exists  bool     // the sandboxes are there beforehand
	command string   // its words
	vars    []string // of the command, and of the apply that follows
	expect  string   // the word, the secret and the step afterwards
	saved   bool     // so is a snapshot, named kept
	keeps   bool     // the sandbox and its own files must survive
}

var usualOperations = []operation{
	{name: "create", command: "apply --auto-approve", expect: "one one first"},
	{name: "abandoned create", command: "apply --auto-approve"}, // a destroy comes next, with no apply
	{name: "update", exists: true, command: "apply --auto-approve", vars: []string{"word=two"}, expect: "two two first", keeps: true},
	{name: "sealing", exists: true, command: "apply --auto-approve", vars: []string{"word=two", "level=readonly", "mode=allowlist"}, expect: "two two first", keeps: true},
	{name: "replace", exists: true, command: "apply --auto-approve", vars: []string{"step=second"}, expect: "one one second"},
	{name: "destroy", exists: true, command: "destroy --auto-approve", expect: "one one first"},
}

// In these, the setup is cached as well.
var snapshotOperations = []operation{
	{name: "caching a setup", command: "apply --auto-approve", expect: "one one first"},
	{name: "fork", exists: true, command: "fork box --to other", expect: "one one first", keeps: true},
	{name: "replace from the cache", exists: true, command: "apply --auto-approve --replace box", expect: "one one first"},
	{name: "restore", exists: true, saved: true, command: "snapshot restore box kept", expect: "one one first"},
}

// Operations with no expected result are followed by a destroy instead of an apply.
var engineOperations = []operation{
	usualOperations[0],
	usualOperations[3],
	{name: "snapshot", exists: true, command: "snapshot create box kept", expect: "one one first", keeps: true},
	{name: "finished destroy", exists: true, command: "destroy --auto-approve"},
	usualOperations[1],
	{name: "abandoned snapshot", exists: true, command: "snapshot create box kept"},
}

func TestEngineKills(t *testing.T) {
	for stream, variant := range []string{"plain", "services"} {
		t.Run(variant, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, t.TempDir())
			if w.useDocker(); variant == "services" {
				w.useServices()
			}
			// The variants start at different operations, so that a few rounds cover more.
			newKiller(w, stream, "engine").play(*engineRounds, slices.Concat(engineOperations[stream:], engineOperations[:stream]))
		})
	}
}

func TestKills(t *testing.T) {
	for _, backend := range []string{"localproc", "docker"} {
		for stream, variant := range []string{"sqlite", "postgres", "services", "snapshots"} {
			if backend == "docker" && variant == "postgres" && !rig.WholeMatrix() {
				continue // a plugin never sees state
			}
			t.Run(backend+"/"+variant, func(t *testing.T) {
				t.Parallel()
				w, rounds, operations := newWorld(t, t.TempDir()), *localRounds, usualOperations
				victims := []string{"sbx", "plugin"}
				if backend == "docker" {
					w.useDocker()
					rounds = *dockerRounds
				}
				switch variant {
				case "postgres":
					w.env = append(w.env, "SBX_STATE="+rig.Postgres(t))
				case "services":
					w.useServices()
					w.useCredential()
					victims = append(victims, "gateway")
				case "snapshots":
					w.env, operations = append(w.env, "SBX_VAR_snapshot=after_setup"), snapshotOperations
					rounds = rounds * len(snapshotOperations) / len(usualOperations) // each operation as often as the others
				}
				newKiller(w, stream, victims...).play(rounds, operations)
			})
		}
	}
}

type killer struct {
	*world
	random *rand.Rand
	usual  map[string]time.Duration // how long each operation takes, as far as is known
	hits   map[string]int
	tries  int

	victims []string
}

func newKiller(w *world, stream int, victims ...string) *killer {
	return &killer{world: w, victims: victims, random: rand.New(rand.NewPCG(*seed, uint64(stream))), usual: map[string]time.Duration{}, hits: map[string]int{}}
}

func (k *killer) play(rounds int, operations []operation) {
	k.must("apply", "--auto-approve") // the first one also makes state and the guest's volume
	k.must("destroy", "--auto-approve", "--caches")
	for round := range rounds {
		k.doing = fmt.Sprintf("seed %d, round %d", *seed, round)
		k.round(operations[round%len(operations)])
	}
	k.t.Logf("%d rounds, %d tries; killed: %v", rounds, k.tries, k.hits)
}

// round repeats an operation until a kill has landed in it.
func (k *killer) round(op operation) {
	for hit := false; !hit; k.tries++ {
		var vars []string
		for _, v := range op.vars {
			vars = append(vars, "--var", v)
		}
		if op.exists {
			k.must("apply", "--auto-approve")
		}
		if op.keeps {
			k.must("exec", "box", "-c", "echo $SBX_SANDBOX_ID > mine")
		}
		if op.saved {
			k.must("snapshot", "create", "box", "kept")
		}
		hit = k.interrupt(op, append(strings.Fields(op.command), vars...))
		if op.name == "fork" {
			k.must("destroy", "--auto-approve", "--instance", "other")
		}
		if op.expect != "" {
			k.converge(op, vars, hit)
		}
		if op.saved {
			k.must("snapshot", "rm", "kept")
		}
		k.must("destroy", "--auto-approve", "--caches")
		// A complete snapshot outlives its sandbox.
		if strings.HasPrefix(op.command, "snapshot create") && strings.Contains(k.must("snapshot", "ls"), "kept") {
			k.must("snapshot", "rm", "kept")
		}
		k.expectNothingLeft()
	}
}

// interrupt runs sbx and kills a victim. It reports whether it was in time.
func (k *killer) interrupt(op operation, args []string) bool {
	victim := k.victims[k.random.IntN(len(k.victims))]
	usual, measured := k.usual[op.name]
	delay := time.Duration(k.random.Float64() * float64(usual))
	if !measured {
		delay = time.Hour
	}
	k.doing += fmt.Sprintf(": %s, killing %s after %s", op.name, victim, delay)

	cmd := k.command(args...)
	var output strings.Builder
	cmd.Stderr, cmd.WaitDelay = &output, time.Second
	k.check(cmd.Start())
	began, ended := time.Now(), make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	var err error
	hit := false
	select {
	case err = <-ended:
		k.usual[op.name] = time.Since(began)
	case <-time.After(delay):
		switch victim {
		case "plugin":
			hit = killChild(cmd.Process.Pid)
		case "gateway":
			hit = k.killGateway()
		case "engine":
			k.daemon.Kill()
			hit = len(ended) == 0
			k.daemon.Start() // as a service manager would
		default:
			_ = cmd.Process.Kill() // it may have exited
		}
		err = <-ended
		hit = hit || cmd.ProcessState.Sys().(syscall.WaitStatus).Signaled()
		// So that the estimate follows a machine that has got slower, too.
		k.usual[op.name] = usual + usual/50
	}
	if err != nil && !hit {
		k.t.Fatalf("%s: it failed by itself: %v\n%s", k.doing, err, &output)
	}
	if hit {
		k.hits[victim]++
	}
	return hit
}

// killChild kills a child of an sbx that this test started, if it has one now: its plugin, or else git.
func killChild(parent int) bool {
	children := func() string {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
		var all []byte
		for _, list := range lists {
			some, _ := os.ReadFile(list)
			all = append(all, some...)
		}
		return string(all)
	}
	first, _, _ := strings.Cut(children(), " ")
	pid, _ := strconv.Atoi(first)
	return killIf(pid, func() bool { return strings.HasPrefix(children(), first+" ") })
}

// converge checks that one more apply is enough.
func (k *killer) converge(op operation, vars []string, killed bool) {
	k.must(append([]string{"apply", "--auto-approve"}, vars...)...)
	k.must(append([]string{"plan", "--detailed-exitcode"}, vars...)...)
	if k.server != nil && killed {
		k.expectCredential(strings.Fields(op.expect)[0])
	}
	line := "echo $(cat word) $WORD $(cat step)"
	if op.keeps {
		line += ` && [ "$(cat mine)" = $SBX_SANDBOX_ID ]`
	}
	if k.served {
		line += ` && [ "$(busybox wget -Y off -qO- http://127.0.0.1:8000/)" = $WORD ]`
	}
	if op.name == "sealing" {
		line += " && ! touch more"
	}
	if got := strings.TrimSpace(k.must("exec", "box", "-c", line)); got != op.expect {
		k.t.Fatalf("%s: the sandbox has %q, want %q", k.doing, got, op.expect)
	}
	k.expectSandboxes(k.declared)
}
