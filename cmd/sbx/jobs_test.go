//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// job is a program in the background, with its output in NAME.out.
type job struct {
	cmd      *exec.Cmd
	done     chan struct{}
	terminal *os.File // the keyboard's side, if it has one
}

type (
	jobs    map[string]*job
	jobsKey struct{}
)

func (all jobs) end() {
	for _, j := range all {
		_ = j.cmd.Process.Kill() // it may have exited
		if j.terminal != nil {
			_ = j.terminal.Close()
		}
		<-j.done
	}
}

func findJob(ts *testscript.TestScript, name string) *job {
	j := ts.Value(jobsKey{}).(jobs)[name]
	if j == nil {
		ts.Fatalf("no job is named %s", name)
	}
	return j
}

func scriptProgram(ts *testscript.TestScript, argv []string) *exec.Cmd {
	// env finds the program in the script's PATH, and becomes it.
	cmd := exec.Command("env", argv...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "SBX_HOME", "SSL_CERT_FILE", "SBX_STATE", "DOCKER_HOST", "KUBECONFIG", "IMAGE", "TMPDIR", "TERM", "MARK", "NO_COLOR"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	if backend := ts.Getenv("SBX_VAR_backend"); backend != "" {
		cmd.Env = append(cmd.Env, "SBX_VAR_backend="+backend)
	}
	return cmd
}

func atOnce(ts *testscript.TestScript, args []string) {
	failures, like := make([]error, number(ts, args[0])), scriptProgram(ts, args[1:])
	var running sync.WaitGroup
	for i := range failures {
		running.Go(func() {
			cmd := exec.Command("env", args[1:]...)
			cmd.Dir, cmd.Env = like.Dir, append(slices.Clip(like.Env), "INDEX="+strconv.Itoa(i))
			if output, err := cmd.CombinedOutput(); err != nil {
				failures[i] = fmt.Errorf("copy %d: %w\n%s", i, err, output)
			}
		})
	}
	running.Wait()
	ts.Check(errors.Join(failures...))
}

func newJob(ts *testscript.TestScript, args []string) (*job, *os.File) {
	if ts.Value(jobsKey{}).(jobs)[args[0]] != nil {
		ts.Fatalf("there is already a job named %s", args[0])
	}
	cmd := scriptProgram(ts, args[1:])
	output, err := os.Create(ts.MkAbs(args[0] + ".out"))
	ts.Check(err)
	return &job{cmd: cmd, done: make(chan struct{})}, output
}

func startJob(ts *testscript.TestScript, args []string) {
	j, output := newJob(ts, args)
	defer output.Close()
	j.cmd.Stdout, j.cmd.Stderr = output, output
	ts.Check(j.cmd.Start())
	ts.Value(jobsKey{}).(jobs)[args[0]] = j
	go func() {
		_ = j.cmd.Wait() // await reads the exit code
		close(j.done)
	}()
}

func startInTerminal(ts *testscript.TestScript, args []string) {
	j, output := newJob(ts, args)
	blocking, err := pty.StartWithSize(j.cmd, &pty.Winsize{Cols: 80, Rows: 24})
	ts.Check(err)
	defer blocking.Close()
	// Only a non-blocking file can be closed while it is being read.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	ts.Check(errors.Join(err, unix.SetNonblock(fd, true)))
	terminal := os.NewFile(uintptr(fd), "terminal")
	j.terminal = terminal
	ts.Value(jobsKey{}).(jobs)[args[0]] = j
	go func() {
		defer close(j.done)
		defer output.Close()
		_, _ = io.Copy(output, terminal) // a terminal ends with an error
		_ = j.cmd.Wait()                 // await reads the exit code
	}()
}

func signalJob(ts *testscript.TestScript, args []string) {
	var signal syscall.Signal
	if signal = unix.SignalNum("SIG" + args[1]); signal == 0 {
		ts.Fatalf("no signal is named %s", args[1])
	}
	ts.Check(findJob(ts, args[0]).cmd.Process.Signal(signal))
}

// printedProcesses runs a command that prints the ids of processes.
func printedProcesses(ts *testscript.TestScript, args []string) (pids []int) {
	ts.Check(ts.Exec(args[0], args[1:]...))
	for field := range strings.FieldsSeq(ts.ReadFile("stdout")) {
		pids = append(pids, number(ts, field))
	}
	if len(pids) == 0 {
		ts.Fatalf("it printed no process")
	}
	return pids
}

// freeze stops the processes that a command prints. Unlike kill, it waits until they have stopped.
func freeze(ts *testscript.TestScript, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), waitTimeout)
	defer cancel()
	for _, pid := range printedProcesses(ts, args) {
		_, err := rig.Freeze(ctx, pid)
		ts.Check(err)
	}
}

func thaw(ts *testscript.TestScript, args []string) {
	for _, pid := range printedProcesses(ts, args) {
		ts.Check(syscall.Kill(pid, syscall.SIGCONT))
	}
}

func awaitJob(ts *testscript.TestScript, args []string) {
	j := findJob(ts, args[0])
	output := func() string { return ts.ReadFile(args[0] + ".out") }
	waitFor(ts, func() string { return args[0] + " to exit; it wrote:\n" + output() }, func() bool {
		select {
		case <-j.done:
			return true
		default:
			return false
		}
	})
	ts.Logf("[%s]\n%s", args[0], output())
	if code := j.cmd.ProcessState.ExitCode(); code != number(ts, args[1]) {
		ts.Fatalf("exit code %d, want %s", code, args[1])
	}
}

func typeKeys(ts *testscript.TestScript, args []string) {
	keys, err := strconv.Unquote(`"` + args[1] + `"`)
	ts.Check(err)
	_, err = findJob(ts, args[0]).terminal.WriteString(keys)
	ts.Check(err)
}

func hangUp(ts *testscript.TestScript, args []string) {
	ts.Check(findJob(ts, args[0]).terminal.Close())
}

func resizeTerminal(ts *testscript.TestScript, args []string) {
	size := pty.Winsize{Cols: uint16(number(ts, args[1])), Rows: uint16(number(ts, args[2]))}
	ts.Check(pty.Setsize(findJob(ts, args[0]).terminal, &size))
}

func isRaw(ts *testscript.TestScript, negated bool, args []string) {
	terminal := findJob(ts, args[0]).terminal
	waitFor(ts, func() string { return "the terminal's mode to change" }, func() bool {
		mode, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		ts.Check(err)
		return (mode.Lflag&unix.ICANON != 0) == negated
	})
}
