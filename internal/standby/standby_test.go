package standby

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/internal/standby/early"
)

// TestMain lets the test binary play sbx, and the plugin that it starts.
func TestMain(m *testing.M) {
	AwaitIfRequested()
	switch {
	case len(os.Args) > 1 && os.Args[1] == "plugin":
		input, _ := io.ReadAll(os.Stdin)
		dir, _ := os.Getwd()
		fmt.Printf("%q %q %s %s ", os.Args[2:], os.Getenv("GIVEN")+os.Getenv("PLAY"), filepath.Base(dir), input)
		fmt.Fprint(os.Stderr, "stderr")
	case os.Getenv("PLAY") != "":
		if err := play(strings.Fields(os.Getenv("PLAY"))); err != nil {
			fmt.Println(err)
		}
	default:
		os.Exit(m.Run())
	}
}

func play(steps []string) (err error) {
	pid := early.Process.Pid
	for _, step := range steps {
		switch step {
		case "report":
			fmt.Println("standing by:", pid != 0 && syscall.Kill(pid, 0) == nil)
		case "start":
			err = errors.Join(err, startPlugin())
		case "kill":
			err = errors.Join(err, syscall.Kill(pid, syscall.SIGKILL))
			_, _ = syscall.Read(early.Process.Orders, make([]byte, 1)) // until it has let go of its end
		case "other":
			other := exec.Command("true")
			err = errors.Join(err, Start(other), other.Wait())
			for syscall.Kill(pid, 0) == nil {
				time.Sleep(time.Millisecond)
			}
		case "dismiss":
			Dismiss()
		}
	}
	return err
}

func startPlugin() error {
	cmd := exec.Command(early.Process.Path, "plugin", "", "two words")
	cmd.Env, cmd.Dir = []string{"GIVEN=a=\xff"}, "/usr"
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	stderr, _ := cmd.StderrPipe()
	if err := Start(cmd); err != nil {
		return err
	}
	_, writeErr := io.WriteString(stdin, "stdin")
	closeErr := stdin.Close()
	output, readErr := io.ReadAll(io.MultiReader(stdout, stderr))
	fmt.Printf("%s early=%t\n", output, cmd.Process.Pid == early.Process.Pid)
	return errors.Join(writeErr, closeErr, readErr, cmd.Wait())
}

func TestStandby(t *testing.T) {
	if runtime.NumCPU() == 1 {
		t.Skip("with one processor, nothing stands by")
	}
	const plugin = `["" "two words"] "a=\xff" usr stdin stderr early=`
	for _, c := range []struct{ args, play, want string }{
		{"exec box", "report start start", "standing by: true\n" + plugin + "true\n" + plugin + "false\n"},
		{"-C dir run box", "kill start report", plugin + "false\nstanding by: false\n"},
		{"cp a b", "other start", plugin + "false\n"},
		{"exec box", "dismiss report", "standing by: false\n"},
		{"exec box", "report", "standing by: true\n"},
		{"plan", "report", "standing by: false\n"},
		{"shell -- exec", "report", "standing by: false\n"},
		{"__complete exec", "report", "standing by: false\n"},
	} {
		t.Run(c.args+": "+c.play, func(t *testing.T) {
			watch, inherited, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer watch.Close()
			cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(c.args)...)
			// Past OrdersFD, so that every descendant has it.
			cmd.Env, cmd.ExtraFiles = append(os.Environ(), "PLAY="+c.play), []*os.File{nil, inherited}
			output, err := cmd.CombinedOutput()
			if err := errors.Join(err, inherited.Close(), watch.SetReadDeadline(time.Now().Add(time.Minute))); err != nil || string(output) != c.want {
				t.Errorf("got %q, %v; want %q", output, err, c.want)
			}
			if _, err := io.Copy(io.Discard, watch); err != nil {
				t.Errorf("a process outlived the command: %v", err)
			}
		})
	}
}
