//go:build linux

package chaos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
)

// Each place that can hold work is read as text, in which every mark ends a line.

// everything prints a repository's files, its commits, and the files that are deleted in either.
const everything = `find . -name .git -prune -o -type f -exec cat {} +
for n in $(seq 15); do [ -e doomed$n ] || echo doomed$n; done
git log --all -m -p --no-renames --format=%s $(cut -d' ' -f2 .git/logs/refs/stash 2>/dev/null) | ` + marksOfPatch

// marksOfPatch keeps a patch's subjects, added lines and deleted files.
const marksOfPatch = `grep -E '^(mark-|\+mark-|--- a/doomed)'; true`

func (s *sequence) shell(dir, line string) string {
	s.t.Helper()
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir, cmd.Env = dir, s.env
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s\nafter:%s", line, err, output, s.doing)
	}
	return string(output)
}

func (s *sequence) onHost(line string) { s.shell(s.project, "set -e; "+line) }

func (s *sequence) onHostNow() string { return s.shell(s.project, everything) }

// inSandboxes asks the backend's folders, since sbx's own diff is under test.
func (s *sequence) inSandboxes() (text string) {
	for _, id := range s.sandboxes() {
		dir := filepath.Join(s.home, "localproc", id)
		if _, err := os.Stat(filepath.Join(dir, ".git", "HEAD")); err == nil {
			// Unless it is named, git refuses another owner's repository.
			text += s.shell(dir, "export GIT_DIR=.git; "+everything)
		}
	}
	return text
}

// inSaved brings each entry back once, as a user would.
func (s *sequence) inSaved() (text string) {
	var listed struct {
		Saved []struct {
			ID      string
			Commits int
		}
	}
	s.check(json.Unmarshal([]byte(s.must("recover", "ls", "--json")), &listed))
	for _, entry := range listed.Saved {
		if _, known := s.saved[entry.ID]; !known {
			dir := filepath.Join(s.t.TempDir(), "back")
			pulled := s.must("recover", "pull", entry.ID, "--to", dir)
			s.saved[entry.ID] = strings.Join(regexp.MustCompile(`(?m)^D\t\w+\n`).FindAllString(pulled, -1), "") + s.shell(dir, "find . -type f -exec cat {} +")
			if entry.Commits > 0 {
				s.must("recover", "pull", entry.ID, "--to", dir+".git", "--branch", "back")
				s.saved[entry.ID] += s.shell(dir+".git", "git log --branches -m -p --no-renames --format=%s | "+marksOfPatch)
			}
		}
		text += s.saved[entry.ID]
	}
	return text
}

// usual is how long each command last took, so that kills are spread over its duration.
var usual durations

type durations struct{ last sync.Map }

func (d *durations) note(command string, took time.Duration) { d.last.Store(command, took) }

func (d *durations) of(command string) time.Duration {
	last, _ := d.last.LoadOrStore(command, 100*time.Millisecond)
	took, _ := last.(time.Duration)
	return took
}
