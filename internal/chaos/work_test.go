//go:build linux

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var sequences = flag.Int("chaos.sequences", 10, "sequences of edits and commands in which no work may be lost")

const exitSbxFailure = 125

const workConfiguration = `
variable "step" { default = 0 }
variable "keep_alive" { default = "1h" }

sandbox "box" {
  workspace {
    source  = "."
    history = true
  }
  setup "make" { run = "echo ${var.step} >made" }
  lifecycle { keep_alive = var.keep_alive }
}
`

// TestNoWorkIsLost mixes edits and commits on both sides with every command that removes or
// overwrites them. After each command, every edit must be on the host, in a sandbox or saved.
func TestNoWorkIsLost(t *testing.T) {
	for n := range *sequences {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			s := newSequence(t, uint64(n))
			steps := s.steps()
			for range 14 {
				s.take(steps[s.random.IntN(len(steps))])
			}
			s.take(step{"destroy", func() { s.must("destroy", "--auto-approve") }})
			s.expectNothingLeft()
			t.Logf("%d edits, %d saved, %d kills", s.made, len(s.saved), s.kills)
		})
	}
}

// The positive control: the loss of each kind of work is detected.
func TestLostWorkIsNoticed(t *testing.T) {
	s := newSequence(t, 0)
	s.editInside()
	s.commitInside()
	s.deleteInside()
	if lost := s.lost(); len(lost) > 0 || len(s.edits) != 3 {
		t.Fatalf("of %d edits, %q are missed too soon", len(s.edits), lost)
	}
	s.must("destroy", "--auto-approve", "--discard")
	if lost := s.lost(); len(lost) != 3 {
		t.Errorf("only %q are missed", lost)
	}
}

// sequence is a project whose edits each leave a mark of their own.
type sequence struct {
	*world
	random *rand.Rand
	step   int // of the configuration

	edits       map[string]*edit // by mark
	saved       map[string]string
	made, kills int
}

type edit struct {
	// mirrored says that the sandbox's copy came from the host, so undoing it on the host discards it.
	mirrored bool
}

type step struct {
	name string
	take func()
}

func newSequence(t *testing.T, n uint64) *sequence {
	s := &sequence{world: newWorld(t, t.TempDir()), random: rand.New(rand.NewPCG(*seed, n)), edits: map[string]*edit{}, saved: map[string]string{}}
	s.env = append(s.env, "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=host", "GIT_AUTHOR_EMAIL=host@example.com", "GIT_COMMITTER_NAME=host", "GIT_COMMITTER_EMAIL=host@example.com")
	s.check(os.WriteFile(filepath.Join(s.project, "sbx.hcl"), []byte(workConfiguration), 0o644))
	s.onHost(`git init -q -b main; mkdir d; seq 9 | tee a d/b; for n in $(seq 15); do echo $n >doomed$n; done; git add .; git commit -qm first`)
	s.must("apply", "--auto-approve")
	return s
}

func (s *sequence) steps() []step {
	sbx := func(args ...string) step { return step{strings.Join(args, " "), func() { s.try(args...) }} }
	editInside, apply, pull := step{"edit inside", s.editInside}, sbx("apply", "--auto-approve"), sbx("pull", "box")
	return []step{
		editInside, editInside, editInside, editInside,
		{"delete inside", s.deleteInside},
		{"commit inside", s.commitInside},
		{"switch or stash inside", func() {
			// A plain rebase would itself drop a commit whose patch the host has.
			const rebase = "git rebase -q --reapply-cherry-picks --empty=keep host || git rebase --abort"
			s.inside([]string{"git stash -q", "git stash -qu", "git checkout -q main", rebase}[s.random.IntN(4)])
		}},
		{"edit on the host", s.editOnHost},
		{"edit on the host", s.editOnHost},
		{"commit on the host", func() { s.onHost("git add -A; git commit -q --allow-empty -m " + s.mark(true)) }},
		{"undo on the host", s.undoOnHost},
		apply, apply, apply, pull, pull,
		{"pull a branch", func() { s.try("pull", "box", "--branch", fmt.Sprint("b", s.random.Int())) }},
		{"replace", func() { s.step++; s.try("apply", "--auto-approve") }},
		{"expire", s.expire},
		sbx("stop", "box"), sbx("gc"),
		{"destroy and apply", func() { s.try("destroy", "--auto-approve"); s.try("apply", "--auto-approve") }},
	}
}

func (s *sequence) take(next step) {
	s.doing += "\n" + next.name
	made := s.made
	if next.take(); s.made > made {
		return // an edit is looked for after the next command
	}
	if lost := s.lost(); len(lost) > 0 {
		s.t.Fatalf("lost %q after:%s", lost, s.doing)
	}
}

