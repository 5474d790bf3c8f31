//go:build linux

package main

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/e2b/e2btest"
)

// standIns holds each script's stand-in for E2B.
var standIns sync.Map

// e2bCommand runs and steers a stand-in for E2B.
func e2bCommand(ts *testscript.TestScript, args []string) {
	if args[0] == "start" {
		startStandIn(ts)
		return
	}
	found, ok := standIns.Load(ts)
	if !ok {
		ts.Fatalf("`e2b start` comes first")
	}
	switch server := found.(*e2btest.Server); {
	case args[0] == "rotate-key":
		server.RotateKey()
		ts.Setenv("E2B_API_KEY", server.APIKey)
	case args[0] == "other-team":
		ts.Setenv("E2B_API_KEY", e2btest.OtherTeamKey)
	case args[0] == "lose-create":
		server.Inject(e2btest.RouteCreate, 1, e2btest.LoseReply())
	case args[0] == "cut-code":
		server.Inject(e2btest.RouteExecute, 1, e2btest.CutStream(1))
	case args[0] == "elapse" && len(args) == 2:
		d, err := time.ParseDuration(args[1])
		ts.Check(err)
		server.Elapse(d)
	case args[0] == "lasts" && len(args) == 3:
		d, err := time.ParseDuration(args[2])
		ts.Check(err)
		waitFor(ts, func() string { return "a timeout " + args[1] + " " + args[2] }, func() bool {
			return slices.ContainsFunc(server.Sandboxes(), func(s e2btest.Sandbox) bool { return time.Until(s.EndAt) > d }) == (args[1] == "over")
		})
	case args[0] == "has" && len(args) == 2:
		if got := strconv.Itoa(len(server.Sandboxes())); got != args[1] {
			ts.Fatalf("E2B has %s sandboxes, want %s", got, args[1])
		}
	case args[0] == "unheard":
		if requests := server.Requests(); len(requests) > 0 {
			ts.Fatalf("E2B got %s %s", requests[0].Method, &requests[0].URL)
		}
	default:
		ts.Fatalf("unknown use of e2b: %q", args)
	}
}

func startStandIn(ts *testscript.TestScript) {
	t := ts.Value(testKey{}).(testing.TB)
	if err := e2btest.Available(); err != nil {
		rig.Skip(t, "the stand-in for E2B", err.Error())
	}
	server := e2btest.Start(t, e2btest.Options{})
	standIns.Store(ts, server)
	for _, variable := range server.Env() {
		name, value, _ := strings.Cut(variable, "=")
		ts.Setenv(name, value)
	}
}
