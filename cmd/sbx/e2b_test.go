//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// standIns holds each script's stand-in for E2B.
var standIns sync.Map

// A standIn is an `e2btest -control` process. Its package is internal to the plugin.
type standIn struct {
	commands io.Writer
	replies  *json.Decoder
}

// standInState is its reply to every command.
type standInState struct {
	Unavailable          string
	APIKey, OtherTeamKey string
	Env, Requests        []string
	Deadlines            []time.Time // one for each sandbox
}

func (s standIn) read(ts *testscript.TestScript) (state standInState) {
	ts.Check(s.replies.Decode(&state))
	return state
}

func (s standIn) send(ts *testscript.TestScript, command ...string) standInState {
	_, err := fmt.Fprintln(s.commands, strings.Join(command, " "))
	ts.Check(err)
	return s.read(ts)
}

// e2bCommand starts and controls a stand-in for E2B.
func e2bCommand(ts *testscript.TestScript, args []string) {
	if args[0] == "start" {
		startStandIn(ts)
		return
	}
	found, ok := standIns.Load(ts)
	if !ok {
		ts.Fatalf("`e2b start` comes first")
	}
	switch server := found.(standIn); {
	case args[0] == "rotate-key":
		ts.Setenv("E2B_API_KEY", server.send(ts, args...).APIKey)
	case args[0] == "other-team":
		ts.Setenv("E2B_API_KEY", server.send(ts, "state").OtherTeamKey)
	case args[0] == "lose-create", args[0] == "cut-code", args[0] == "elapse", args[0] == "delete-paused":
		server.send(ts, args...)
	case args[0] == "lasts" && len(args) == 3:
		d, err := time.ParseDuration(args[2])
		ts.Check(err)
		waitFor(ts, func() string { return "a timeout " + args[1] + " " + args[2] }, func() bool {
			return slices.ContainsFunc(server.send(ts, "state").Deadlines, func(end time.Time) bool { return time.Until(end) > d }) == (args[1] == "over")
		})
	case args[0] == "has" && len(args) == 2:
		if got := strconv.Itoa(len(server.send(ts, "state").Deadlines)); got != args[1] {
			ts.Fatalf("E2B has %s sandboxes, want %s", got, args[1])
		}
	case args[0] == "unheard":
		if requests := server.send(ts, "state").Requests; len(requests) > 0 {
			ts.Fatalf("E2B got %s", requests[0])
		}
	default:
		ts.Fatalf("unknown use of e2b: %q", args)
	}
}

var buildStandIn = sync.OnceValues(func() (string, error) {
	program := filepath.Join(binDir, "e2btest")
	build := exec.Command("go", "build", "-o", program, "../../plugins/e2b/internal/e2btest/cmd/e2btest")
	build.Stderr = os.Stderr
	return program, build.Run()
})

func startStandIn(ts *testscript.TestScript) {
	t := ts.Value(testKey{}).(testing.TB)
	program, err := buildStandIn()
	ts.Check(err)
	cmd := exec.Command(program, "-control")
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	ts.Check(err)
	replies, err := cmd.StdoutPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	// Not ts.Defer: the stand-in must still be running when the script's sandboxes are destroyed.
	t.Cleanup(func() {
		if err := errors.Join(commands.Close(), cmd.Wait()); err != nil {
			t.Errorf("stopping the stand-in for E2B: %v", err)
		}
	})
	server := standIn{commands, json.NewDecoder(replies)}
	state := server.read(ts)
	if state.Unavailable != "" {
		rig.Skip(t, "the stand-in for E2B", state.Unavailable)
	}
	standIns.Store(ts, server)
	for _, variable := range state.Env {
		name, value, _ := strings.Cut(variable, "=")
		ts.Setenv(name, value)
	}
}
