//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestGitHubsCancelReachesSbx runs the published steps as the runner does, which
// signals only the step's shell.
func TestGitHubsCancelReachesSbx(t *testing.T) {
	t.Parallel()
	want := map[string]string{"docs/ci.md": "signal: interrupt", "action.yml": "exit status 1"}
	for file, step := range map[string]string{"docs/ci.md": `- run: (.*sbx run .*)`, "action.yml": `(?s)name: Apply.*run: \|\n(.*)`} {
		t.Run(filepath.Base(file), func(t *testing.T) {
			text, err := os.ReadFile("../../" + file)
			if err != nil {
				t.Fatal(err)
			}
			dir := t.TempDir()
			for name, content := range map[string]string{
				"step.sh": regexp.MustCompile(step).FindStringSubmatch(string(text))[1] + "\n",
				"sbx.hcl": "sandbox \"test\" {\n  command = \"true\"\n  setup \"slow\" { run = \"sleep 20\" }\n}\n",
			} {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			command := func(program string, args ...string) *exec.Cmd {
				cmd := exec.Command(program, args...)
				cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "SBX_HOME=" + filepath.Join(dir, "sbx"), "PATH=" + binDir + ":" + os.Getenv("PATH")}
				return cmd
			}
			sbx := filepath.Join(binDir, "sbx")
			t.Cleanup(func() { _ = command(sbx, "destroy", "--auto-approve", "--all-instances", "--discard").Run() })
			recorded := func() bool {
				listed, err := command(sbx, "ls", "--all", "--json").CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, listed)
				}
				return strings.Contains(string(listed), "sandbox.test")
			}

			shell := command("bash", "-e", "step.sh")
			if err := shell.Start(); err != nil {
				t.Fatal(err)
			}
			for deadline := time.Now().Add(time.Minute); !recorded(); {
				if time.Now().After(deadline) {
					t.Fatal("the step made no sandbox")
				}
			}
			if err := shell.Process.Signal(syscall.SIGINT); err != nil {
				t.Fatal(err)
			}
			if err := shell.Wait(); shell.ProcessState.String() != want[file] || recorded() {
				t.Errorf("the step ended with %v; its sandbox is left: %v", err, recorded())
			}
		})
	}
}