// try runs a command that may fail, as a pull does with a conflict. One in four is killed.
func (s *sequence) try(args ...string) {
	if args[0] == "apply" {
		defer s.noteMirrored(s.sandboxes())
	}
	cmd := s.command(append(args, "--var", fmt.Sprint("step=", s.step))...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	s.check(cmd.Start())
	victim, delay := s.random.IntN(8), time.Duration(s.random.Float64()*float64(usual.of(args[0])))
	if victim < 2 {
		defer time.AfterFunc(delay, func() {
			if victim == 0 || !killChild(cmd.Process.Pid) {
				_ = cmd.Process.Kill() // it may have ended
			}
		}).Stop()
	}
	began := time.Now()
	err := cmd.Wait()
	if victim >= 2 {
		usual.note(args[0], time.Since(began))
	} else if err != nil {
		s.kills++
	}
	s.doing += fmt.Sprintf("\n  %s: %v\n    %s", args[0], err, strings.ReplaceAll(strings.TrimSpace(output.String()), "\n", "\n    "))
}

func (s *sequence) mark(mirrored bool) string {
	s.made++
	mark := fmt.Sprintf("mark-%03d", s.made)
	s.edits[mark] = &edit{mirrored: mirrored}
	return mark
}

// editLine adds a mark at either end of one of a few files, so that some edits merge.
func (s *sequence) editLine(mark string) string {
	file := []string{"a", "a", "d/b", "d/new", "new"}[s.random.IntN(5)]
	if s.doing += " " + file + " " + mark; s.random.IntN(2) == 0 {
		return fmt.Sprintf("echo %s >>%s", mark, file)
	}
	return fmt.Sprintf("touch %[2]s && text=$(echo %[1]s; cat %[2]s) && echo \"$text\" >%[2]s", mark, file)
}

// inside runs a line in the sandbox, which it first brings back if that has ended.
func (s *sequence) inside(line string) bool {
	s.doing += "\n  " + line
	cmd := s.command("exec", "box", "-c", line)
	if _ = cmd.Run(); cmd.ProcessState.ExitCode() == exitSbxFailure {
		s.try("apply", "--auto-approve")
		return s.command("exec", "box", "-c", line).Run() == nil
	}
	return cmd.ProcessState.Success()
}

func (s *sequence) editInside() {
	if mark := s.mark(false); !s.inside(s.editLine(mark)) {
		delete(s.edits, mark)
	}
}

func (s *sequence) commitInside() {
	mark := s.mark(false)
	if !s.inside([]string{"", "git checkout -qb " + mark + " && "}[s.random.IntN(2)] + "git add -A && git commit -q --allow-empty -m " + mark) {
		delete(s.edits, mark)
	}
}

// deleteInside uses the file's name as its mark.
func (s *sequence) deleteInside() {
	s.made++
	if name := fmt.Sprint("doomed", s.made); s.inside("rm " + name) {
		s.edits[name] = &edit{}
	}
}

func (s *sequence) editOnHost() { s.onHost(s.editLine(s.mark(true))) }

// undoOnHost discards the host's uncommitted edits, and the edits that only the host has.
func (s *sequence) undoOnHost() {
	s.take(step{"plan", func() { s.try("plan") }}) // which finishes a pull that was killed
	s.onHost("git checkout -q . && git clean -qfd")
	for _, mark := range s.lost() {
		delete(s.edits, mark)
	}
	host := s.onHostNow()
	for mark, e := range s.edits {
		if e.mirrored && !strings.Contains(host, mark+"\n") {
			delete(s.edits, mark)
		}
	}
}

// noteMirrored marks the edits that a new sandbox has got from the host.
func (s *sequence) noteMirrored(before []string) {
	if !slices.ContainsFunc(s.sandboxes(), func(id string) bool { return !slices.Contains(before, id) }) {
		return
	}
	host := s.onHostNow()
	for mark, e := range s.edits {
		e.mirrored = e.mirrored || strings.Contains(host, mark+"\n")
	}
}

func (s *sequence) expire() {
	s.try("apply", "--auto-approve", "--var", "keep_alive=300ms")
	if strings.Contains(s.must("state", "pull"), `"keep_alive":300000000`) && s.command("exec", "box", "--", "true").Run() == nil {
		s.must("wait", "box")
	}
	s.try([][]string{{"gc"}, {"pull", "box"}, {"apply", "--auto-approve"}}[s.random.IntN(3)]...)
}

// lost lists the marks that are nowhere. It looks in the cheapest places first.
func (s *sequence) lost() (marks []string) {
	for mark := range s.edits {
		marks = append(marks, mark)
	}
	for _, place := range []func() string{s.onHostNow, s.inSandboxes, s.inSaved} {
		if len(marks) > 0 {
			text := place()
			marks = slices.DeleteFunc(marks, func(mark string) bool { return strings.Contains(text, mark+"\n") })
		}
	}
	slices.Sort(marks)
	return marks
}
