//go:build interop

package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
)

const (
	userID      = 4242
	engineGroup = 0

	// patience is for three agents at once on a small machine.
	patience = 5 * time.Minute
)

// user is an ordinary one, with a shell in their project.
type user struct {
	*testing.T
	home, project string
	env           []string
	seen          screen // all that their commands have printed
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func asRoot(t *testing.T, script string, args ...string) {
	t.Helper()
	if output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// publicFolder is not in TMPDIR, which can be private, or too long for a socket's path.
func publicFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("/tmp", "sbx-agent-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// newUser takes files by their paths in the home.
func newUser(t *testing.T, files map[string]string, env ...string) *user {
	home := publicFolder(t)
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(home, name), []byte(content), 0o644))
	}
	asRoot(t, `chown -R "$1:$1" "$2"`, fmt.Sprint(userID), home)
	env = append(env, "HOME="+home, "SBX_HOME="+filepath.Join(home, "state"), "TERM=xterm-256color", "LANG=C.UTF-8")
	return &user{T: t, home: home, project: filepath.Join(home, "shop"), env: env}
}

// shell outlasts the test's context, for cleanups.
func (u *user) shell(script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "bash", "-ec", script)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.project, u.env, time.Minute
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: userID, Gid: userID, Groups: []uint32{engineGroup}}}
	return cmd
}

// run returns the standard output of a script that must succeed.
func (u *user) run(script string) string {
	u.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.shell(script)
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, &u.seen), io.MultiWriter(&stderr, &u.seen)
	if err := cmd.Run(); err != nil {
		u.Fatalf("%s: %v\n%s%s", script, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

// visit runs a script on a terminal until that shows a text, and then presses the key that leaves.
func (u *user) visit(script, text string) {
	u.Helper()
	cmd := u.shell(script)
	cmd.SysProcAttr.Setctty = true
	terminal, err := pty.StartWithAttrs(cmd, &pty.Winsize{Rows: 50, Cols: 120}, cmd.SysProcAttr)
	check(u.T, err)
	defer terminal.Close()
	var shown screen
	go func() { _, _ = io.Copy(io.MultiWriter(&shown, &u.seen), terminal) }() // until the terminal closes
	if !eventually(func() bool { return strings.Contains(shown.words(), strings.ReplaceAll(text, " ", "")) }) {
		u.Fatalf("%s does not show %q:\n%s", script, text, shown.words())
	}
	_, err = terminal.WriteString("\x1c")
	check(u.T, err)
	check(u.T, cmd.Wait())
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// screen is output that may be read while it grows.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

// words has no escapes, and no spaces either, since a program may move the cursor instead.
func (s *screen) words() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]| `).ReplaceAllString(s.text.String(), "")
}
